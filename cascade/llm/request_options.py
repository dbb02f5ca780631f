"""The client's own options that define a valid answer. Rows store them as `request_options`."""

from collections.abc import Mapping
from typing import Any

from cascade.llm.request_settings import extract_request_settings, select_effective_options

type RequestOptions = Mapping[str, Any]

_STORED_OPTIONS = ("response_format", "tools", "tool_choice", "parallel_tool_calls", "stop")
_IDENTITY_OPTIONS = ("response_format", "tools", "tool_choice")


def select_request_options(client_body: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of `client_body` that a row stores."""
    return select_effective_options(
        {option: client_body[option] for option in _STORED_OPTIONS if option in client_body}
    )


def compute_options_identity(options: RequestOptions) -> str:
    """Return a digest of the tools and the response format, or "" if `options` has neither.

    Requests with the same messages are the same request only if this value is equal too.
    """
    digests = extract_request_settings(options)
    return ",".join(digests[option] for option in _IDENTITY_OPTIONS if option in digests)
