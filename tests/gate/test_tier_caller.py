import asyncio
import json

import httpx
import pytest
from helpers.gate import ENABLE_LOG, ENABLE_SHADOWS, HIGH_UNCERTAINTY, LOW_UNCERTAINTY, THREE_TIERS
from helpers.model_server import make_completion


def raise_connect_error(body):
    raise httpx.ConnectError("refused")


@pytest.mark.parametrize(
    ("response", "expected_reason"),
    [
        (httpx.Response(500, text="internal error"), "failed"),
        (httpx.Response(200, text="<html>"), "failed"),
        (httpx.Response(200, text=json.dumps(make_completion("\ud83d"))), "failed"),
        ({"error": {"message": "overloaded"}}, "failed"),
        (raise_connect_error, "failed"),
        (lambda body: asyncio.Event().wait(), "timed_out"),
    ],
)
def test_failed_gated_call_escalates_and_is_logged(gate_harness, response, expected_reason):
    timeout_toml = "timeout_seconds = 0.01" if expected_reason == "timed_out" else ""
    gate_harness.write_config(ENABLE_LOG, toml_by_tier={"fast": timeout_toml})
    gate_harness.responses["fast"] = response
    result = gate_harness.send_request()
    assert (result.text, result.route.reason) == ("from strong", expected_reason)
    fast_row, strong_row = gate_harness.read_log()
    assert (fast_row["answer"], fast_row["u"], fast_row["escalated"]) == (None, None, True)
    assert strong_row["answer"] == "from strong"
    assert result.completion["usage"]["cascade_tiers"][0]["prompt_tokens"] is None


def test_failed_shadow_call_is_counted_and_logs_only_usage(gate_harness):
    gate_harness.write_config(ENABLE_SHADOWS)
    gate_harness.responses["strong"] = httpx.Response(500)
    with gate_harness.open_gate() as gate:
        gate.complete("Hello")
    assert gate.metrics.total("shadows", outcome="failed") == 1
    assert [row["stage"] for row in gate_harness.read_log()] == ["local_fast", "usage:strong"]


@pytest.mark.parametrize(
    ("u", "expected_escalated"),
    [(LOW_UNCERTAINTY, [None, False, None]), (HIGH_UNCERTAINTY, [None, True, False])],
)
def test_dry_run_applies_policies_after_top_tier_answers(gate_harness, u, expected_escalated):
    gate_harness.write_config(ENABLE_LOG, "[serving]\nsample_rate = 0.01", tiers=THREE_TIERS)
    unblocked = gate_harness.block_tier("strong")
    gate_harness.responses["fast"] = u
    with gate_harness.open_gate(dry_run=True) as gate:
        result = gate.complete("Hello")
        unblocked.set()
    assert (result.text, result.route.reason) == ("from cloud", "dry_run")
    rows = gate_harness.read_log()
    assert [row["escalated"] for row in rows] == expected_escalated
    assert all(row["dry_run"] and row["sampled"] for row in rows)
