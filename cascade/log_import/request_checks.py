"""Check that a logged request is complete, and of a kind that the gate can route."""

import re
from typing import Any

import msgspec

from cascade.config.loader import ProjectConfig
from cascade.gate.eligibility import SUPPORTED_ROLES, check_eligibility, uses_tools
from cascade.gate.trace import Reason
from cascade.llm.apis.conversion import UntranslatableError
from cascade.log_import.api_shapes import convert_to_chat_request
from cascade.log_import.diagnostics import SkipError, SkipReason
from cascade.log_import.logged_call import LoggedCall

# What LiteLLM, Langfuse and Logfire write in place of the text that they remove.
_REASON_BY_MARKER = frozendict(
    {
        b"redacted-by-litellm": SkipReason.REDACTED,
        b"<fully masked due to": SkipReason.REDACTED,
        b"[Scrubbed due to": SkipReason.REDACTED,
        b"litellm_truncated": SkipReason.TRUNCATED,
        b"truncated by litellm": SkipReason.TRUNCATED,
        b"<truncated due to size": SkipReason.TRUNCATED,
        b"@@@langfuseMedia": SkipReason.NOT_TEXT,
    }
)
_PLACEHOLDER_PATTERN = re.compile(r"\W{0,3}(redacted|masked)\W{0,3}|\*{3,}", re.IGNORECASE)
_TRANSCRIPT_PATTERN = re.compile("(system|developer|user): ")  # OpenLIT joins the messages
_MEDIA_FEATURE_PATTERN = re.compile("image|audio|file|document")
_OPTION_BY_BYPASS_REASON = frozendict({Reason.TOOLS: "functions", Reason.SEVERAL_CHOICES: "n"})


def find_removed_text(value: Any) -> SkipReason | None:
    """Return how a logger has removed text from the JSON `value`, or None if it has not."""
    if isinstance(value, str) and _PLACEHOLDER_PATTERN.fullmatch(value):
        return SkipReason.REDACTED
    encoded = msgspec.json.encode(value)
    return next((reason for marker, reason in _REASON_BY_MARKER.items() if marker in encoded), None)


def build_routable_request(call: LoggedCall, config: ProjectConfig) -> dict[str, Any]:
    """Return the request of `call` in the chat API's shape, or raise `SkipError`."""
    if call.skip_reason:
        raise SkipError(call.skip_reason, call.skip_detail)
    logged_prompt = call.request.get("messages") or call.request.get("input")
    if not logged_prompt:
        raise SkipError(SkipReason.NO_PROMPT)
    if isinstance(logged_prompt, str) and (reason := find_removed_text(logged_prompt)):
        raise SkipError(reason)
    try:
        request = convert_to_chat_request(call.request)
    except UntranslatableError as error:
        if _MEDIA_FEATURE_PATTERN.search(error.feature) and "search" not in error.feature:
            raise SkipError(SkipReason.NOT_TEXT) from error
        raise SkipError(SkipReason.UNGATED_OPTION, error.feature) from error
    if reason := find_removed_text(request):
        raise SkipError(reason)
    for message in request["messages"]:
        if message["role"] not in SUPPORTED_ROLES:
            raise SkipError(SkipReason.UNKNOWN_ROLE, str(message["role"]))
    if bypass := check_eligibility(request, config.serving):
        if bypass.reason is Reason.NOT_TEXT:
            raise SkipError(SkipReason.NOT_TEXT)
        option = bypass.option or _OPTION_BY_BYPASS_REASON.get(bypass.reason)
        raise SkipError(SkipReason.UNGATED_OPTION, option)
    _check_messages(request["messages"])
    if not request.get("tools") and _has_tool_calls(call.response):
        raise SkipError(SkipReason.MISSING_OPTION, "tools")
    if not call.is_request_verbatim:
        _check_traced_request(request)
    return request


def _check_traced_request(request: dict[str, Any]) -> None:
    """Raise `SkipError` if a tracer has evidently logged less than the model received."""
    if uses_tools(request) and not request.get("tools"):
        raise SkipError(SkipReason.MISSING_OPTION, "tools")
    match request["messages"]:
        case [{"content": str(text)}] if _TRANSCRIPT_PATTERN.match(text):
            raise SkipError(SkipReason.MISSING_OPTION, "messages")


def _check_messages(messages: list[dict[str, Any]]) -> None:
    if messages[-1]["role"] == "assistant":
        raise SkipError(SkipReason.PREFILL)
    for message in messages:
        content = message["content"]
        if isinstance(content, str) and _PLACEHOLDER_PATTERN.fullmatch(content):
            raise SkipError(SkipReason.REDACTED)


def _has_tool_calls(response: dict[str, Any] | None) -> bool:
    match response:
        case {"choices": [{"message": {"tool_calls": [_, *_]}}, *_]}:
            return True
        case {"output": [*_, {"type": "function_call"}]} | {"content": [*_, {"type": "tool_use"}]}:
            return True
    return False
