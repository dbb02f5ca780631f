"""Certify that the mean cost per request is within a budget."""

from math import log, sqrt

import numpy as np

from cascade.config.targets import Budget
from cascade.data.splits import CAL, VAL
from cascade.fitting.cost_model import CostModel
from cascade.fitting.dataset import FitDataset
from cascade.fitting.threshold_sweep import ThresholdSweep
from cascade.stats.exact_test import compute_max_error_count
from cascade.utils.array_types import BoolArray, FloatArray

# The largest `bet * excess` of a calibration prompt, and the value at which that of a validation
# prompt is clipped. A value of 1 would make the product 0.
_MAX_CAL_STAKE = 0.75
_MAX_VAL_STAKE = 0.95


class BudgetTest:
    """Tests "mean cost >= budget" at each step of a sweep of a cascade with one gated tier.

    If every call to a tier costs the same, this is the exact binomial test on the share escalated.
    Otherwise it is a test by betting for a bounded mean: the product of `1 - bet * excess` over
    the prompts has an expectation of at most 1 under the hypothesis, so Markov's inequality
    bounds the error. The bet comes from the calibration set. No test of a mean is valid without a
    bound, so the hypothesis is about costs that are clipped at the highest one of that set.

    Parameters
    ----------
    dataset : FitDataset
    sweep : ThresholdSweep
        The candidate thresholds, applied to the validation prompts of `dataset`.
    scores : array of shape (gated tier, prompt)
    cost_model : CostModel
        The costs of all prompts.
    mean_costs : tuple of float, optional
        The mean cost of a call to each tier, if the user has given it.

    References
    ----------
    Waudby-Smith and Ramdas (2024), "Estimating means of bounded random variables by betting".
    """

    def __init__(
        self,
        dataset: FitDataset,
        sweep: ThresholdSweep,
        scores: FloatArray,
        cost_model: CostModel,
        mean_costs: tuple[float, ...] = (),
    ) -> None:
        self._dataset, self._sweep, self._mean_costs = dataset, sweep, mean_costs
        self._cost_model = cost_model
        self._is_cal, self._is_val = dataset.split == CAL, dataset.split == VAL
        self._cal_sweep = ThresholdSweep(sweep.thresholds, scores[:, self._is_cal])
        self._all_sweep = ThresholdSweep(sweep.thresholds, scores)

    def run(self, budget: Budget, alpha: float, z_score: float) -> BoolArray:
        """Return whether each step passes at the level `alpha`, whose quantile is `z_score`."""
        sweep, call_costs = self._sweep, self._cost_model.call_costs
        if not (sweep.prompt_count and self._is_cal.any()):
            return np.zeros(len(sweep), dtype=bool)
        excesses = self._compute_excesses(budget.value)
        if np.ptp(call_costs, axis=1).any():
            is_passed = self._run_betting_test(excesses, alpha)
        else:
            small_cost, large_cost = call_costs[:, 0].tolist()
            max_share = (budget.value - small_cost) / large_cost
            max_count = compute_max_error_count(sweep.prompt_count, max_share, alpha)
            is_passed = (sweep.served_shares[-1] * sweep.prompt_count).round() <= max_count
        if np.ptp(self._dataset.request_counts):
            is_passed &= self._bound_request_excess(excesses, z_score) <= 0
        return is_passed

    def _compute_excesses(self, budget: float) -> FloatArray:
        """Return values of shape (serving tier, prompt) whose mean is the cost above `budget`."""
        if not self._mean_costs:
            return self._cost_model.compute_serving_costs() - budget
        # The means are given, so only the escalated share of the large model's cost is unknown.
        small_cost, large_cost = self._mean_costs
        max_share = (budget - small_cost) / large_cost
        return np.outer([-max_share, 1 - max_share], self._cost_model.call_costs[-1])

    def _run_betting_test(self, excesses: FloatArray, alpha: float) -> BoolArray:
        cal_excesses, val_excesses = excesses[:, self._is_cal], excesses[:, self._is_val]
        # The bet suits the step at which the calibration set just meets the budget.
        step = np.abs(self._cal_sweep.sum_by_step(cal_excesses)).argmin()
        variance = self._cal_sweep.sum_by_step(cal_excesses**2)[step] / cal_excesses.shape[1]
        scale = max(
            sqrt(max(variance, 0) * self._sweep.prompt_count / (-2 * log(alpha))),
            float(cal_excesses.max()) / _MAX_CAL_STAKE,
            float(np.finfo(np.float32).tiny),
        )
        log_factors = np.log1p(-np.minimum(val_excesses / scale, _MAX_VAL_STAKE))
        is_significant = self._sweep.sum_by_step(log_factors) >= -log(alpha)
        return is_significant & (self._sweep.sum_by_step(val_excesses) <= 0)

    def _bound_request_excess(self, excesses: FloatArray, z_score: float) -> FloatArray:
        """Return an upper bound on the total excess if a prompt counts as often as it recurs.

        It needs no label, so it uses every split. It can only stop the sequence earlier.
        """
        counts = self._dataset.request_counts
        # A frequent prompt's count is Poisson. Any other prompt is one draw with a fixed weight.
        weights = np.where(self._dataset.is_frequent, counts, counts**2)
        variances = self._all_sweep.sum_by_step(excesses**2 * weights).clip(0)
        return self._all_sweep.sum_by_step(excesses * counts) + z_score * np.sqrt(variances)
