"""Convert messages with `parts`, as OpenTelemetry's GenAI conventions define them."""

from typing import Any

import msgspec

from cascade.llm.apis.conversion import build_text_part, build_tool_call, join_parts


def convert_part_messages(messages: list[Any]) -> list[dict[str, Any]]:
    """Return `messages` as chat messages. One without `parts` is unchanged."""
    return [converted for message in messages for converted in _convert_message(message)]


def encode_text(value: Any) -> str:
    """Return text unchanged, and the JSON of a value that a logger has parsed."""
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _convert_message(message: dict[str, Any]) -> list[dict[str, Any]]:
    """Return one chat message for each tool result in `message`, and then one for the rest."""
    if "parts" not in message:
        return [message]
    results, parts, calls = [], [], []
    for part in message["parts"]:
        match part["type"]:
            case "text":
                parts.append(build_text_part(part["content"]))
            case "tool_call":
                arguments = encode_text(part.get("arguments") or {})
                calls.append(build_tool_call(part.get("id") or "call", part["name"], arguments))
            case "tool_call_response":
                content = encode_text(part["response"] if "response" in part else part["result"])
                call_id = part.get("id") or "call"
                results.append({"role": "tool", "tool_call_id": call_id, "content": content})
            case "reasoning" | "thinking":
                pass
            case part_type:  # an image or a file, whose content is not needed
                parts.append({"type": part_type})
    if results and not (parts or calls):
        return results
    converted = {"role": message["role"], "content": join_parts(parts) if parts else None}
    return [*results, converted | ({"tool_calls": calls} if calls else {})]
