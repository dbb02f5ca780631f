"""Estimate the latency of a fitted cascade from the latencies of the recorded calls."""

from typing import NamedTuple

import numpy as np

from cascade.data.splits import TEST
from cascade.fitting.call_records import CallRecords, read_tier_calls
from cascade.fitting.costs.call_plan import CallPlan
from cascade.fitting.result import FitResult
from cascade.stats.latency import LatencyPercentiles, compute_latency_percentiles
from cascade.utils.array_types import FloatArray


class LatencyComparison(NamedTuple):
    """The latency on the `prompt_count` test prompts for which every tier's latency is known."""

    router: LatencyPercentiles
    large_model: LatencyPercentiles
    prompt_count: int


def compare_latency(result: FitResult) -> LatencyComparison | None:
    """Return the latency with the router and with the top tier alone, or None if none is recorded.

    A request waits for each tier that it reaches, one after the other.
    """
    dataset = result.dataset
    prompts = dataset.get_split_indices(TEST)
    requests = dataset.representative_indices[prompts]
    *gated_calls, top_calls = (
        CallRecords._make(values[requests] for values in calls)
        for calls in read_tier_calls(dataset.tier_pairs)
    )
    plans = result.call_plans or [CallPlan()] * len(gated_calls)
    waits = np.array([*(calls.latency_ms for calls in gated_calls), top_calls.latency_ms])
    is_known = waits > 0  # an unknown latency is NaN or 0
    for tier, (calls, plan) in enumerate(zip(gated_calls, plans, strict=True)):
        if plan.token_cap is not None:
            waits[tier] = _apply_token_cap(calls, plan.token_cap)
        if plan.has_verifier and dataset.verifier_calls:
            waits[tier] = np.fmax(waits[tier], dataset.verifier_calls.records.latency_ms[requests])
        if plan.is_skipped is not None:
            waits[tier, plan.is_skipped[prompts]] = 0
        if result.decision_rules[tier].is_dropped:
            waits[tier], is_known[tier] = 0, True
    is_usable = is_known.all(axis=0)
    latencies_ms = waits.cumsum(axis=0)[result.serving_tiers[prompts], np.arange(len(prompts))]
    router = compute_latency_percentiles(latencies_ms[is_usable])
    large_model = compute_latency_percentiles(waits[-1, is_usable])
    if router is None or large_model is None:
        return None
    return LatencyComparison(router, large_model, int(is_usable.sum()))


def _apply_token_cap(calls: CallRecords, token_cap: int) -> FloatArray:
    """Return the latencies if each call ended at `token_cap` output tokens.

    A call has a fixed delay, estimated by linear regression, and then writes at a constant rate.
    """
    tokens, latencies_ms = calls.output_tokens, calls.latency_ms
    is_known = (tokens > 0) & (latencies_ms > 0)
    delay_ms = 0.0
    if is_known.any() and np.ptp(tokens[is_known]):
        delay_ms = np.polyfit(tokens[is_known], latencies_ms[is_known], 1)[1]
    delays_ms = np.minimum(max(delay_ms, 0), latencies_ms)
    return delays_ms + (latencies_ms - delays_ms) * token_cap / np.fmax(tokens, token_cap)
