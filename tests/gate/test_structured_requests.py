"""Structured output, tool calls and tool messages, from the dry run to the served answer."""

import json

import msgspec
import pytest
from helpers.gate import (
    ENABLE_LOG,
    ENABLE_SHADOWS,
    HIGH_UNCERTAINTY,
    MESSAGES,
    THREE_TIERS,
    build_chunk,
    build_stream_response,
    encode_sse,
)
from helpers.model_server import make_completion
from helpers.router_files import build_learned_keys
from helpers.structured_requests import (
    INTENT_FORMAT,
    ROUTE_CHOICE,
    ROUTE_TOOL,
    make_tool_call,
    make_tool_completion,
)

from cascade.router.scope import RequestContext, learn_scope

BILLING = {"intent": "billing"}
ROUTE_CALL = make_tool_call("route", BILLING)
ROUTE_ANSWER = '[tool calls] [{"name": "route", "arguments": {"intent": "billing"}}]'
TOOL_MESSAGES = [
    *MESSAGES,
    {"role": "assistant", "content": None, "tool_calls": [ROUTE_CALL]},
    {"role": "tool", "tool_call_id": "call_1", "content": "queued"},
]
SCHEMA_OPTIONS = {"response_format": INTENT_FORMAT}
TOOL_OPTIONS = {"tools": [ROUTE_TOOL]}
FORCED_TOOL_OPTIONS = TOOL_OPTIONS | {"tool_choice": ROUTE_CHOICE}
TOOL_REQUESTS = [TOOL_OPTIONS, {"messages": TOOL_MESSAGES}]


def fit_scope(gate_harness, options, router_toml=ENABLE_LOG):
    """Write a router that keeps every valid answer to a request with `options`."""
    gate_harness.write_config(router_toml)
    with gate_harness.open_gate(dry_run=True) as gate:
        gate.complete(**{"messages": MESSAGES} | options)
    gate_harness.write_logged_scope(**build_learned_keys())
    gate_harness.log_path.unlink()


@pytest.mark.parametrize(
    ("options", "completion"),
    [
        (SCHEMA_OPTIONS, make_completion(json.dumps(BILLING))),
        (TOOL_OPTIONS, make_tool_completion(ROUTE_CALL)),
        (TOOL_OPTIONS, make_completion("No tool is needed.")),
        (FORCED_TOOL_OPTIONS | {"parallel_tool_calls": False}, make_tool_completion(ROUTE_CALL)),
        (TOOL_OPTIONS | {"messages": TOOL_MESSAGES}, make_completion("It is queued.")),
        ({"messages": TOOL_MESSAGES}, make_completion("It is queued.")),
    ],
)
def test_request_in_scope_is_served_by_gated_tier(gate_harness, options, completion):
    fit_scope(gate_harness, options)
    gate_harness.responses["fast"] = completion
    result = gate_harness.send_request(**options)
    assert (result.route.reason, gate_harness.called_tiers) == ("confident", ["fast"])
    assert result.completion["choices"][0]["message"] == completion["choices"][0]["message"]
    assert gate_harness.get_request_body("fast").items() >= options.items()


def test_kept_tool_calls_are_streamed_with_indices(gate_harness):
    fit_scope(gate_harness, TOOL_OPTIONS)
    calls = [ROUTE_CALL, make_tool_call("route", {"intent": "returns"}, "call_2")]
    gate_harness.responses["fast"] = make_tool_completion(*calls)
    first, last = (chunk["choices"][0] for chunk in gate_harness.read_stream(**TOOL_OPTIONS))
    assert first["delta"]["tool_calls"] == [calls[0] | {"index": 0}, calls[1] | {"index": 1}]
    assert last["finish_reason"] == "tool_calls"


@pytest.mark.parametrize(
    ("options", "completion"),
    [
        (SCHEMA_OPTIONS, make_completion('{"intent": ')),
        (SCHEMA_OPTIONS, make_completion('{"intent": "sales"}')),
        (TOOL_OPTIONS, make_tool_completion(make_tool_call("delete", {}))),
        (TOOL_OPTIONS, make_tool_completion(make_tool_call("route", {"intent": 1}))),
        (TOOL_OPTIONS, make_tool_completion(make_tool_call("route", "{"))),
        (FORCED_TOOL_OPTIONS, make_completion("billing")),
        ({}, make_tool_completion(ROUTE_CALL)),
    ],
)
def test_invalid_answer_escalates(gate_harness, options, completion):
    fit_scope(gate_harness, options)
    gate_harness.responses["fast"] = completion
    result = gate_harness.send_request(**options)
    assert (result.text, result.route.reason) == ("from strong", "invalid_answer")
    row = gate_harness.read_log()[0]
    assert (row["gate_reason"], row["escalated"]) == ("invalid_answer", True)


@pytest.mark.parametrize("tiers_with_router", [["fast"], []])
def test_invalid_answer_escalates_without_scope(gate_harness, tiers_with_router):
    extra_toml = '[serving]\ngated_options = ["response_format"]'
    gate_harness.write_config(extra_toml=extra_toml, tiers_with_router=tiers_with_router)
    assert gate_harness.send_request(**SCHEMA_OPTIONS).route.reason == "invalid_answer"


