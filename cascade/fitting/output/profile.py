"""Compute the `TrafficProfile` of a fit."""

from math import ceil

import numpy as np

from cascade.config.fit_prices import VERIFIER_ROLE
from cascade.data.answer_hashes import MISSING_HASH
from cascade.data.splits import CAL
from cascade.data.timestamps import format_timestamp
from cascade.fitting.call_records import read_tier_calls
from cascade.fitting.costs.priced_calls import PricedCalls
from cascade.fitting.dataset import FitDataset
from cascade.fitting.metrics import RoutedDataset
from cascade.fitting.output.summary import FitSummary
from cascade.router.profile import (
    CallProfile,
    DisagreementProfile,
    TopTierProfile,
    TrafficProfile,
)
from cascade.stats.confidence_intervals import compute_ratio_interval
from cascade.utils.array_types import BoolArray, FloatArray, IntArray

_QUANTILE_COUNT = 201


def build_traffic_profile(
    summary: FitSummary, routed: RoutedDataset, priced_calls: PricedCalls, scores: FloatArray
) -> TrafficProfile:
    dataset, top_role = routed.dataset, summary.options.roles[-1]
    mean_costs = dict(zip(summary.options.roles, priced_calls.mean_costs, strict=True))
    if dataset.verifier_calls and summary.options.verifier:
        verifier_cost = np.average(priced_calls.verifier_costs, weights=dataset.request_counts)
        mean_costs[VERIFIER_ROLE] = float(verifier_cost)
    first_tier = int(len(summary.decision_rules) > 1 and summary.decision_rules[0].is_dropped)
    # The gate logs no u for most pre-routed and capped requests, which have no score either.
    u = np.repeat(dataset.u[first_tier], dataset.request_counts * ~np.isnan(scores[first_tier]))
    u = np.sort(u[~np.isnan(u)])
    ranks = np.ceil(np.linspace(0, len(u), _QUANTILE_COUNT)).astype(int).clip(1)
    is_kept = routed.serving_tiers < len(summary.decision_rules)
    escalation_costs = routed.cost_model.compute_serving_costs()[-1]
    columns = dataset.tier_pairs[0].columns
    is_untimed = np.isnan(columns.time)
    return TrafficProfile(
        kept_share=summary.by_request.kept_share,
        saving=summary.by_request.saving,
        is_in_dollars=priced_calls.is_in_dollars,
        calls={
            role: CallProfile(prices=priced_calls.get_effective_prices(role), mean_cost=mean_cost)
            for role, mean_cost in mean_costs.items()
        },
        kept=_profile_top_tier(dataset, priced_calls, top_role, first_tier, is_kept),
        escalated=_profile_top_tier(dataset, priced_calls, top_role, first_tier, ~is_kept),
        max_cost=float(escalation_costs[dataset.split == CAL].max(initial=0)),
        disagreement=_profile_disagreement(dataset, routed.serving_tiers),
        u_quantiles=u[ranks - 1].tolist() if len(u) else [],
        u_count=len(u),
        last_time=None if is_untimed.all() else format_timestamp(columns.time[~is_untimed].max()),
        has_untimed_requests=bool((is_untimed & (columns.request_hash != MISSING_HASH)).any()),
    )


def _profile_top_tier(
    dataset: FitDataset,
    priced_calls: PricedCalls,
    role: str,
    first_tier: int,
    is_selected: BoolArray,
) -> TopTierProfile:
    """Describe the top tier's calls for the prompts `is_selected`, or else for all prompts."""
    if not is_selected.any():
        is_selected = ~is_selected
    costs = priced_calls.call_costs[-1, is_selected]
    weights = dataset.request_counts[is_selected]
    mean_cost = float(np.average(costs, weights=weights) if np.ptp(costs) else costs[0])
    tier_calls = read_tier_calls(dataset.tier_pairs)
    first_calls, top_calls = tier_calls[first_tier], tier_calls[-1]
    is_counted = first_calls.get_counted_mask() & top_calls.get_counted_mask()
    is_counted &= is_selected[dataset.prompt_by_request]
    if not is_counted.any():
        return TopTierProfile(mean_cost=mean_cost)
    prices = priced_calls.get_effective_prices(role)
    ratio = compute_ratio_interval(
        *(prices.compute_cost(*calls[:-1])[is_counted] for calls in (top_calls, first_calls))
    )
    return TopTierProfile(mean_cost=mean_cost, cost_ratio=(ratio.value, ratio.low, ratio.high))


def _profile_disagreement(
    dataset: FitDataset, serving_tiers: IntArray
) -> DisagreementProfile | None:
    is_kept, is_differing = compare_served_answers(dataset, serving_tiers, np.arange(len(dataset)))
    if not is_kept.any():
        return None
    weights = dataset.request_counts[is_kept]
    # A learned signal agrees best on the calibration set, so the first sample excludes it. The
    # second allows for frequent prompts, which dominate the live requests too.
    is_held_out = is_kept & (dataset.split != CAL)
    return DisagreementProfile(
        rate=float(np.average(is_differing[is_kept], weights=weights)),
        samples=[
            (int(is_differing[is_held_out].sum()), int(is_held_out.sum())),
            count_effective_outcomes(is_differing[is_kept], weights),
        ],
    )


def compare_served_answers(
    dataset: FitDataset, serving_tiers: IntArray, prompts: IntArray
) -> tuple[BoolArray, BoolArray]:
    """Return which `prompts` are kept and have a top-tier answer, and which of those differ."""
    is_kept = serving_tiers < len(dataset.tier_pairs)
    is_comparable = is_kept & ~dataset.answer_missing[-1, prompts]
    return is_comparable, is_comparable & ~dataset.answers_equal[serving_tiers, -1, prompts]


def count_effective_outcomes(outcomes: BoolArray, weights: IntArray) -> tuple[int, int]:
    """Return the number of true `outcomes` at Kish's effective sample size, and that size."""
    total_weight = int(weights.sum())
    effective_count = total_weight**2 // int(weights @ weights)
    return ceil(int(weights @ outcomes) * effective_count / total_weight), effective_count
