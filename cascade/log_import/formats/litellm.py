"""LiteLLM's logs: the payload of its logging callbacks, and the rows of its spend log."""

from typing import Any

from cascade.llm.model_names import is_same_model
from cascade.log_import.diagnostics import SkipReason
from cascade.log_import.formats.values import (
    Fields,
    compute_content_digest,
    compute_latency_ms,
    parse_count,
    parse_embedded_json,
    parse_name,
    parse_object,
    parse_time,
)
from cascade.log_import.logged_call import LoggedCall

FORMAT_NAME = "litellm"
_RESPONSES_CALL_TYPES = ("responses", "aresponses")
_CHAT_CALL_TYPES = (
    *("completion", "acompletion", "anthropic_messages", "aanthropic_messages"),
    *_RESPONSES_CALL_TYPES,
)
_MAX_TEMPLATE_TOKENS = 100  # what a chat template adds to a single message


def is_litellm_record(fields: Fields) -> bool:
    return (
        "calltype" in fields
        or "proxyserverrequest" in fields
        or ("messages" in fields and "response" in fields and "starttime" in fields)
    )


def convert_litellm_record(fields: Fields) -> LoggedCall:
    request = _get_request(fields)
    response = parse_object(fields.get("response"))
    timestamp = parse_time(fields.get("starttime"))
    # The ID is the response's, and some servers have only a few hundred of those.
    record_id = fields.get("id") or fields.get("requestid") or compute_content_digest(fields)
    call = LoggedCall(
        source_format=FORMAT_NAME,
        identity=f"{record_id} {int(timestamp or 0)}",
        timestamp=timestamp,
        latency_ms=compute_latency_ms(timestamp, fields.get("endtime")),
        model_group=parse_name(fields.get("modelgroup")),
        requested_model=parse_name(fields.get("model")),
        responding_model=parse_name(response.get("model")),
        request=request,
        response=response or None,
    )
    # The proxy replaces the response's model by the name that the client used.
    if (
        call.responding_model == call.model_group
        and call.requested_model
        and not is_same_model(call.requested_model, call.model_group or "")
    ):
        call.responding_model = None
    prompt_tokens = parse_count(fields.get("prompttokens"))
    if response and not response.get("usage") and "choices" in response:
        completion_tokens = parse_count(fields.get("completiontokens"))
        response["usage"] = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    if str(fields.get("status")).lower() == "failure" or fields.get("errorstr"):
        call.skip_reason = SkipReason.FAILED
    elif fields.get("calltype", "completion") not in _CHAT_CALL_TYPES:
        call.skip_reason = SkipReason.NOT_CHAT
    elif str(fields.get("cachehit")).lower() == "true":
        call.skip_reason = SkipReason.CACHE_HIT
    elif "proxyserverrequest" in fields and _is_latest_turn_only(request, prompt_tokens):
        call.skip_reason = SkipReason.TRUNCATED
    return call


def _get_request(fields: Fields) -> dict[str, Any]:
    """Return the client's own body if the record has it, or else rebuild it."""
    body = parse_object(fields.get("proxyserverrequest"))
    body = parse_object(body.get("body")) or body
    if "messages" in body or "input" in body:
        return body
    key = "input" if fields.get("calltype") in _RESPONSES_CALL_TYPES else "messages"
    messages = parse_embedded_json(fields.get("messages"))
    return parse_object(fields.get("modelparameters")) | {key: messages}


def _is_latest_turn_only(request: dict[str, Any], prompt_tokens: int | None) -> bool:
    """Detect `spend_logs_prompt_storage: latest_turn`, which leaves no mark on the request."""
    match request.get("messages") or request.get("input"):
        case [{"role": "user", "content": str(text)}] if len(request.keys() - {"model"}) == 1:
            return (prompt_tokens or 0) > len(text.encode()) + _MAX_TEMPLATE_TOKENS
    return False