def test_malformed_schema_is_logged(gate_harness, caplog):
    options = {"response_format": {"type": "json_schema", "json_schema": {"schema": {"type": 1}}}}
    fit_scope(gate_harness, options)
    gate_harness.responses["fast"] = make_completion("{}")
    assert gate_harness.send_request(**options).route.reason == "invalid_answer"
    assert "response_format is malformed" in caplog.text


@pytest.mark.parametrize(
    ("fitted_options", "options", "expected_option"),
    [
        ({}, TOOL_OPTIONS, "tools"),
        (TOOL_OPTIONS, {}, "tools"),
        (TOOL_OPTIONS, {"tools": [ROUTE_TOOL | {"function": {"name": "route"}}]}, "tools"),
        (TOOL_OPTIONS, FORCED_TOOL_OPTIONS, "tool_choice"),
    ],
)
def test_other_tools_are_out_of_scope(gate_harness, fitted_options, options, expected_option):
    fit_scope(gate_harness, fitted_options)
    with gate_harness.open_gate() as gate:
        assert gate.complete("Hello", **fitted_options).route.reason == "confident"
        trace = gate.complete("Hello", **options).route
    assert (trace.tier, trace.reason, trace.option) == ("strong", "out_of_scope", expected_option)


@pytest.mark.parametrize("options", [*TOOL_REQUESTS, SCHEMA_OPTIONS])
@pytest.mark.parametrize("tiers_with_router", [["fast"], []])
def test_tier_without_scope_is_bypassed(gate_harness, options, tiers_with_router):
    gate_harness.write_config(
        ENABLE_SHADOWS, '[serving]\ngated_options = ["tools"]', tiers_with_router=tiers_with_router
    )
    gate_harness.send_request(**options)
    assert gate_harness.called_tiers == ["strong"]
    assert gate_harness.read_logged_texts() == [("usage:strong", None, None)]


@pytest.mark.parametrize("options", TOOL_REQUESTS)
def test_scope_without_settings_covers_no_tools(gate_harness, options):
    gate_harness.write_config(extra_toml='[serving]\ngated_options = ["tools"]')
    scope = learn_scope([(RequestContext(""), 100)])
    gate_harness.write_fit_metadata(scope=msgspec.to_builtins(scope))
    assert gate_harness.send_request(**options).route.reason == "out_of_scope"


def test_second_tier_without_router_is_bypassed(gate_harness):
    fit_scope(gate_harness, TOOL_OPTIONS)
    router_text = gate_harness.get_router_path().read_text()
    gate_harness.write_config(tiers=THREE_TIERS, tiers_with_router=["fast"])
    gate_harness.get_router_path().write_text(router_text)
    gate_harness.responses["fast"] = HIGH_UNCERTAINTY
    gate_harness.send_request(**TOOL_OPTIONS)
    assert gate_harness.called_tiers == ["cloud"]


@pytest.mark.parametrize("tiers_with_router", [["fast"], []])
def test_dry_run_records_streamed_tool_call(gate_harness, tiers_with_router):
    gate_harness.write_config(ENABLE_LOG, tiers_with_router=tiers_with_router)
    fragments = [make_tool_call("route", '{"intent":'), {"function": {"arguments": '"billing"}'}}]
    chunks = [build_chunk(tool_calls=[{"index": 0} | fragment]) for fragment in fragments]
    gate_harness.responses = {
        "fast": make_tool_completion(ROUTE_CALL),
        "strong": build_stream_response(encode_sse(*chunks, build_chunk(None, "tool_calls"))),
    }
    with (
        gate_harness.open_gate(dry_run=True) as gate,
        gate.stream(TOOL_MESSAGES, **FORCED_TOOL_OPTIONS) as stream,
    ):
        assert list(stream)[:2] == chunks
    rows = gate_harness.read_log()
    assert [row["stage"] for row in rows] == ["local_strong", "local_fast"]
    for row in rows:
        assert (row["answer"], row["sampled"]) == (ROUTE_ANSWER, True)
        assert row["request_options"] == FORCED_TOOL_OPTIONS
        assert row["prompt"].endswith(f"{ROUTE_ANSWER}\n\ntool: queued")


@pytest.mark.parametrize("options", [TOOL_OPTIONS, SCHEMA_OPTIONS])
def test_generation_defaults_do_not_cut_top_tier_json(gate_harness, options):
    gate_harness.write_config(ENABLE_LOG, '[generation]\nmax_tokens = 8\nstop = ["\\n"]')
    with gate_harness.open_gate(dry_run=True) as gate:
        gate.complete("Hello", **options)
    assert gate_harness.get_request_body("strong").keys().isdisjoint({"stop", "max_tokens"})


@pytest.mark.parametrize("dry_run", [False, True])
def test_deeply_nested_tools_are_passed_through(gate_harness, dry_run):
    fit_scope(gate_harness, TOOL_OPTIONS)
    with gate_harness.open_gate(dry_run=dry_run) as gate:
        assert gate.complete("Hello", tools=json.loads("[" * 1200 + "]" * 1200)).text
    assert gate_harness.called_tiers == ["strong"]
