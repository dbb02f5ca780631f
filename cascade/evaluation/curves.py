"""Compute the reliability curve and the cost-quality frontier that the report plots."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cascade.data.splits import CAL, TEST
from cascade.fitting.candidates import compute_candidate_thresholds
from cascade.fitting.dataset import UNKNOWN
from cascade.fitting.result import FitResult
from cascade.fitting.threshold_sweep import DROPPED, ThresholdSweep
from cascade.stats.confidence_intervals import Estimate, compute_wilson_interval
from cascade.utils.array_types import FloatArray

_MIN_BIN_COUNT = 2
_MAX_BIN_COUNT = 10
_ROWS_PER_BIN = 40
# Below every score but above `DROPPED`: the tier is called and paid for, and keeps no answer.
_KEEP_NOTHING_THRESHOLD = DROPPED / 2


@dataclass(frozen=True)
class ReliabilityCurve:
    """Predicted against observed error rates, in bins of about equal size.

    Attributes
    ----------
    predicted : list of float
        The mean predicted error probability of each bin.
    observed : list of Estimate
        The error rate of each bin.
    is_held_out : bool
        True for test rows. False for calibration rows, on which the curve was fitted.
    """

    predicted: list[float]
    observed: list[Estimate]
    is_held_out: bool

    @property
    def calibration_error(self) -> float:
        """The expected calibration error: the mean absolute difference, weighted by bin size."""
        differences = np.abs(np.subtract(self.predicted, [rate.value for rate in self.observed]))
        return float(np.average(differences, weights=[rate.count for rate in self.observed]))


def compute_reliability(
    result: FitResult, tier: int = 0, *, calibrated: bool
) -> ReliabilityCurve | None:
    """Return the reliability of a gated tier's calibrated probability, or of its raw score.

    Uses the labelled test rows or, if there are none, the labelled calibration rows. Returns None
    if neither exists.
    """
    dataset = result.dataset
    is_usable = (dataset.correct[tier] != UNKNOWN) & ~np.isnan(result.scores[tier])
    is_usable &= ~dataset.get_targeted_mask()
    is_held_out = bool((is_usable & (dataset.split == TEST)).any())
    mask = is_usable & (dataset.split == (TEST if is_held_out else CAL))
    if not mask.any():
        return None
    if calibrated:
        probabilities = result.decision_rules[tier].calibration_curve(result.scores[tier, mask])
        # Rounding keeps a nearly flat section of the calibration curve in one bin.
        bin_keys = probabilities.round(3)
    else:
        probabilities = bin_keys = result.scores[tier, mask]
    errors = 1 - dataset.correct[tier, mask]
    bin_count = int(np.clip(len(errors) // _ROWS_PER_BIN, _MIN_BIN_COUNT, _MAX_BIN_COUNT))
    bin_edges = np.quantile(bin_keys, np.arange(1, bin_count) / bin_count)
    bin_indices = np.searchsorted(bin_edges, bin_keys)
    bin_masks = [bin_indices == index for index in np.unique(bin_indices)]
    error_rates = [compute_wilson_interval(errors[bin_mask]) for bin_mask in bin_masks]
    return ReliabilityCurve(
        predicted=[float(probabilities[bin_mask].mean()) for bin_mask in bin_masks],
        observed=[rate for rate in error_rates if rate is not None],
        is_held_out=is_held_out,
    )


class FrontierPoint(NamedTuple):
    cost: float
    quality: float


@dataclass(frozen=True)
class Frontier:
    """Mean cost against quality on test rows, for every candidate threshold.

    Attributes
    ----------
    is_labelled : bool
        If True, quality is accuracy. If False, it is agreement with the large model.
    costs, qualities : FloatArray
        One element per threshold, from keeping no answer to keeping all.
    small_model_point, large_model_point : FrontierPoint
        The result of always calling that model alone.
    router_cost, router_quality : Estimate
        The result of the fitted router.
    """

    is_labelled: bool
    costs: FloatArray
    qualities: FloatArray
    small_model_point: FrontierPoint
    large_model_point: FrontierPoint
    router_cost: Estimate
    router_quality: Estimate


def compute_frontier(result: FitResult) -> Frontier | None:
    """Return the frontier, or None if there are no test rows.

    The first tier that the fit did not drop is swept. Any other keeps its fitted threshold.
    """
    dataset = result.dataset
    is_labelled = result.test.labelled > 0
    is_test = dataset.split == TEST
    if is_labelled:
        prompt_indices = np.flatnonzero(
            is_test & dataset.get_labelled_mask() & ~dataset.get_targeted_mask()
        )
        tier_qualities = dataset.correct[:, prompt_indices]
    else:
        prompt_indices = np.flatnonzero(is_test)
        tier_qualities = dataset.answers_equal[:, -1, prompt_indices].astype(np.int8)
    prompt_count = len(prompt_indices)
    router_cost = result.compute_metrics(prompt_indices).cost
    router_quality = compute_wilson_interval(
        tier_qualities[result.serving_tiers[prompt_indices], np.arange(prompt_count)]
    )
    if router_cost is None or router_quality is None:
        return None

    swept_tier = 1 if result.decision_rules[0].is_dropped else 0
    scores = result.scores[:, prompt_indices]
    swept_thresholds = np.append(
        _KEEP_NOTHING_THRESHOLD, compute_candidate_thresholds(scores[swept_tier])
    )
    fitted_thresholds = [rule.score_threshold or 0.0 for rule in result.decision_rules]
    thresholds = np.tile(fitted_thresholds, (len(swept_thresholds), 1))
    thresholds[:, swept_tier] = swept_thresholds
    cost_model = result.cost_model.select_prompts(prompt_indices)
    sweep = ThresholdSweep(thresholds, scores, cost_model)
    small_cost = float(result.priced_calls.call_costs[0, prompt_indices].mean())
    return Frontier(
        is_labelled=is_labelled,
        costs=sweep.cost,
        qualities=sweep.sum_by_step(tier_qualities) / prompt_count,
        small_model_point=FrontierPoint(small_cost, float(tier_qualities[0].mean())),
        large_model_point=FrontierPoint(cost_model.baseline_cost, float(tier_qualities[-1].mean())),
        router_cost=router_cost,
        router_quality=router_quality,
    )
