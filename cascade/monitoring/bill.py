"""What the live requests cost, with every logged call, and what that saves."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import chain
from math import exp, hypot, log
from typing import Any, NamedTuple

import numpy as np

from cascade.config.fit_prices import VERIFIER_ROLE
from cascade.monitoring.baseline import TopTierCosts, estimate_top_tier_costs
from cascade.monitoring.call_log import IS_SKIPPED
from cascade.monitoring.monitored_fit import MonitoredFit
from cascade.monitoring.prices import LivePrices
from cascade.monitoring.traffic import StageCalls, Traffic
from cascade.router.profile import CallProfile
from cascade.stats.confidence_intervals import Estimate, compute_ratio_interval
from cascade.utils.array_types import BoolArray, FloatArray, IntArray

_MIN_BASELINE_SHARE = 1e-3  # of its estimate; the lower bound must have a logarithm


@dataclass(frozen=True, kw_only=True)
class Bill:
    """The cost of the live requests, in dollars or in the unit of the fit's `c_large`.

    Attributes
    ----------
    serving_cost : float
        The calls with which the router serves the requests, including a verifier's.
    sampling_cost : float
        All other calls: shadows, probes, and the second answers of a dry run.
    baseline_cost : float
        The estimated cost of sending every request to the top tier.
    saving : Estimate
        The share of `baseline_cost` that is saved after both other costs, with a 95% interval.
    is_in_dollars : bool
    unpriced_count : int
        The number of calls without token counts or a price. The costs include estimates for them.
    """

    serving_cost: float
    sampling_cost: float
    baseline_cost: float
    saving: Estimate
    is_in_dollars: bool
    unpriced_count: int

    @property
    def cost(self) -> float:
        """The cost of all calls."""
        return self.serving_cost + self.sampling_cost

    @property
    def serving_saving(self) -> float:
        """The saving before `sampling_cost`, which is the one that a fit predicts."""
        return 1 - self.serving_cost / self.baseline_cost

    def format_lines(self, fitted_saving: float) -> Iterator[str]:
        saving = self.saving
        yield (
            f"The net saving is {saving.value:z.0%} ({saving.low:z.0%} to {saving.high:z.0%}): "
            f"routing saves {self.serving_saving:z.0%} (fit: {fitted_saving:z.0%}), and shadows "
            f"and probes cost {self.sampling_cost / self.baseline_cost:.0%}."
        )
        if self.is_in_dollars:
            yield (
                f"All calls cost {_format_dollars(self.cost)}, against about "
                f"{_format_dollars(self.baseline_cost)} for the large model alone."
            )
        if self.unpriced_count:
            yield (
                f"{self.unpriced_count:,} calls are unpriced, because they did not finish or have "
                "no token counts or price. Each counts at the mean cost of similar calls."
            )

    def to_dict(self) -> dict[str, Any]:
        values = {key: value for key, value in asdict(self).items() if key != "saving"}
        return {"cost": self.cost, **values, "serving_saving": self.serving_saving}


def _format_dollars(amount: float) -> str:
    if amount >= 1:
        return f"${amount:,.2f}"
    return f"${np.format_float_positional(amount, 3, fractional=False, trim='-')}"


class _RoleCosts(NamedTuple):
    """The cost of one role's call for each request, and which of those calls serve it."""

    costs: FloatArray
    is_serving: BoolArray
    unpriced_count: int
    uncertain_cost: float  # the estimates for unpriced calls, as far as they widen the interval


def compute_bill(
    traffic: Traffic, fit: MonitoredFit, prices: LivePrices
) -> tuple[Bill | None, FloatArray]:
    """Return the bill, which is None if the baseline is 0, and each request's serving cost."""
    serving_tiers = traffic.compute_serving_tiers()
    is_gated = np.arange(len(serving_tiers)) < traffic.gated_count
    lower_calls = list(_iter_lower_calls(traffic, fit, serving_tiers, is_gated))
    relative_roles, is_in_dollars = prices.relative_roles, prices.is_in_dollars
    lacks_counts = any(_lacks_counts(calls) for _, calls, _ in lower_calls)
    if is_in_dollars and lacks_counts and not fit.profile.is_in_dollars:
        # That model's cost is known only in the fit's unit.
        relative_roles, is_in_dollars = frozenset(fit.profile.calls), False

    is_kept = serving_tiers < len(fit.routers)
    top, baseline = _price_top_tier(
        traffic, fit, is_kept, is_gated, fit.roles[-1] in relative_roles
    )
    baseline_cost = float(baseline.costs.sum())
    costs, serving_costs = np.zeros((2, len(serving_tiers)))
    if not baseline_cost:
        return None, serving_costs
    lower_costs = (
        _price_lower_calls(calls, is_serving, fit.profile.calls[role], role in relative_roles)
        for role, calls, is_serving in lower_calls
    )
    # These calls have no mean in the fit, so an unpriced one counts as a call to the top tier.
    is_unpriced = np.isnan(traffic.other_costs) | (prices.is_in_dollars != is_in_dollars)
    unpriced_count = int(is_unpriced.sum())
    uncertain_cost = unpriced_count * float(baseline.costs.mean(where=baseline.costs > 0))
    other_cost = uncertain_cost + float(traffic.other_costs.sum(where=~is_unpriced, dtype=float))
    for role_costs in chain([top], lower_costs):
        costs += role_costs.costs
        serving_costs += role_costs.costs * role_costs.is_serving
        unpriced_count += role_costs.unpriced_count
        uncertain_cost += role_costs.uncertain_cost
    sampling_cost = other_cost + float((costs - serving_costs).sum())
    costs += baseline.costs * (other_cost / baseline_cost)
    bill = Bill(
        serving_cost=float(serving_costs.sum()),
        sampling_cost=sampling_cost,
        baseline_cost=baseline_cost,
        saving=_estimate_saving(costs, baseline, uncertain_cost),
        is_in_dollars=is_in_dollars,
        unpriced_count=unpriced_count,
    )
    return bill, serving_costs


