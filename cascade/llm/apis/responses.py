"""Convert OpenAI's Responses API to chat completions."""

from collections.abc import Mapping
from typing import Any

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

_SHARED_OPTIONS = (
    *("model", "stream", "temperature", "top_p", "parallel_tool_calls", "metadata", "store"),
    *("user", "safety_identifier", "service_tier"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
)
_KNOWN_OPTIONS = frozenset(
    {
        *_SHARED_OPTIONS,
        *("input", "instructions", "max_output_tokens", "text", "reasoning", "tools"),
        *("tool_choice", "include", "top_logprobs", "truncation", "stream_options"),
    }
)
_INCLUDE_LOGPROBS = "message.output_text.logprobs"
_FUNCTION_KEYS = ("name", "description", "parameters", "strict")


def convert_request(body: Mapping[str, Any]) -> JsonObject:
    """Return the chat completion request that is equivalent to `body`.

    Raise `UntranslatableError` if there is none, and `UsageError` if `body` is malformed.
    """
    with report_malformed("The request"):
        require_known_keys(body, _KNOWN_OPTIONS, "")
        if body.get("truncation") == "auto":
            raise UntranslatableError("truncation")
        request = select_keys(body, *_SHARED_OPTIONS)
        request["messages"] = _convert_input(body["input"])
        if instructions := body.get("instructions"):
            content = build_text_part(instructions)["text"]
            request["messages"].insert(0, {"role": "system", "content": content})
        if (token_limit := body.get("max_output_tokens")) is not None:
            request["max_tokens"] = token_limit
        # The other values of `include` add to items that a translated reply never has.
        if _INCLUDE_LOGPROBS in (body.get("include") or ()):
            request |= {"logprobs": True, **select_keys(body, "top_logprobs")}
        if reasoning := body.get("reasoning"):
            require_known_keys(reasoning, ("effort",), "reasoning.")
            if effort := reasoning.get("effort"):
                request["reasoning_effort"] = effort
        if text_options := body.get("text"):
            request |= _convert_text_options(text_options)
        if tools := body.get("tools"):
            request["tools"] = [_convert_tool(tool) for tool in tools]
            if choice := body.get("tool_choice"):
                request["tool_choice"] = (
                    choice if isinstance(choice, str) else _convert_tool(choice)
                )
        else:
            request.pop("parallel_tool_calls", None)  # OpenAI's chat API rejects it without tools
    return request


def convert_to_completion(reply: Mapping[str, Any]) -> JsonObject:
    """Return the chat completion with the answer of `reply`. The errors are as for a request."""
    with report_malformed("The response"):
        items = [item for item in reply["output"] if item["type"] != "reasoning"]
        parts = [part for item in items if item["type"] == "message" for part in item["content"]]
        message = {
            "role": "assistant",
            "content": "".join(part.get("text", "") for part in parts) or None,
            "refusal": "".join(part.get("refusal", "") for part in parts) or None,
            "tool_calls": [_convert_call(item) for item in items if item["type"] != "message"],
        }
        match reply.get("status"):
            case "completed" | None:
                finish_reason = "tool_calls" if message["tool_calls"] else "stop"
            case "incomplete":
                reason = (reply.get("incomplete_details") or {}).get("reason")
                finish_reason = "content_filter" if reason == "content_filter" else "length"
            case _:
                finish_reason = "error"
        usage = convert_usage(reply["usage"]) if reply.get("usage") else None
        return build_completion(reply, message, finish_reason, usage)


def convert_usage(usage: Mapping[str, Any]) -> JsonObject:
    return {
        "prompt_tokens": usage.get("input_tokens"),
        "completion_tokens": usage.get("output_tokens"),
        "total_tokens": usage.get("total_tokens"),
        "prompt_tokens_details": usage.get("input_tokens_details"),
    }


def _convert_input(items: str | list[Any]) -> list[JsonObject]:
    if isinstance(items, str):
        return [{"role": "user", "content": items}]
    messages: list[JsonObject] = []
    for index, item in enumerate(items):
        with report_malformed(f"input[{index}]"):
            match item.get("type", "message"):
                case "message":
                    content = _convert_content(item["content"])
                    messages.append({"role": item["role"], "content": content})
                case "function_call_output":
                    content = _convert_content(item["output"], allows_images=False)
                    call_id = item["call_id"]
                    messages.append({"role": "tool", "tool_call_id": call_id, "content": content})
                case _:
                    call = _convert_call(item)
                    if not messages or messages[-1]["role"] != "assistant":
                        messages.append({"role": "assistant", "content": None})
                    messages[-1].setdefault("tool_calls", []).append(call)
    return messages


def _convert_call(item: Mapping[str, Any]) -> JsonObject:
    if item["type"] != "function_call" or item.get("namespace"):
        raise UntranslatableError(item["type"])
    return build_tool_call(item["call_id"], item["name"], item["arguments"])


def _convert_content(
    content: str | list[Any], *, allows_images: bool = True
) -> str | list[JsonObject]:
    if isinstance(content, str):
        return content
    parts = []
    for part in content:
        match part["type"]:
            case "input_text" | "output_text" | "text":
                parts.append(build_text_part(part["text"]))
            case "refusal":
                parts.append(build_text_part(part["refusal"]))
            case "input_image" if allows_images and part.get("image_url"):
                image = {"url": part["image_url"], **select_keys(part, "detail")}
                parts.append({"type": "image_url", "image_url": image})
            case part_type:
                raise UntranslatableError(part_type)
    return join_parts(parts)


def _convert_text_options(text_options: Mapping[str, Any]) -> JsonObject:
    require_known_keys(text_options, ("format", "verbosity"), "text.")
    options = select_keys(text_options, "verbosity")
    text_format = text_options.get("format") or {"type": "text"}
    if text_format["type"] == "json_schema":
        schema = select_keys(text_format, "name", "description", "schema", "strict")
        options["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif text_format["type"] != "text":
        options["response_format"] = text_format
    return options


def _convert_tool(tool: Mapping[str, Any]) -> JsonObject:
    """Convert a tool, or a `tool_choice` that names one."""
    if tool["type"] != "function":
        raise UntranslatableError(tool["type"])
    require_known_keys(tool, ("type", *_FUNCTION_KEYS), "tools.")
    return {
        "type": "function",
        "function": {"name": tool["name"], **select_keys(tool, *_FUNCTION_KEYS)},
    }
