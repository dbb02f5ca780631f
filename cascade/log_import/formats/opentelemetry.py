"""OpenTelemetry's GenAI spans and events: as OTLP JSON, or as one object for each span."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from cascade.llm.apis.conversion import build_tool_call, select_keys
from cascade.log_import.diagnostics import MALFORMED_VALUE_ERRORS, SkipReason
from cascade.log_import.formats.message_parts import convert_part_messages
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

FORMAT_NAME = "opentelemetry"
_OTLP_PATHS = (
    ("resourcespans", "scopespans", "spans"),
    ("resourcelogs", "scopelogs", "logrecords"),
)
_CHAT_OPERATIONS = ("chat", "generate_content")
_ERROR_STATUSES = ("2", "ERROR", "STATUS_CODE_ERROR")
_NUMERIC_OPTIONS = ("temperature", "top_p", "frequency_penalty", "presence_penalty")
_FINISH_REASON_BY_NAME = frozendict(tool_call="tool_calls", tool_use="tool_calls", end_turn="stop")


def is_otlp_document(fields: Fields) -> bool:
    return "resourcespans" in fields or "resourcelogs" in fields


def is_span(fields: Fields) -> bool:
    has_attributes = "attributes" in fields or "spanattributes" in fields
    return has_attributes and not {"traceid", "context", "name", "starttime"}.isdisjoint(fields)


def iter_otlp_spans(fields: Fields) -> Iterator[Fields]:
    """Yield each span and log record of an OTLP export request."""
    for resources_key, scopes_key, records_key in _OTLP_PATHS:
        for resource in parse_embedded_json(fields.get(resources_key, ())):
            for scope in normalize_fields(resource).get(scopes_key, ()):
                yield from map(normalize_fields, normalize_fields(scope).get(records_key, ()))


def convert_span(fields: Fields) -> LoggedCall:
    attributes = _convert_attributes(fields.get("attributes") or fields.get("spanattributes"))
    for event in parse_embedded_json(fields.get("events", ())):
        if str(event.get("name")).startswith("gen_ai."):
            attributes |= _convert_attributes(event.get("attributes"))
    time_keys = ("starttimeunixnano", "starttime", "timeunixnano", "timestamp")
    timestamp = parse_time(_get_first(fields, *time_keys))
    ids = normalize_fields(parse_object(fields.get("context"))) or fields
    # Two libraries may each record a span for one call. Both have the ID of the response.
    call_id = attributes.get("gen_ai.response.id") or ids.get("spanid")
    call = LoggedCall(
        source_format=FORMAT_NAME,
        identity=f"{ids['traceid']} {call_id}"
        if call_id and "traceid" in ids
        else compute_content_digest(fields),
        timestamp=timestamp,
        is_request_verbatim=False,
        latency_ms=compute_latency_ms(timestamp, _get_first(fields, "endtimeunixnano", "endtime")),
        requested_model=parse_name(attributes.get("gen_ai.request.model")),
        responding_model=parse_name(attributes.get("gen_ai.response.model")),
    )
    operation = _get_first(attributes, "gen_ai.operation.name", "llm.request.type")
    messages = _get_messages(attributes, "gen_ai.input.messages", "gen_ai.prompt")
    instructions = parse_embedded_json(attributes.get("gen_ai.system_instructions"))
    has_model = call.requested_model or call.responding_model
    if operation not in _CHAT_OPERATIONS and (operation or not has_model):
        call.skip_reason = SkipReason.NOT_CHAT
    elif "error.type" in attributes or _has_error_status(fields):
        call.skip_reason = SkipReason.FAILED
    elif is_broken_json(messages) or is_broken_json(instructions):
        call.skip_reason = SkipReason.TRUNCATED
    elif messages:
        call.request = _get_options(attributes)
        call.request["messages"] = _convert_input(messages, instructions)
        if attributes.get("gen_ai.output.type") == "json" and "response_format" not in call.request:
            call.skip_reason, call.skip_detail = SkipReason.MISSING_OPTION, "response_format"
        with suppress(*MALFORMED_VALUE_ERRORS):
            call.response = _convert_output(attributes)
    return call


def _get_first(values: Fields, *keys: str) -> Any:
    return next((values[key] for key in keys if values.get(key) is not None), None)


def _has_error_status(fields: Fields) -> bool:
    status = normalize_fields(parse_object(fields.get("status"))) or fields
    return str(_get_first(status, "code", "statuscode")).upper() in _ERROR_STATUSES


def _convert_attributes(attributes: Any) -> dict[str, Any]:
    """Convert OTLP's list of keys and typed values to an object. An object is unchanged."""
    attributes = parse_embedded_json(attributes)
    if isinstance(attributes, list):
        return {item["key"]: _convert_typed_value(item.get("value")) for item in attributes}
    return dict(attributes or {})


def _convert_typed_value(typed_value: dict[str, Any] | None) -> Any:
    for kind, value in (typed_value or {}).items():
        if kind.startswith("array"):
            return [_convert_typed_value(item) for item in value.get("values", ())]
        if kind.startswith("kvlist"):
            return _convert_attributes(value.get("values"))
        return int(value) if kind.startswith("int") else value
    return None


