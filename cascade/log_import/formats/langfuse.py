"""Langfuse's observations: from its API, its user interface or a blob storage export."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from cascade.llm.apis import messages as messages_api
from cascade.llm.apis.conversion import build_tool_call
from cascade.llm.apis.responses import convert_to_completion, convert_usage
from cascade.llm.completion import decode_json
from cascade.log_import.diagnostics import MALFORMED_VALUE_ERRORS, SkipReason
from cascade.log_import.formats.message_parts import convert_part_messages, encode_text
from cascade.log_import.formats.values import (
    Fields,
    compute_content_digest,
    compute_latency_ms,
    is_broken_json,
    normalize_fields,
    parse_count,
    parse_embedded_json,
    parse_name,
    parse_object,
    parse_time,
)
from cascade.log_import.logged_call import LoggedCall

FORMAT_NAME = "langfuse"
_OPTION_BY_PARAMETER = frozendict(
    maxtokens="max_tokens",
    maxoutputtokens="max_tokens",
    maxcompletiontokens="max_tokens",
    topp="top_p",
    topk="top_k",
    frequencypenalty="frequency_penalty",
    presencepenalty="presence_penalty",
    stopsequences="stop",
)
_UNSET_PARAMETER_VALUES = ("", "null", "None", -1, '{"arrayValue":{}}')
_TEXT_PARAMETERS = ("stop", "system", "instructions")
# A framework's object around an answer, as opposed to an answer in JSON.
_ENVELOPE_PATTERN = re.compile(
    r'"role":"(assistant|model)"|"(toolCallId|tool_?calls|finish_?reason)":', re.IGNORECASE
)
_CACHE_READ_KEYS = (
    *("input_cached_tokens", "input_cache_read", "input_cache_read_tokens"),
    *("cache_read_input_tokens", "prompt_details.cache_read"),
)
_CACHE_WRITE_KEYS = (
    *("input_cache_write_tokens", "input_cache_creation", "input_cache_creation_tokens"),
    "cache_creation_input_tokens",
)


def is_langfuse_record(fields: Fields) -> bool:
    return (
        "type" in fields and "starttime" in fields and not {"traceid", "input"}.isdisjoint(fields)
    )


def convert_langfuse_record(fields: Fields) -> LoggedCall:
    timestamp = parse_time(fields["starttime"])
    call = LoggedCall(
        source_format=FORMAT_NAME,
        identity=f"{fields.get('traceid')} {fields.get('id') or compute_content_digest(fields)}",
        timestamp=timestamp,
        is_request_verbatim=False,
        latency_ms=compute_latency_ms(timestamp, fields.get("endtime")),
        responding_model=parse_name(fields.get("model") or fields.get("providedmodelname")),
    )
    logged_input = parse_embedded_json(fields.get("input"))
    if str(fields["type"]).strip().upper() != "GENERATION":
        call.skip_reason = SkipReason.NOT_CHAT
    elif str(fields.get("level")).strip().upper() == "ERROR":
        call.skip_reason = SkipReason.FAILED
    elif is_broken_json(logged_input):
        call.skip_reason = SkipReason.TRUNCATED
    elif (prompt := _convert_input(logged_input)) is None:
        call.skip_reason = SkipReason.UNKNOWN_API if logged_input else SkipReason.NO_PROMPT
    else:
        call.request = _get_options(fields) | prompt
        with suppress(*MALFORMED_VALUE_ERRORS):
            call.response = _convert_output(fields)
    return call


def _get_options(fields: Fields) -> dict[str, Any]:
    parameters = parse_object(fields.get("modelparameters"))
    options = {
        key: _parse_parameter(key, value)
        for key, value in parameters.items()
        if value not in _UNSET_PARAMETER_VALUES
    }
    for key, value in normalize_fields(options).items():
        if key in _OPTION_BY_PARAMETER:
            options[_OPTION_BY_PARAMETER[key]] = value
    if "maxRetries" in parameters:  # Vercel's AI SDK, whose `system` names the provider
        options.pop("system", None)
    for key in ("max_output_tokens", "max_completion_tokens", "stop_sequences"):
        options.pop(key, None)
    # The OpenAI integration logs these defaults for the options that the client did not set.
    options["max_tokens"] = parse_count(options.get("max_tokens"))  # "Infinity"
    for key in ("temperature", "top_p"):
        if options.get(key) == 1:
            del options[key]
    if response_format := parse_object(parse_object(fields.get("metadata")).get("response_format")):
        options["response_format"] = response_format
    return options


def _parse_parameter(name: str, value: Any) -> Any:
    """Decode a parameter, since integrations log any value as text."""
    if isinstance(value, str) and name not in _TEXT_PARAMETERS:
        with suppress(ValueError, RecursionError):
            return decode_json(value)
    return parse_embedded_json(value) if name == "stop" else value


def _convert_input(logged_input: Any) -> dict[str, Any] | None:
    match logged_input:
        case str():
            return {"messages": [{"role": "user", "content": logged_input}]}
        case {"messages": _} | {"input": _, "tools": _} | {"input": _, "instructions": _}:
            return dict(logged_input)
        case {"role": _}:
            return {"messages": [logged_input]}
        case list() if any("role" not in item for item in logged_input):
            return {"input": logged_input}  # the items of the Responses API
        case list():
            # The LangChain integration appends each tool's definition as a message.
            tools = [item["content"] for item in logged_input if _is_tool_definition(item)]
            messages = [item for item in logged_input if not _is_tool_definition(item)]
            return {"messages": _convert_messages(messages)} | ({"tools": tools} if tools else {})
    return None


def _convert_messages(messages: list[Any]) -> list[dict[str, Any]]:
    """Return chat messages, with LangChain's two forms of tool calls converted."""
    converted = convert_part_messages(messages)
    for message in converted:
        calls = message.get("tool_calls") or message.get("additional_kwargs", {}).get("tool_calls")
        if calls:
            message["tool_calls"] = _convert_calls(calls, "id", "name", "args")
    return converted


