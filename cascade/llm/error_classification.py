"""Translate HTTP failures into `ServerError`s that are marked as retryable or fatal."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from time import time
from typing import Any

import httpx

from cascade.errors import ServerError, ServerTimeout, ServerUnreachable

_MAX_MESSAGE_LENGTH = 500
_CAUSE_SEARCH_LENGTH = 200  # a message states its cause first, and may then quote the prompt
_REJECTION_STATUSES = (400, 403, 413, 422)
_NO_CREDIT_FIX = (
    "The account has no credit, or its budget is spent. Add credit, or raise the limit."
)
_INVALID_KEY_FIX = "Set a valid API key for this tier, in the variable that api_key_env names."
# Values of an error's `code`, `type` or `reason`, in lowercase.
_PROMPT_ERROR_CODES = frozenset(
    {"context_length_exceeded", "exceed_context_size_error", "string_above_max_length"}
    | {"request_too_large", "content_filter", "content_policy_violation", "invalid_prompt"}
)
_FIX_BY_ERROR_CODE = frozendict(
    dict.fromkeys(("insufficient_quota", "budget_exceeded", "billing_error"), _NO_CREDIT_FIX)
    | dict.fromkeys(("billing_hard_limit_reached", "billing_not_active"), _NO_CREDIT_FIX)
    | dict.fromkeys(("invalid_api_key", "api_key_invalid", "expired_key"), _INVALID_KEY_FIX)
    | dict.fromkeys(("authentication_error", "account_deactivated"), _INVALID_KEY_FIX)
)
# These patterns are for the servers that set no such field.
_PROMPT_ERROR_PATTERN = re.compile(
    r"context ?(length|size|window)|maximum model length|(prompt|input) is too long"
    r"|input token count .*exceeds|content ?policy ?violation",
    re.IGNORECASE,
)
_CONTENT_FILTER_PATTERN = re.compile(
    rb"content.?(filter|policy)|flagged_input|invalid_prompt", re.IGNORECASE
)
_FIX_BY_MESSAGE_PATTERN = frozendict(
    {
        r"credit balance|(spending|usage|key) limit|budget has been exceeded": _NO_CREDIT_FIX,
        r"(invalid|incorrect|valid) api.?key|api.?key (is |has )?(not valid|invalid|expired)": (
            _INVALID_KEY_FIX
        ),
    }
)
_FIX_BY_REJECTED_PARAMETER = frozendict(
    logprobs="This model does not support logprobs. Set logprobs = false for this tier.",
    temperature="Set send_temperature = false for this tier.",
)


class ResponseError(ServerError):
    """A failure whose message may quote the server's response, and therefore a prompt.

    `safe_message` describes the failure without any text from the response. `is_caused_by_prompt`
    is true if the prompt is too long or was blocked by a content filter.
    """

    def __init__(
        self,
        message: str,
        *,
        safe_message: str,
        is_caused_by_prompt: bool = False,
        **attributes: Any,
    ) -> None:
        super().__init__(message, **attributes)
        self.safe_message = safe_message
        self.is_caused_by_prompt = is_caused_by_prompt


def is_prompt_error(error: ServerError) -> bool:
    """Return whether the server rejected the prompt itself, so that other prompts may succeed."""
    return isinstance(error, ResponseError) and error.is_caused_by_prompt


def is_prompt_blocked(error: ServerError) -> bool:
    """Return whether a content filter rejected the prompt, as opposed to a limit on its length."""
    return is_prompt_error(error) and _CONTENT_FILTER_PATTERN.search(error.body) is not None


def get_safe_message(error: ServerError) -> str:
    """Return the message of an error from `ModelClient`, without any text from the response."""
    return error.safe_message if isinstance(error, ResponseError) else str(error)


@contextmanager
def translate_transport_errors(
    server_name: str,
    timeout_seconds: float,
    *,
    connect_fix: str = "Start the server, or correct base_url.",
    timeout_fix: str = "Increase timeout_seconds, or reduce concurrency.",
) -> Iterator[None]:
    """Raise a retryable `ServerError` in place of an httpx error or a `TimeoutError`.

    A failure to connect becomes `ServerUnreachable`, and its message ends with `connect_fix`.
    Any other timeout becomes `ServerTimeout`, and its message ends with `timeout_fix`.
    """
    try:
        yield
    except (httpx.ConnectError, httpx.ConnectTimeout) as error:
        raise ServerUnreachable(
            f"{server_name}: cannot connect ({str(error) or 'timed out'}). {connect_fix}",
            retryable=True,
        ) from error
    except (httpx.TimeoutException, TimeoutError) as error:
        raise ServerTimeout(
            f"{server_name}: no answer in {timeout_seconds:g} s. {timeout_fix}", retryable=True
        ) from error
    except httpx.HTTPError as error:
        raise ServerError(
            f"{server_name}: the connection broke ({type(error).__name__}).", retryable=True
        ) from error


def classify_failure(
    server_name: str,
    status: int | None,
    body: bytes,
    headers: Mapping[str, str],
    secrets: Collection[str],
) -> ServerError:
    """Return the `ServerError` for an error response, with `secrets` redacted.

    `status` is None for an error object inside an HTTP 200 response. The object's `code` is then
    used if it is an HTTP error status, and 502 otherwise. The error is fatal if the cause is a
    setting or the account, because every other request would fail in the same way.
    """
    # Latin-1 maps each byte to one character, so the rest of the body is unchanged.
    encoded_secrets = [secret.encode().decode("latin-1") for secret in secrets]
    body = redact_secrets(body.decode("latin-1"), encoded_secrets).encode("latin-1")
    error_object = parse_error_body(body)
    if status is None:
        code = str(error_object.get("code"))
        status = int(code) if re.fullmatch(r"[45]\d\d", code) else 502
    message = _format_error_object(error_object, secrets)
    retry_after = _parse_retry_after(headers)
    is_caused_by_prompt = _rejects_prompt(status, error_object, message)
    # OpenRouter sends 402 while the requests in flight have reserved all of the balance.
    is_credit_reserved = status == 402 and (
        retry_after is not None
        or _get_metadata(error_object).get("limit_source") == "openrouter_in_flight_budget"
    )
    fix = None
    if not (is_caused_by_prompt or is_credit_reserved):
        fix = _suggest_fix(status, error_object, message)
    is_transient = is_credit_reserved or status in (408, 409, 429) or status >= 500
    return ResponseError(
        f"{server_name}: HTTP {status}: {message}. {fix or ''}".rstrip(),
        safe_message=f"{server_name}: HTTP {status}. {fix or ''}".rstrip(),
        is_caused_by_prompt=is_caused_by_prompt,
        status=status,
        body=body,
        retryable=is_transient and fix is None,
        fatal=fix is not None,
        retry_after=retry_after,
    )


def parse_error_body(body: bytes) -> dict[str, Any]:
    """Return the error object in `body`. Any other content becomes the object's `message`."""
    try:
        document = json.loads(body)
    except ValueError, RecursionError:
        return {"message": body.decode(errors="replace")}
    if isinstance(document, list) and document:  # Gemini wraps its error in a list
        document = document[0]
    error_object = document.get("error", document) if isinstance(document, dict) else document
    return error_object if isinstance(error_object, dict) else {"message": error_object}


