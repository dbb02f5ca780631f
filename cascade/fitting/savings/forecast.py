"""The saving that a score is expected to certify, by a normal approximation of the test.

A forecast takes under a millisecond, so that dozens of settings can be compared. It assumes
`LABEL_COUNT` validation labels whatever the user's `label_budget`: a user may raise that after
seeing a result, and every look must test the same thresholds of the same score. Of the validation
set, only its size is read. No certificate depends on the accuracy of this module.
"""

from typing import NamedTuple

import numpy as np

from cascade.fitting.savings.outcome_rates import OutcomeRates
from cascade.stats.logistic_regression import approximate_normal_cdf
from cascade.stats.significance import Z_ONE_SIDED
from cascade.utils.array_types import BoolArray, FloatArray

LABEL_COUNT = 100
_STEP_COUNT = 100
_JACKKNIFE_GROUP_COUNT = 20
_VAL_SIZES = 300 * 1.6 ** np.arange(10)
_EPSILON = 1e-12


class ExpectedSaving(NamedTuple):
    """A forecast. The saving is negative if the cascade costs more than the top tier alone.

    Attributes
    ----------
    value : float
    replicates : array of shape (group,)
        The value without each group of prompts.
    keep_probabilities : array of shape (prompt,)
        The probability that the certified threshold keeps each prompt, if it is not skipped.
    """

    value: float
    replicates: FloatArray
    keep_probabilities: FloatArray

    def compute_gain_error(self, baseline: ExpectedSaving) -> float:
        """Return the jackknife standard error of `value - baseline.value`."""
        differences = self.replicates - baseline.replicates
        return float(differences.std() * (len(differences) - 1) ** 0.5)


class SavingForecast:
    """Forecasts for calibration prompts, which must be in random order.

    Parameters
    ----------
    rates : OutcomeRates
    large_costs : array of shape (prompt,)
        The cost of the top tier's call.
    loss_limit : float
        The largest acceptable mean loss.
    val_count : int
        The number of validation prompts. The forecast is for the best sample of them.
    """

    def __init__(
        self, rates: OutcomeRates, large_costs: FloatArray, loss_limit: float, val_count: int
    ) -> None:
        self.rates = rates
        self.large_costs = large_costs
        self._loss_limit = max(loss_limit, _EPSILON)
        sizes = np.append(_VAL_SIZES[val_count > _VAL_SIZES], max(val_count, 1))
        self._val_sizes = sizes[:, None, None]
        self._groups = np.arange(len(large_costs)) % _JACKKNIFE_GROUP_COUNT

    def estimate_saving(
        self, scores: FloatArray, small_costs: FloatArray, is_skipped: BoolArray
    ) -> ExpectedSaving:
        """Return the forecast if each prompt that is not skipped pays `small_costs`.

        A prompt that is skipped, or whose score is NaN, is never kept.
        """
        ranks = np.searchsorted(np.sort(scores), scores, "right")  # ties share a step
        steps = np.where(np.isnan(scores), _STEP_COUNT, (ranks - 1) * _STEP_COUNT // len(scores))
        served_steps = np.where(is_skipped, _STEP_COUNT, steps)

        def sum_kept(values: FloatArray) -> FloatArray:
            """Sum by (replicate, step). Replicate 0 has all prompts, as has the last step."""
            shape = (_JACKKNIFE_GROUP_COUNT, _STEP_COUNT + 1)
            sums = np.bincount(self._groups * shape[1] + served_steps, values, shape[0] * shape[1])
            group_sums = sums.reshape(shape).cumsum(axis=1)
            return np.asarray(group_sums.sum(axis=0) - np.pad(group_sums, ((1, 0), (0, 0))))

        counts = sum_kept(np.ones(len(scores)))[:, -1:].clip(1)
        shares = [sum_kept(rates)[:, :-1] / counts for rates in self.rates[:3]]
        pass_probabilities = self._compute_pass_probabilities(*shares)
        kept_costs = sum_kept(self.large_costs)
        baseline_costs = kept_costs[:, -1:].clip(_EPSILON)
        overheads = sum_kept(small_costs * ~is_skipped)[:, -1:]
        savings = (np.pad(kept_costs[:, :-1], ((0, 0), (1, 0))) - overheads) / baseline_costs
        values = savings[:, 0] + (pass_probabilities * np.diff(savings)).sum(axis=2)
        size_index = values[:, 0].argmax()
        return ExpectedSaving(
            float(values[size_index, 0]),
            values[size_index, 1:],
            np.append(pass_probabilities[size_index, 0], 0.0)[steps],
        )

    def _compute_pass_probabilities(
        self, differences: FloatArray, losses: FloatArray, gains: FloatArray
    ) -> FloatArray:
        """Return P(certified) by (size, replicate, step), given the kept shares of each outcome."""
        sizes, limit = self._val_sizes, self._loss_limit
        # Validation prompts have labels from other sources as often as calibration prompts do.
        pending = differences * (1 - self.rates.reviewed_share)
        unreviewed = (pending - LABEL_COUNT / sizes).clip(0)  # each counts as a loss
        reviewed = differences - unreviewed
        reviewed_share = reviewed / differences.clip(_EPSILON)
        losses, gains = losses * reviewed_share + unreviewed, gains * reviewed_share
        margins = limit - losses + gains - Z_ONE_SIDED * np.sqrt((2 * gains + limit) / sizes)
        # Once the labels are used up, one more differing answer anywhere is one more loss.
        count_variances = reviewed * (pending * sizes / LABEL_COUNT).clip(0, 1) ** 4
        variances = (losses + gains + count_variances) / sizes
        variances += (self.rates.net_loss_deviation * reviewed) ** 2
        z_scores = margins / np.sqrt(variances + _EPSILON)
        return np.minimum.accumulate(approximate_normal_cdf(z_scores), axis=2)