def _price_top_tier(
    traffic: Traffic, fit: MonitoredFit, is_kept: BoolArray, is_gated: BoolArray, is_relative: bool
) -> tuple[_RoleCosts, TopTierCosts]:
    """Return the costs of the calls to the top tier, and the baseline."""
    calls = traffic.tiers[-1]
    is_serving = ~is_kept & (is_gated | calls.is_awaited)
    # DuDuClaw does not log its call to a cloud tier, nor does version 0.1.0 log a failed one.
    is_unpriced = np.isnan(calls.costs) | (is_serving & ~calls.has_row)
    estimates, *margins = estimate_top_tier_costs(traffic, fit.profile, is_kept, is_unpriced)
    has_baseline = is_gated | is_serving
    scale = 1.0
    if is_relative and (total := estimates.sum(where=has_baseline)):
        scale = float(fit.profile.calls[fit.roles[-1]].mean_cost * has_baseline.sum() / total)
    costs = np.where(is_unpriced, estimates, calls.costs) * scale
    uncertain_cost = 0 if _lacks_counts(calls) else costs.sum(where=is_unpriced & ~is_serving)
    return (
        _RoleCosts(costs, is_serving, int(is_unpriced.sum()), float(uncertain_cost)),
        TopTierCosts(estimates * has_baseline * scale, *(margin * scale for margin in margins)),
    )


def _iter_lower_calls(
    traffic: Traffic, fit: MonitoredFit, serving_tiers: IntArray, is_gated: BoolArray
) -> Iterator[tuple[str, StageCalls, BoolArray]]:
    """Yield each role below the top tier, its calls, and which of them serve their request."""
    for tier, (role, calls) in enumerate(zip(fit.roles[:-1], traffic.tiers, strict=False)):
        is_reached = (serving_tiers >= tier) & ~calls.get_mask(IS_SKIPPED)
        is_serving = np.where(is_gated, is_reached, calls.is_awaited)
        yield role, calls, is_serving
        if tier == 0 and traffic.verifier:
            is_used = fit.routers[0].verifier is not None
            is_used_call = np.where(is_gated, is_serving, traffic.verifier.is_awaited)
            yield VERIFIER_ROLE, traffic.verifier, is_used_call & is_used


def _lacks_counts(calls: StageCalls) -> bool:
    """Return whether there are calls, and none of those that were billed has token counts."""
    return bool(np.isnan(calls.costs).any() and not calls.is_counted.any())


def _price_lower_calls(
    calls: StageCalls, is_serving: BoolArray, fitted: CallProfile, is_relative: bool
) -> _RoleCosts:
    """Return the costs of `calls`, in which an unpriced one has the mean cost of the others."""
    costs = calls.costs.astype(np.float64)
    is_unpriced, has_counts = np.isnan(costs), calls.is_counted.any()
    mean_cost = float(costs.mean(where=calls.is_counted)) if has_counts else fitted.mean_cost
    costs[is_unpriced] = mean_cost
    if is_relative and mean_cost:
        costs *= fitted.mean_cost / mean_cost
    uncertain_cost = float(costs.sum(where=is_unpriced)) if has_counts else 0.0
    return _RoleCosts(costs, is_serving, int(is_unpriced.sum()), uncertain_cost)


def _estimate_saving(costs: FloatArray, baseline: TopTierCosts, uncertain_cost: float) -> Estimate:
    """Return the saving on traffic like these requests.

    The sampling error of the requests and the error of the baseline are independent. The calls
    of `uncertain_cost` may have cost nothing, or twice that.
    """
    relative = compute_ratio_interval(costs, baseline.costs, extremes=(0, 1))
    ratio, low, high = relative.value, relative.low, relative.high
    baseline_cost = float(baseline.costs.sum())
    if ratio:
        low_share = max(1 + baseline.low_margin / baseline_cost, _MIN_BASELINE_SHARE)
        high_share = 1 + baseline.high_margin / baseline_cost
        low = low and ratio / exp(hypot(log(ratio / low), log(high_share)))
        high = ratio * exp(hypot(log(high / ratio), log(low_share)))
    margin = uncertain_cost / baseline_cost
    widened = Estimate(ratio, max(0.0, low - margin), high + margin, relative.count)
    return widened.transform_linearly(1, -1)