def extract_error_message(body: bytes, secrets: Collection[str]) -> str:
    """Return the message of the error response `body` on one line, with `secrets` redacted."""
    return _format_error_object(parse_error_body(body), secrets)


def redact_secrets(text: str, secrets: Collection[str]) -> str:
    """Replace every occurrence of a non-empty secret in `text` with "[key]"."""
    for secret in filter(None, secrets):
        text = text.replace(secret, "[key]")
    return text


def _format_error_object(error_object: Mapping[str, Any], secrets: Collection[str]) -> str:
    message = str(
        error_object.get("message")
        or error_object.get("detail")
        or error_object.get("text")
        or "no message"
    )
    if raw_error := _get_metadata(error_object).get("raw"):
        message += f" ({raw_error})"  # OpenRouter relays the provider's own error here
    # Redact after JSON escapes are decoded, and before truncation can cut a secret in two.
    message = redact_secrets(message, secrets)
    return " ".join(message.split())[:_MAX_MESSAGE_LENGTH].rstrip(".")


def _get_metadata(error_object: Mapping[str, Any]) -> Mapping[str, Any]:
    metadata = error_object.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def _list_error_codes(error_object: Mapping[str, Any]) -> list[str]:
    """Return the error's `code` and `type`, and the `reason` of each of Gemini's `details`."""
    codes = [error_object.get("code"), error_object.get("type")]
    if isinstance(details := error_object.get("details"), list):
        codes += [detail.get("reason") for detail in details if isinstance(detail, dict)]
    return [str(code).lower() for code in codes]


def _rejects_prompt(status: int, error_object: Mapping[str, Any], message: str) -> bool:
    return (
        status in _REJECTION_STATUSES
        and (
            status == 413
            or not _PROMPT_ERROR_CODES.isdisjoint(_list_error_codes(error_object))
            or "flagged_input" in _get_metadata(error_object)  # OpenRouter's moderation
            or _PROMPT_ERROR_PATTERN.search(message[:_CAUSE_SEARCH_LENGTH]) is not None
        )
    )


def _suggest_fix(status: int, error_object: Mapping[str, Any], message: str) -> str | None:
    """Return the fix for an error that every request would get, or None for any other error."""
    for code in _list_error_codes(error_object):
        if code in _FIX_BY_ERROR_CODE:
            return _FIX_BY_ERROR_CODE[code]
    if status == 402:
        return _NO_CREDIT_FIX
    if status == 401:
        return _INVALID_KEY_FIX
    if status in (404, 405) or status < 400:
        return "Check base_url (it usually ends in /v1) and model."
    # A 403 without a known cause is not fatal, because a firewall may block a single prompt.
    if status in _REJECTION_STATUSES:
        text = f"{error_object.get('param')} {message[:_CAUSE_SEARCH_LENGTH]}".lower()
        for pattern, fix in (_FIX_BY_MESSAGE_PATTERN | _FIX_BY_REJECTED_PARAMETER).items():
            if re.search(pattern, text):
                return fix
    return None


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    """Return the delay in seconds that the response headers request, or None."""
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    with suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after"]))
    with suppress(KeyError, ValueError):
        return max(0.0, parsedate_to_datetime(headers["retry-after"]).timestamp() - time())
    return None
