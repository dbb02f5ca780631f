"""The canonical text of a reply's tool calls, which rows store as the reply's `answer`.

For example: `[tool calls] [{"name": "get_weather", "arguments": {"city": "Oslo"}}]`. It has no call
IDs, and its calls and keys are sorted.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from cascade.comparison.json_values import format_json, normalize_value, parse_json

TOOL_CALLS_PREFIX = "[tool calls] "


class ToolCall(NamedTuple):
    """One call. `arguments` is the text that the model wrote if that is not a JSON object."""

    name: str
    arguments: dict[str, Any] | str


def convert_tool_call(call: Any) -> ToolCall:
    """Convert an item of a message's `tool_calls`, or its `function` object, however malformed."""
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        return ToolCall("", repr(call))
    name, arguments = function["name"], function.get("arguments")
    try:
        parsed = normalize_value(parse_json(arguments) if isinstance(arguments, str) else arguments)
    except ValueError:
        parsed = None
    if isinstance(parsed, dict):
        return ToolCall(name, parsed)
    return ToolCall(name, arguments if isinstance(arguments, str) else "")


def format_tool_calls(calls: Iterable[ToolCall]) -> str:
    """Return the canonical text of `calls`."""
    items = sorted(format_json(call._asdict()) for call in calls)
    return f"{TOOL_CALLS_PREFIX}[{', '.join(items)}]"


def format_canonical_answer(content: str | None, tool_calls: Iterable[Any] | None) -> str | None:
    """Return the canonical text of a message's `tool_calls`, or its `content` if it has none.

    Content that imitates the canonical text is escaped, so that it never equals a real call.
    """
    if tool_calls:
        return format_tool_calls(map(convert_tool_call, tool_calls))
    return f"\\{content}" if content and content.startswith(TOOL_CALLS_PREFIX) else content


def parse_tool_calls(answer: str | None) -> list[ToolCall] | None:
    """Return the calls of a canonical text, or None if `answer` is any other text."""
    if not (answer and answer.startswith(TOOL_CALLS_PREFIX)):
        return None
    try:
        calls = [ToolCall(**item) for item in parse_json(answer.removeprefix(TOOL_CALLS_PREFIX))]
    except ValueError, TypeError:
        return None
    is_valid = all(
        isinstance(name, str) and isinstance(arguments, dict | str) for name, arguments in calls
    )
    return calls if calls and is_valid else None