def _get_messages(attributes: Fields, key: str, legacy_key: str) -> Any:
    """Return the messages in `key`, or else in the attributes that preceded it."""
    if (messages := _get_first(attributes, key, legacy_key)) is not None:
        return parse_embedded_json(messages)
    return [
        {key: value for key, value in message.items() if not key.startswith("tool_calls.")}
        | _convert_indexed_calls(message)
        for message in _group_indexed_keys(attributes, legacy_key)
    ]


def _convert_indexed_calls(message: Fields) -> dict[str, Any]:
    calls = [
        build_tool_call(call.get("id", "call"), call["name"], call.get("arguments", "{}"))
        for call in _group_indexed_keys(message, "tool_calls")
    ]
    return {"tool_calls": calls} if calls else {}


def _group_indexed_keys(values: Fields, prefix: str) -> list[dict[str, Any]]:
    """Convert the keys "<prefix>.<index>.<name>" to a list of objects, in order of the index."""
    objects: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for key, value in values.items():
        if key.startswith(f"{prefix}."):
            index, _, name = key.removeprefix(f"{prefix}.").partition(".")
            if index.isdecimal():
                objects[int(index)][name] = value
    return [objects[index] for index in sorted(objects)]


def _convert_input(messages: list[Any] | str, instructions: Any) -> list[dict[str, Any]]:
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    converted = convert_part_messages(messages)
    if not instructions:
        return converted
    key = "parts" if isinstance(instructions, list) else "content"
    system_messages = convert_part_messages([{"role": "system", key: instructions}])
    return converted if system_messages[0] in converted else [*system_messages, *converted]


def _get_options(attributes: Fields) -> dict[str, Any]:
    options: dict[str, Any] = {
        option: float(value)
        for option in _NUMERIC_OPTIONS
        if (value := attributes.get(f"gen_ai.request.{option}")) is not None
    }
    options |= {
        "top_k": parse_count(attributes.get("gen_ai.request.top_k")),
        "max_tokens": parse_count(attributes.get("gen_ai.request.max_tokens")),
        "n": parse_count(attributes.get("gen_ai.request.choice.count")),
        "stop": parse_embedded_json(attributes.get("gen_ai.request.stop_sequences")),
        "reasoning_effort": attributes.get("gen_ai.request.reasoning_effort"),
    }
    definitions = parse_embedded_json(attributes.get("gen_ai.tool.definitions"))
    if definitions := definitions or _group_indexed_keys(attributes, "llm.request.functions"):
        options["tools"] = [_convert_tool(definition) for definition in definitions]
    # The conventions have no attribute for a schema. These are OpenLLMetry's and pydantic-ai's.
    json_schema = None
    parameters = parse_object(attributes.get("model_request_parameters"))
    schema = parse_object(attributes.get("gen_ai.request.structured_output_schema"))
    if schema.get("type") in ("json_object", "text"):  # a format without a schema is logged whole
        options["response_format"] = schema
    elif schema:
        json_schema = {"name": "response", "schema": schema}
    elif parameters.get("output_mode") == "native":
        output = parameters["output_object"]
        json_schema = select_keys(output, "name", "description", "strict")
        json_schema["schema"] = output["json_schema"]
    if json_schema:
        options["response_format"] = {"type": "json_schema", "json_schema": json_schema}
    return options


def _convert_tool(definition: dict[str, Any]) -> dict[str, Any]:
    function = definition.get("function", definition)
    values = select_keys(function, "name", "description", "parameters", "strict")
    if "parameters" in values:
        values["parameters"] = parse_embedded_json(values["parameters"])
    return {"type": "function", "function": values}


def _convert_output(attributes: Fields) -> dict[str, Any] | None:
    messages = _get_messages(attributes, "gen_ai.output.messages", "gen_ai.completion")
    if not messages or is_broken_json(messages):
        return None
    if isinstance(messages, str):
        messages = [{"content": messages}]
    finish_reasons = parse_embedded_json(attributes.get("gen_ai.response.finish_reasons"))
    finish_reason = messages[0].get("finish_reason") or (finish_reasons or [None])[0]

    def get_count(*names: str) -> int | None:
        return parse_count(_get_first(attributes, *(f"gen_ai.usage.{name}" for name in names)))

    choice = {
        "message": convert_part_messages(messages[:1])[0],
        "finish_reason": _FINISH_REASON_BY_NAME.get(finish_reason, finish_reason),
    }
    usage = {
        "prompt_tokens": get_count("input_tokens", "prompt_tokens"),
        "completion_tokens": get_count("output_tokens", "completion_tokens"),
        "total_tokens": get_count("total_tokens"),
        "cache_read_input_tokens": get_count("cache_read.input_tokens", "cache_read_input_tokens"),
        "cache_creation_input_tokens": get_count(
            "cache_creation.input_tokens", "cache_write.input_tokens", "cache_creation_input_tokens"
        ),
    }
    return {"choices": [choice], "usage": usage}
