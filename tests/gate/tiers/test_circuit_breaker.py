import asyncio

import httpx
import pytest
from helpers.gate import ENABLE_LOG, ENABLE_SHADOWS, LOW_UNCERTAINTY, THREE_TIERS
from helpers.processes import wait_until
from helpers.proxy import COMPLETIONS_PATH, REQUEST_BODY

from cascade.gate.tiers import client
from cascade.gate.tiers.circuit_breaker import FAILURE_THRESHOLD

UNAVAILABLE = httpx.Response(503)


@pytest.fixture(autouse=True)
def disabled_probes(monkeypatch):
    monkeypatch.setattr(client, "PROBE_INTERVAL_SECONDS", 3600)


def send_requests(gate, count):
    return [gate.complete("Hello").route.reason for _ in range(count)]


@pytest.mark.parametrize(
    ("response", "failure_reason"),
    [
        (UNAVAILABLE, "failed"),
        (httpx.Response(401), "failed"),
        (lambda body: asyncio.Event().wait(), "timed_out"),
    ],
)
def test_circuit_opens_after_consecutive_failures(gate_harness, response, failure_reason):
    timeout_toml = "timeout_seconds = 0.01" if failure_reason == "timed_out" else ""
    gate_harness.write_config(toml_by_tier={"fast": timeout_toml})
    gate_harness.responses["fast"] = response
    with gate_harness.open_gate() as gate:
        reasons = send_requests(gate, FAILURE_THRESHOLD + 2)
    assert reasons == [failure_reason] * FAILURE_THRESHOLD + ["circuit_open"] * 2
    assert gate_harness.called_tiers.count("fast") == FAILURE_THRESHOLD


def test_circuit_ignores_errors_of_single_requests(gate_harness):
    gate_harness.responses["fast"] = httpx.Response(400, text="The prompt is too long")
    with gate_harness.open_gate() as gate:
        assert set(send_requests(gate, 10)) == {"failed"}


def test_circuit_ignores_failures_between_successes(gate_harness):
    responses = iter([UNAVAILABLE, UNAVAILABLE, LOW_UNCERTAINTY] * 3)
    gate_harness.responses["fast"] = lambda body: next(responses)
    with gate_harness.open_gate() as gate:
        assert send_requests(gate, 9) == ["failed", "failed", "confident"] * 3


def test_open_circuit_sends_one_probe_that_no_request_waits_for(gate_harness, monkeypatch):
    gate_harness.responses["fast"] = UNAVAILABLE
    with gate_harness.open_gate() as gate:
        send_requests(gate, FAILURE_THRESHOLD)
        unblocked = gate_harness.block_tier("fast")
        monkeypatch.setattr(client, "PROBE_INTERVAL_SECONDS", 0)
        assert set(send_requests(gate, 5)) == {"circuit_open"}
        assert gate_harness.called_tiers.count("fast") == FAILURE_THRESHOLD + 1
        unblocked.set()
        wait_until(lambda: gate.complete("Hello").route.reason == "confident")
        assert gate.metrics.total("tokens", purpose="probe") == 12


def test_open_circuit_is_reported_in_headers_and_health(gate_harness):
    gate_harness.write_config(tiers=THREE_TIERS)
    gate_harness.responses["fast"] = UNAVAILABLE
    with gate_harness.run_proxy() as base_url, httpx.Client(base_url=base_url) as http_client:
        for _ in range(FAILURE_THRESHOLD + 1):
            headers = http_client.post(COMPLETIONS_PATH, json=REQUEST_BODY).headers
        health = http_client.get("/health").json()
    values = [headers[f"x-cascade-{name}"] for name in ("tier", "reason", "escalations")]
    assert values == ["strong", "circuit_open", "fast=circuit_open"]
    assert health["status"] == "degraded"
    assert health["routers"] == {"fast": "circuit_open", "strong": "active"}


def test_open_circuit_logs_escalation_without_billing_a_call(gate_harness):
    gate_harness.write_config(ENABLE_LOG)
    gate_harness.responses["fast"] = UNAVAILABLE
    with gate_harness.open_gate() as gate:
        send_requests(gate, FAILURE_THRESHOLD)
        assert [call.tier for call in gate.complete("Hello").route.steps] == ["strong"]
    row = gate_harness.read_log()[-2]
    assert (row["gate_reason"], row["escalated"], row["answer"]) == ("circuit_open", True, None)


def test_open_circuit_of_middle_tier_leaves_one_row_per_tier(gate_harness):
    gate_harness.write_config(ENABLE_SHADOWS, tiers=THREE_TIERS)
    gate_harness.responses = {"fast": None, "strong": UNAVAILABLE}
    with gate_harness.open_gate() as gate:
        send_requests(gate, FAILURE_THRESHOLD + 1)
    assert gate_harness.called_tiers.count("strong") == FAILURE_THRESHOLD
    assert len(gate_harness.read_log()) == 3 * (FAILURE_THRESHOLD + 1)
