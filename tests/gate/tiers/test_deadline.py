import asyncio
from contextlib import suppress

import httpx
import pytest
from helpers.gate import ENABLE_LOG
from helpers.model_server import make_completion
from helpers.processes import wait_until

from cascade.config.loader import load_config
from cascade.errors import ServerTimeout
from cascade.gate.metrics import Metrics, Purpose
from cascade.gate.resources import GateResources
from cascade.gate.tiers import deadline
from cascade.gate.tiers.chain import TierChain


@pytest.mark.parametrize(
    ("latency_seconds", "tier_toml", "expected_seconds"),
    [
        (0.2, "", 10),
        (20, "", 60),
        (200, "", 300),
        (None, "", 300),
        (1, "timeout_seconds = 300", 300),
    ],
)
def test_timeout_comes_from_fit_unless_configured(
    gate_harness, latency_seconds, tier_toml, expected_seconds
):
    gate_harness.write_config(toml_by_tier={"fast": tier_toml})
    gate_harness.write_fit_metadata(latency={"quantile": 0.99, "seconds": latency_seconds})
    assert build_gated_tier(gate_harness).timeout_seconds == expected_seconds


def build_gated_tier(gate_harness):
    config = load_config(gate_harness.config_path)
    return TierChain(
        config, GateResources(Metrics().select_application(), gate_harness.transport)
    ).gated_tiers[0]


@pytest.mark.parametrize("tiers_with_router", [["fast"], []])
@pytest.mark.parametrize(
    ("latencies", "tier_toml", "expected_seconds"),
    [
        ([0.2], "", 10),
        ([1, 20, 2], "", 60),
        ([200], "", 300),
        ([20] + [1] * deadline.HISTORY_SIZE, "", 10),
        ([0.2], "timeout_seconds = 300", 300),
    ],
)
def test_timeout_comes_from_recent_calls_without_fitted_latency(
    gate_harness, tiers_with_router, latencies, tier_toml, expected_seconds
):
    gate_harness.write_config(tiers_with_router=tiers_with_router, toml_by_tier={"fast": tier_toml})
    tier = build_gated_tier(gate_harness)
    for seconds in latencies:
        tier.client.latency_history.record_latency(seconds)
    assert tier.timeout_seconds == expected_seconds


def test_observed_timeout_starts_at_floor_and_doubles_after_each_timeout(gate_harness):
    tier = build_gated_tier(gate_harness)

    def raise_timeout(body):
        raise httpx.ReadTimeout("")

    async def list_timeouts():
        timeouts = []
        for response in [make_completion(), *[raise_timeout] * 5]:
            gate_harness.responses["fast"] = response
            with suppress(ServerTimeout):
                await tier.client.request_completion({}, Purpose.SERVING, tier.timeout_seconds)
            timeouts.append(tier.timeout_seconds)
        await tier.client.aclose()
        return timeouts

    assert asyncio.run(list_timeouts()) == pytest.approx([10, 20, 40, 80, 160, 300])


def test_hanging_tier_escalates_at_observed_deadline(gate_harness, monkeypatch):
    monkeypatch.setattr(deadline, "MIN_TIMEOUT_SECONDS", 1e-6)
    with gate_harness.open_gate() as gate:
        gate.complete("Hello")
        gate_harness.block_tier("fast")
        assert gate.complete("Hello").route.reason == "timed_out"


@pytest.fixture
def unblocked(gate_harness, monkeypatch):
    """The event that releases a fast tier, whose deadline has passed as soon as it is called."""
    monkeypatch.setattr(deadline, "MIN_TIMEOUT_SECONDS", 1e-6)
    gate_harness.write_config(ENABLE_LOG)
    gate_harness.write_fit_metadata(latency={"quantile": 0.99, "seconds": 0})
    return gate_harness.block_tier("fast")


def test_hanging_tier_escalates_at_deadline(gate_harness, unblocked):
    assert gate_harness.send_request().route.reason == "timed_out"


def test_deadline_does_not_apply_to_shadow_call(gate_harness, unblocked):
    with gate_harness.open_gate(dry_run=True) as gate:
        gate.complete("Hello")
        wait_until(lambda: "fast" in gate_harness.called_tiers)
        unblocked.set()
    assert gate_harness.read_log()[-1]["answer"] == "from fast"