def _is_tool_definition(message: dict[str, Any]) -> bool:
    content = message.get("content")
    return message["role"] == "tool" and isinstance(content, dict) and "tool_call_id" not in message


def _convert_output(fields: Fields) -> dict[str, Any] | None:
    """Return the response. Langfuse logs no finish reason, so the token count must show it."""
    output = parse_embedded_json(fields.get("output"))
    message: dict[str, Any]
    match output:
        case None:
            return None
        case {"choices": list()} | {"object": "response"} | {"stop_reason": _, "content": _}:
            return dict(output)
        case {"type": "message" | "function_call", "id": _}:  # an item of the Responses API
            message = _convert_items([output])
        case [{"type": "message" | "function_call" | "reasoning", "id": _}, *_]:
            message = _convert_items(output)
        case {"role": "assistant", "content": [*_, {"type": "tool_use"}]}:
            completion = messages_api.convert_to_completion(output | {"stop_reason": "tool_use"})
            message = completion["choices"][0]["message"]
        case [{"toolCallId": _, "input": _}, *_]:  # Vercel's AI SDK
            calls = _convert_calls(output, "toolCallId", "toolName", "input")
            message = {"role": "assistant", "tool_calls": calls}
        case (
            ({"role": "assistant"} as logged_message)
            | [{"role": "assistant"} as logged_message]
            | {"message": {"role": "assistant"} as logged_message}
        ):
            (message,) = _convert_messages([logged_message])
            if isinstance(message.get("content"), dict):
                message["content"] = encode_text(message["content"])
        case dict() | list() if _ENVELOPE_PATTERN.search(encode_text(output)):
            return None
        case _:  # the text of the answer, which may itself be JSON
            message = {"role": "assistant", "content": encode_text(fields["output"])}
    return {"choices": [{"message": message}], "usage": _convert_usage(fields)}


def _convert_items(items: list[Any]) -> dict[str, Any]:
    return dict(convert_to_completion({"output": items})["choices"][0]["message"])


def _convert_calls(
    calls: Iterable[dict[str, Any]], id_key: str, name_key: str, arguments_key: str
) -> list[dict[str, Any]]:
    """Convert a framework's tool calls to the chat API's, unless they are already."""
    return [
        call
        if "function" in call
        else build_tool_call(
            call.get(id_key) or "call", call[name_key], encode_text(call[arguments_key])
        )
        for call in calls
    ]


def _convert_usage(fields: Fields) -> dict[str, Any]:
    """Return the chat API's usage. Langfuse's `input` and `output` exclude their subcategories."""
    details = parse_object(fields.get("usagedetails")) or parse_object(fields.get("usage"))
    if "prompt_tokens" in details:  # a provider's usage object that Langfuse did not convert
        return details
    if "input_tokens_details" in details:
        return convert_usage(details)
    counts = {key: parse_count(value) or 0 for key, value in details.items()}
    input_keys = {key for key in counts if key.startswith("input") or key.endswith("input_tokens")}
    return {
        "prompt_tokens": sum(counts[key] for key in input_keys),
        "completion_tokens": sum(counts[key] for key in counts if key.startswith("output")),
        "prompt_tokens_details": {
            "cached_tokens": sum(counts.get(key, 0) for key in _CACHE_READ_KEYS),
            "cache_write_tokens": sum(counts.get(key, 0) for key in _CACHE_WRITE_KEYS),
        },
    }
