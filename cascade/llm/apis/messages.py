"""Convert Anthropic's Messages API to chat completions."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from cascade.llm.apis.conversion import (
    JsonObject,
    UntranslatableError,
    build_completion,
    build_text_part,
    build_tool_call,
    join_parts,
    report_malformed,
    require_known_keys,
    select_keys,
)

_SHARED_OPTIONS = ("model", "max_tokens", "stream", "temperature", "top_p", "top_k")
_KNOWN_OPTIONS = frozenset(
    {
        *_SHARED_OPTIONS,
        *("messages", "system", "stop_sequences", "tools", "tool_choice", "metadata", "thinking"),
        *("output_config", "output_format"),
        *("cache_control", "service_tier"),  # These do not change the answer, and are dropped.
    }
)
_TOOL_KEYS = frozenset(
    {
        "type",
        "name",
        "description",
        "input_schema",
        "strict",
        "cache_control",
        "eager_input_streaming",
    }
)
_TOOL_CHOICE_BY_TYPE = frozendict(auto="auto", any="required", none="none")
_FINISH_REASON_BY_STOP_REASON = frozendict(
    end_turn="stop", stop_sequence="stop", tool_use="tool_calls", refusal="content_filter"
)
_THINKING_TYPES = ("thinking", "redacted_thinking")
_SCHEMA_NAME_PATTERN = re.compile(r"[\w-]{1,64}", re.ASCII)


def convert_request(body: Mapping[str, Any]) -> JsonObject:
    """Return the chat completion request that is equivalent to `body`.

    Raise `UntranslatableError` if there is none, and `UsageError` if `body` is malformed.
    """
    with report_malformed("The request"):
        require_known_keys(body, _KNOWN_OPTIONS, "")
        if (thinking := body.get("thinking")) and thinking["type"] != "disabled":
            raise UntranslatableError("thinking")
        request = select_keys(body, *_SHARED_OPTIONS)
        messages = request["messages"] = []
        if system := body.get("system"):
            messages += _convert_message("system", system)
        for index, message in enumerate(body["messages"]):
            with report_malformed(f"messages[{index}]"):
                messages += _convert_message(message["role"], message["content"])
        if stop := body.get("stop_sequences"):
            request["stop"] = stop
        if user := (body.get("metadata") or {}).get("user_id"):
            request["user"] = user
        output_config = body.get("output_config") or {}
        require_known_keys(output_config, ("format",), "output_config.")
        if output_format := output_config.get("format") or body.get("output_format"):
            request["response_format"] = _convert_output_format(output_format)
        if tools := body.get("tools"):
            request["tools"] = [_convert_tool(tool) for tool in tools]
            if choice := body.get("tool_choice"):
                request |= _convert_tool_choice(choice)
    return request


def convert_to_completion(reply: Mapping[str, Any]) -> JsonObject:
    """Return the chat completion with the answer of `reply`. The errors are as for a request."""
    with report_malformed("The response"):
        blocks = [block for block in reply["content"] if block["type"] not in _THINKING_TYPES]
        message = _convert_message("assistant", blocks)[-1]
        # Every other stop reason means that the answer is incomplete.
        finish_reason = _FINISH_REASON_BY_STOP_REASON.get(reply["stop_reason"], "length")
        usage = convert_usage(reply["usage"]) if reply.get("usage") else None
        return build_completion(reply, message, finish_reason, usage)


def convert_usage(usage: Mapping[str, Any]) -> JsonObject:
    """Convert `usage`, whose `input_tokens` excludes the tokens of the cache."""
    cached = usage.get("cache_read_input_tokens") or 0
    written = usage.get("cache_creation_input_tokens") or 0
    uncached = usage.get("input_tokens")
    return {
        "prompt_tokens": None if uncached is None else uncached + cached + written,
        "completion_tokens": usage.get("output_tokens"),
        "prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": written},
    }


def _convert_message(role: str, content: str | list[Any]) -> list[JsonObject]:
    """Return one chat message for each tool result in `content`, and then one for the rest."""
    if isinstance(content, str):
        return [{"role": role, "content": content}]
    messages, parts, calls = [], [], []
    for block in content:
        match block["type"]:
            case "tool_use":
                arguments = msgspec.json.encode(block["input"]).decode()
                calls.append(build_tool_call(block["id"], block["name"], arguments))
            case "tool_result":
                result = _convert_tool_result(block.get("content") or "")
                call_id = block["tool_use_id"]
                messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
            case _:
                parts.append(_convert_block(block))
    if calls:
        messages.append({"role": role, "content": join_parts(parts) or None, "tool_calls": calls})
    elif parts or not messages:
        messages.append({"role": role, "content": join_parts(parts)})
    return messages


def _convert_tool_result(content: str | list[Any]) -> str | list[JsonObject]:
    if isinstance(content, str):
        return content
    if any(block["type"] != "text" for block in content):
        raise UntranslatableError("tool_result")  # a chat tool message holds only text
    return join_parts([_convert_block(block) for block in content])


def _convert_block(block: Mapping[str, Any]) -> JsonObject:
    match block:
        case {"type": "text"}:
            return build_text_part(block["text"])
        case {"type": "image", "source": {"type": "base64"} as source}:
            url = f"data:{source['media_type']};base64,{source['data']}"
        case {"type": "image", "source": {"type": "url"} as source}:
            url = source["url"]
        case _:
            raise UntranslatableError(block["type"])
    return {"type": "image_url", "image_url": {"url": url}}


def _convert_output_format(output_format: Mapping[str, Any]) -> JsonObject:
    """The chat API requires a name. OpenAI's SDK takes it from the schema's title too."""
    if output_format["type"] != "json_schema":
        raise UntranslatableError(output_format["type"])
    schema = output_format["schema"]
    title = str(schema.get("title", ""))
    name = title if _SCHEMA_NAME_PATTERN.fullmatch(title) else "response"
    return {"type": "json_schema", "json_schema": {"name": name, "schema": schema}}


def _convert_tool(tool: Mapping[str, Any]) -> JsonObject:
    if tool.get("type") not in (None, "custom"):
        raise UntranslatableError(tool["type"])
    require_known_keys(tool, _TOOL_KEYS, "tools.")
    function = {
        "name": tool["name"],
        **select_keys(tool, "description"),
        "parameters": tool["input_schema"],
        **select_keys(tool, "strict"),
    }
    return {"type": "function", "function": function}


def _convert_tool_choice(choice: Mapping[str, Any]) -> JsonObject:
    options: JsonObject = {}
    if choice["type"] == "tool":
        options["tool_choice"] = {"type": "function", "function": {"name": choice["name"]}}
    elif choice["type"] in _TOOL_CHOICE_BY_TYPE:
        options["tool_choice"] = _TOOL_CHOICE_BY_TYPE[choice["type"]]
    else:
        raise UntranslatableError("tool_choice")
    if choice.get("disable_parallel_tool_use"):
        options["parallel_tool_calls"] = False
    return options
