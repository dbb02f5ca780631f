"""Estimate what each live request costs at the top tier, whether or not that tier was called.

This is a ratio estimate. The sampled requests show how the top tier's cost relates to the first
tier's token counts, and every kept request has those.
"""

from typing import NamedTuple

import numpy as np

from cascade.monitoring.call_log import IS_USAGE
from cascade.monitoring.traffic import Traffic
from cascade.router.profile import TopTierProfile, TrafficProfile
from cascade.stats.confidence_intervals import compute_ratio_interval
from cascade.utils.array_types import BoolArray, FloatArray

_MIN_LIVE_COUNT = 30  # with fewer priced calls, the fit's ratio is the better estimate
# A ratio without any evidence is taken to be within this factor of its estimate.
_UNCERTAINTY_FACTOR = 2.0

type _Ratio = tuple[float, float, float]  # an estimate and its bounds


class TopTierCosts(NamedTuple):
    """The cost for each request, and the bounds on the error in their sum."""

    costs: FloatArray
    low_margin: float  # at most 0
    high_margin: float


def estimate_top_tier_costs(
    traffic: Traffic, profile: TrafficProfile, is_kept: BoolArray, is_unpriced: BoolArray
) -> TopTierCosts:
    """Return the logged costs, with estimates for the kept requests and the unpriced calls.

    The margins are those of the kept requests. An unpriced call that serves a request is in both
    the bill and the baseline, so its error mostly cancels.
    """
    calls = traffic.tiers[-1]
    costs = calls.costs.astype(np.float64)
    is_observed = calls.is_counted & ~calls.get_mask(IS_USAGE)
    # Where the fit's mean costs apply, they follow the live calls that have token counts.
    fitted_costs = np.where(
        is_kept[is_observed], profile.kept.mean_cost, profile.escalated.mean_cost
    )
    scale = float(costs[is_observed].sum() / fitted_costs.sum()) if fitted_costs.any() else 1.0

    def fill_costs(is_member: BoolArray, is_unknown: BoolArray, fitted: TopTierProfile) -> _Ratio:
        sizes = traffic.sizes[is_member].astype(np.float64)
        has_size, is_sample = ~np.isnan(sizes), is_observed[is_member]
        sizes[~has_size] = sizes.mean(where=has_size) if has_size.any() else 1
        ratio: _Ratio = (scale * fitted.mean_cost,) * 3
        if has_size.any() or is_sample.any():
            fitted_ratio = fitted.cost_ratio if has_size.any() else None
            ratio = _estimate_ratio(costs[is_member & is_observed], sizes[is_sample], fitted_ratio)
        unknown_sizes = sizes[is_unknown[is_member]]
        costs[is_member & is_unknown] = ratio[0] * unknown_sizes
        total_size = float(unknown_sizes.sum())
        return ratio[0] * total_size, ratio[1] * total_size, ratio[2] * total_size

    fill_costs(~is_kept, is_unpriced, profile.escalated)
    total, low_total, high_total = fill_costs(is_kept, ~is_observed, profile.kept)
    return TopTierCosts(costs, low_total - total, high_total - total)


def _estimate_ratio(costs: FloatArray, sizes: FloatArray, fitted_ratio: _Ratio | None) -> _Ratio:
    """Return the top tier's cost per unit of size."""
    if fitted_ratio and len(costs) < _MIN_LIVE_COUNT:
        return fitted_ratio
    ratio = float(costs.sum() / sizes.sum()) if len(costs) else 1.0
    extremes = ratio / _UNCERTAINTY_FACTOR, ratio * _UNCERTAINTY_FACTOR
    if not (len(costs) and ratio):
        return ratio, *extremes
    estimate = compute_ratio_interval(costs, sizes, extremes)
    return ratio, max(estimate.low, ratio / _UNCERTAINTY_FACTOR**2), estimate.high
