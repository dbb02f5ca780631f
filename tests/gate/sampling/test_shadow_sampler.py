from collections import defaultdict

import httpx
import pytest
from helpers.gate import ENABLE_SHADOWS, HIGH_UNCERTAINTY, LOW_UNCERTAINTY, THREE_TIERS

REQUEST_COUNT = 5
SLOT_CASES = pytest.mark.parametrize(("max_inflight", "slot_count"), [(0, 1), (2, 2)])


def overload_sampler(gate_harness, max_inflight):
    """Send requests while no shadow call can end. Return their `sampled` flags and the metrics."""
    gate_harness.write_config(ENABLE_SHADOWS + f"ucci_shadow_max_inflight = {max_inflight}")
    unblocked = gate_harness.block_tier("strong")
    with gate_harness.open_gate() as gate:
        sampled = [gate.complete("Hello").route.sampled for _ in range(REQUEST_COUNT)]
        unblocked.set()
    return sampled, gate.metrics


@SLOT_CASES
def test_sampler_skips_requests_without_free_slot(gate_harness, max_inflight, slot_count):
    sampled, metrics = overload_sampler(gate_harness, max_inflight)
    skipped_count = REQUEST_COUNT - slot_count
    assert sampled == [True] * slot_count + [False] * skipped_count
    assert metrics.total("shadows", outcome="skipped") == skipped_count
    fast_rows = gate_harness.read_log()[:REQUEST_COUNT]
    assert [not row.get("shadow_skipped") for row in fast_rows] == sampled


@SLOT_CASES
def test_sampler_pairs_every_sampled_request_under_overload(gate_harness, max_inflight, slot_count):
    _, metrics = overload_sampler(gate_harness, max_inflight)
    assert metrics.total("shadows", outcome="done") == slot_count
    rows = gate_harness.read_log()
    sampled_ids = {row["request_id"] for row in rows[:slot_count]}
    shadow_rows = rows[REQUEST_COUNT:]
    assert {row["request_id"] for row in shadow_rows} == sampled_ids
    flags = {(row["sampled"], row["escalated"], row["shadow"]) for row in shadow_rows}
    assert flags == {(True, None, True)}


@pytest.mark.parametrize("shadow_response", [LOW_UNCERTAINTY, httpx.Response(500)])
def test_sampler_releases_slot_when_shadow_call_ends(gate_harness, shadow_response):
    gate_harness.write_config(ENABLE_SHADOWS)
    gate_harness.responses["strong"] = shadow_response
    with gate_harness.open_gate() as gate:
        for _ in range(2):
            assert gate.complete("Hello").route.sampled
            gate.flush()


def test_sampling_is_independent_of_answer(gate_harness):
    gate_harness.write_config(
        ENABLE_SHADOWS + "ucci_shadow_max_inflight = 999",
        "[serving]\nsample_rate = 0.25",
        tiers=THREE_TIERS,
    )
    gate_harness.responses["fast"] = lambda body: float(body["messages"][0]["content"])
    with gate_harness.open_gate() as gate:
        for u in (LOW_UNCERTAINTY, HIGH_UNCERTAINTY):
            sampled_count = sum(gate.complete(str(u)).route.sampled for _ in range(400))
            assert 50 < sampled_count < 155  # the mean of 100, within six standard deviations
    rows_by_request = defaultdict(list)
    for row in gate_harness.read_log():
        rows_by_request[row["request_id"]].append(row)
    for fast_row, *other_rows in rows_by_request.values():
        assert [row["sampled"] for row in other_rows] == [fast_row["sampled"]] * len(other_rows)
        assert len(other_rows) == (fast_row["sampled"] or fast_row["escalated"])
