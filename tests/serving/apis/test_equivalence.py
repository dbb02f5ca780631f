"""One request in each of the three APIs."""

import httpx
import pytest
from helpers.gate import ENABLE_LOG
from helpers.model_server import make_completion
from helpers.router_files import build_learned_keys
from helpers.structured_requests import (
    INTENT_FORMAT,
    INTENT_SCHEMA,
    ROUTE_CHOICE,
    ROUTE_TOOL,
    make_tool_call,
    make_tool_completion,
)

PATHS = ("/v1/chat/completions", "/v1/responses", "/v1/messages")
SYSTEM = {"role": "system", "content": "Be brief."}
USER = {"role": "user", "content": "Hello"}
CALL = make_tool_call("route", {"intent": "billing"})
RESPONSES_TOOL = {"type": "function", **ROUTE_TOOL["function"], "strict": False}
MESSAGES_TOOL = {"name": "route", "input_schema": INTENT_SCHEMA}
BODIES_BY_CASE = {
    "text": (
        {"messages": [SYSTEM, USER]},
        {"instructions": "Be brief.", "input": "Hello", "store": False},
        {
            "system": [
                {"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral"}}
            ],
            "messages": [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}],
        },
    ),
    "schema": (
        {"messages": [USER], "response_format": INTENT_FORMAT},
        {
            "input": [USER],
            "text": {"format": {"type": "json_schema", **INTENT_FORMAT["json_schema"]}},
        },
        {
            "messages": [USER],
            "output_config": {"format": {"type": "json_schema", "schema": INTENT_SCHEMA}},
        },
    ),
    "forced tool": (
        {"messages": [USER], "tools": [ROUTE_TOOL], "tool_choice": ROUTE_CHOICE},
        {
            "input": [USER],
            "tools": [RESPONSES_TOOL],
            "tool_choice": {"type": "function", "name": "route"},
        },
        {
            "messages": [USER],
            "tools": [MESSAGES_TOOL],
            "tool_choice": {"type": "tool", "name": "route"},
        },
    ),
    "tool result": (
        {
            "messages": [
                USER,
                {"role": "assistant", "content": "Wait.", "tool_calls": [CALL]},
                {"role": "tool", "tool_call_id": "call_1", "content": "done"},
            ],
            "tools": [ROUTE_TOOL],
        },
        {
            "input": [
                USER,
                {"role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
                {"type": "function_call", "call_id": "call_1", **CALL["function"]},
                {"type": "function_call_output", "call_id": "call_1", "output": "done"},
            ],
            "tools": [RESPONSES_TOOL],
        },
        {
            "messages": [
                USER,
                {
                    "role": "assistant",
                    "content": [
                        {"type": "text", "text": "Wait."},
                        {
                            "type": "tool_use",
                            "id": "1",
                            "name": "route",
                            "input": {"intent": "billing"},
                        },
                    ],
                },
                {
                    "role": "user",
                    "content": [{"type": "tool_result", "tool_use_id": "1", "content": "done"}],
                },
            ],
            "tools": [MESSAGES_TOOL],
        },
    ),
}
# `request_options` keeps the name and `strict` that each client sent.
VARYING_KEYS = {"id", "request_id", "time", "generation_time_ms", "request_options"}


def respond_to_request(body):
    if "tool_choice" in body:
        return make_tool_completion(CALL, model="fast")
    return make_completion('{"intent": "billing"}', model="fast")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("case", BODIES_BY_CASE)
def test_request_gets_same_headers_and_row_in_every_api(gate_harness, case, stream):
    gate_harness.write_config(ENABLE_LOG)
    gate_harness.responses = dict.fromkeys(("fast", "strong"), respond_to_request)
    bodies = [
        {"model": "any", "stream": stream, limit_key: 50, **body}
        for body, limit_key in zip(
            BODIES_BY_CASE[case], ("max_tokens", "max_output_tokens", "max_tokens"), strict=True
        )
    ]
    with gate_harness.run_proxy(dry_run=True) as base_url:
        httpx.post(base_url + PATHS[0], json=bodies[0]).raise_for_status()
    gate_harness.write_logged_scope(**build_learned_keys())
    gate_harness.log_path.unlink()
    with gate_harness.run_proxy() as base_url:
        responses = [
            httpx.post(base_url + path, json=body) for path, body in zip(PATHS, bodies, strict=True)
        ]
    assert [response.headers["x-cascade-reason"] for response in responses] == ["confident"] * 3
    rows = [
        {key: value for key, value in row.items() if key not in VARYING_KEYS}
        for row in gate_harness.read_log()
    ]
    assert rows == [rows[0]] * 3
