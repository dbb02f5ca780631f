"""Describe an exception to a client, in terms that each API can put in its own format."""

from math import ceil
from typing import NamedTuple

from starlette.exceptions import HTTPException

from cascade.errors import CascadeError, ServerError, ServerTimeout, UsageError
from cascade.llm.error_classification import parse_error_body

# Upstream statuses that describe the client's request or the load. Any other one (401, 404, ...)
# is caused by the proxy's config, and a client would mistake it for a fault in its own.
_FORWARDED_STATUSES = (400, 408, 409, 413, 422, 429, 503, 504)
_ERROR_TYPE_BY_STATUS = {
    401: "authentication_error",
    403: "permission_error",
    429: "rate_limit_error",
}
_MAX_RETRY_AFTER_SECONDS = 86_400


class ErrorDescription(NamedTuple):
    """An error response. `type`, `param` and `code` are as in OpenAI's APIs."""

    status: int
    headers: dict[str, str]
    message: str
    type: str
    param: str | None = None
    code: str | None = None


def describe_error(error: Exception) -> ErrorDescription:
    """Return the response for `error`. An unexpected exception's text is withheld."""
    status = _get_status_code(error)
    if isinstance(error, HTTPException):
        message = error.detail
    elif isinstance(error, CascadeError):
        message = str(error).encode(errors="replace").decode()  # JSON rejects lone surrogates
    else:
        message = "Internal error in the proxy. See its standard error output for the cause."
    default_type = "invalid_request_error" if status < 500 else "server_error"
    fields = {"type": _ERROR_TYPE_BY_STATUS.get(status, default_type)}
    if isinstance(error, ServerError) and error.status in _FORWARDED_STATUSES:
        upstream_fields = parse_error_body(error.body)
        for key in ("type", "param", "code"):
            if isinstance(value := upstream_fields.get(key), str) and value.isprintable():
                fields[key] = value
    return ErrorDescription(status, _build_headers(error), message, **fields)


def _build_headers(error: Exception) -> dict[str, str]:
    headers = dict(error.headers or {}) if isinstance(error, HTTPException) else {}
    if isinstance(error, ServerError):
        if error.retry_after is not None:
            headers["retry-after"] = str(ceil(min(error.retry_after, _MAX_RETRY_AFTER_SECONDS)))
        if error.fatal:
            headers["x-should-retry"] = "false"
    return headers


def _get_status_code(error: Exception) -> int:
    if isinstance(error, HTTPException):
        return error.status_code
    if isinstance(error, ServerTimeout):
        return 504
    if isinstance(error, ServerError):
        return error.status if error.status in _FORWARDED_STATUSES else 502
    return 400 if isinstance(error, UsageError) else 500
