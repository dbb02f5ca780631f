"""Records of other tools' logs, and a workspace to import them into."""

import json
from datetime import UTC, datetime

from helpers.files import read_rows, write_rows
from helpers.model_server import make_completion

from cascade.log_import import import_logs

START_TIMESTAMP = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
SYSTEM_MESSAGE = {"role": "system", "content": "Name the queue."}
TOOL = {"type": "function", "function": {"name": "look_up", "parameters": {"type": "object"}}}
TOOL_CALL = {"id": "c1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
USAGE = {
    "prompt_tokens": 100,
    "completion_tokens": 9,
    "prompt_tokens_details": {"cached_tokens": 60},
}


def make_messages(index=0):
    return [SYSTEM_MESSAGE, {"role": "user", "content": f"Ticket {index}"}]


def make_logged_completion(answer="billing", model="large-2026-04-14", **options):
    return make_completion(answer, None, model=model, **options) | {"usage": USAGE}


def make_litellm_record(index=0, **fields):
    """Return a callback payload. Consecutive indices are one hour apart."""
    return {
        "id": f"chatcmpl-{index}",
        "call_type": "acompletion",
        "status": "success",
        "startTime": START_TIMESTAMP + 3600 * index,
        "endTime": START_TIMESTAMP + 3600 * index + 1.5,
        "model": "large",
        "messages": make_messages(index),
        "model_parameters": {"temperature": 0, "max_tokens": 50},
        "response": make_logged_completion(),
    } | fields


def make_spend_record(**fields):
    body = {"model": "large", "messages": make_messages(), "temperature": 0, "max_tokens": 50}
    return {
        "request_id": "chatcmpl-0",
        "call_type": "acompletion",
        "cache_hit": "None",
        "startTime": "2027-01-01 00:00:00+00:00",
        "endTime": "2027-01-01 00:00:01.5+00:00",
        "model": "large",
        "messages": "{}",
        "proxy_server_request": json.dumps(body | {"api_key": "s3cret", "metadata": {"a": 1}}),
        "response": json.dumps(make_logged_completion()),
    } | fields


def make_langfuse_record(**fields):
    return {
        "id": "o1",
        "traceId": "t1",
        "type": "GENERATION",
        "startTime": "2027-01-01T00:00:00.000Z",
        "endTime": "2027-01-01T00:00:01.500Z",
        "model": "large-2026-04-14",
        "modelParameters": {"temperature": 0, "max_tokens": 50, "top_p": 1, "presence_penalty": 0},
        "input": json.dumps(make_messages()),
        "output": json.dumps({"role": "assistant", "content": "billing"}),
        "usageDetails": {
            "input": 40,
            "input_cached_tokens": 60,
            "output": 5,
            "output_reasoning_tokens": 4,
            "total": 109,
        },
    } | fields


def make_part_message(role, *parts):
    parts = [{"type": "text", "content": part} if isinstance(part, str) else part for part in parts]
    return {"role": role, "parts": parts}


def make_span(attributes=frozendict()):
    """Return a span as the console exporter writes it. An attribute of None is removed."""
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": "large",
        "gen_ai.request.temperature": 0.0,
        "gen_ai.request.max_tokens": 50,
        "gen_ai.response.model": "large-2026-04-14",
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.system_instructions": json.dumps([{"type": "text", "content": "Name the queue."}]),
        "gen_ai.input.messages": json.dumps([make_part_message("user", "Ticket 0")]),
        "gen_ai.output.messages": json.dumps([make_part_message("assistant", "billing")]),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "gen_ai.usage.output_tokens": 9,
    } | dict(attributes)
    return {
        "context": {"trace_id": "0x1", "span_id": "0x2"},
        "start_time": "2027-01-01T00:00:00.000000Z",
        "end_time": "2027-01-01T00:00:01.500000Z",
        "attributes": {key: value for key, value in attributes.items() if value is not None},
    }


def make_otlp_document(attributes=frozendict(), **span_fields):
    def encode_value(value):
        if isinstance(value, list):
            return {"arrayValue": {"values": list(map(encode_value, value))}}
        if isinstance(value, int):
            return {"intValue": str(value)}
        return {"doubleValue" if isinstance(value, float) else "stringValue": value}

    items = make_span(attributes)["attributes"].items()
    span = {
        "traceId": "01",
        "spanId": "02",
        "startTimeUnixNano": str(int(START_TIMESTAMP) * 10**9),
        "endTimeUnixNano": str(int(START_TIMESTAMP) * 10**9 + 15 * 10**8),
        "attributes": [{"key": key, "value": encode_value(value)} for key, value in items],
    }
    return {"resourceSpans": [{"scopeSpans": [{"spans": [span | span_fields]}]}]}


def make_batch_input(custom_id="request-0", index=0):
    body = {"model": "large", "messages": make_messages(index), "temperature": 0, "max_tokens": 50}
    return {"custom_id": custom_id, "method": "POST", "url": "/v1/chat/completions", "body": body}


def make_batch_output(custom_id="request-0", answer="billing", status_code=200):
    response = {"status_code": status_code, "body": make_logged_completion(answer)}
    return {"id": "batch_req_1", "custom_id": custom_id, "response": response, "error": None}


class ImportHarness:
    """Imports records into a workspace whose top tier is the model `large`."""

    def __init__(self, directory):
        self.directory = directory
        self.config_path = directory / "inference.toml"
        self.prompts_path = directory / "prompts.jsonl"
        self.log_path = directory / "observations.jsonl"
        self.write_config()

    def write_config(self, extra_toml="", model="large"):
        """`extra_toml` starts inside the top tier's table."""
        self.config_path.write_text(
            '[openai_compat]\nbase_url = "http://models.test/v1"\n'
            f'[tiers.fast]\nmodel = "small"\n[tiers.strong]\nmodel = "{model}"\n{extra_toml}'
        )

    def import_records(self, *records, **options):
        path = write_rows(self.directory / "export.jsonl", records)
        return import_logs(path, self.config_path, **options)

    def read_prompts(self):
        return read_rows(self.prompts_path)

    def read_answers(self):
        return read_rows(self.log_path) if self.log_path.exists() else []
