"""Extract the text of chat messages."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cascade.comparison.tool_calls import convert_tool_call, format_tool_calls

_SYSTEM_ROLES = ("system", "developer")


class PromptTexts(NamedTuple):
    """The text of a request, as it is stored in an observation."""

    system_prompt: str
    prompt: str


def extract_prompt_texts(messages: Sequence[Mapping[str, Any]]) -> PromptTexts:
    """Return the system prompt and the prompt of `messages`.

    With several non-system messages, the prompt is their transcript, as "<role>: <text>" each.
    The text of a message includes its tool calls, in their order and without their IDs.
    """
    system_prompt = "\n\n".join(
        [_extract_text(message) for message in messages if message.get("role") in _SYSTEM_ROLES]
    )
    turns = [message for message in messages if message.get("role") not in _SYSTEM_ROLES]
    if len(turns) == 1:
        return PromptTexts(system_prompt, _extract_text(turns[0]))
    transcript = "\n\n".join(f"{turn.get('role')}: {_extract_text(turn)}" for turn in turns)
    return PromptTexts(system_prompt, transcript)


def _extract_text(message: Mapping[str, Any]) -> str:
    content = message.get("content")
    if isinstance(content, list):
        content = "".join(str(part.get("text", "")) for part in content if isinstance(part, dict))
    text = content if isinstance(content, str) else ""
    if not isinstance(calls := message.get("tool_calls"), list):
        return text
    lines = [text, *(format_tool_calls([convert_tool_call(call)]) for call in calls)]
    return "\n".join(filter(None, lines))
