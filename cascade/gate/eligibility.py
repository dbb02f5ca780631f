"""Decide whether a request is of a kind that any router can cover."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cascade.config.serving import ServingConfig
from cascade.gate.trace import Reason
from cascade.llm.request_settings import is_neutral_value

SUPPORTED_ROLES = ("system", "developer", "user", "assistant", "tool")


class Bypass(NamedTuple):
    """Why a request is sent to one model without calling the gated tiers."""

    reason: Reason
    option: str | None = None  # the request option that caused it, if there is one


def check_eligibility(body: Mapping[str, Any], config: ServingConfig) -> Bypass | None:
    """Return why the request must bypass the gated tiers, or None if it is eligible for them."""
    if body.get("functions"):  # the deprecated form of `tools`, whose calls are not validated
        return Bypass(Reason.TOOLS)
    if not is_neutral_value("n", body.get("n")):
        return Bypass(Reason.SEVERAL_CHOICES)
    for message in body["messages"]:
        if message.get("function_call") or message["role"] not in SUPPORTED_ROLES:
            return Bypass(Reason.TOOLS)
        if message.get("audio") or message.get("images") or not _has_text_content(message):
            return Bypass(Reason.NOT_TEXT)
    if "modalities" in body and not is_neutral_value("modalities", body["modalities"]):
        return Bypass(Reason.NOT_TEXT)
    if (body.get("temperature") or 0) > config.max_temperature:
        return Bypass(Reason.OPTION, "temperature")
    return None


def uses_tools(body: Mapping[str, Any]) -> bool:
    """Return whether the request offers tools, or continues a conversation that called one."""
    return bool(body.get("tools")) or any(
        message["role"] == "tool" or message.get("tool_calls") for message in body["messages"]
    )


def _has_text_content(message: Mapping[str, Any]) -> bool:
    content = message.get("content")
    if content is None:
        return bool(message.get("tool_calls"))
    if isinstance(content, list):
        return all(isinstance(part, dict) and part.get("type") == "text" for part in content)
    return isinstance(content, str)
