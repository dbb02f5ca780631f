"""Exact one-sided tests of a mean loss, valid at any sample size.

The loss of a row is +1 (a loss), 0, or -1 (a gain). A test is defined by its rejection boundary:
with c gains, it rejects "mean loss >= limit" if there are at most `boundary[c]` losses. The
boundary is non-decreasing, so raising the loss of a row never causes a rejection, and the type I
error is largest where the mean loss equals the limit.

The boundary has the shape of Tango's score test for paired proportions. It is lowered until the
exact trinomial tail is at most `alpha` for every probability of a gain.
"""

from bisect import bisect_left, bisect_right
from functools import lru_cache
from math import pi, sin, sqrt
from statistics import NormalDist

import numpy as np

from cascade.stats.binomial import compute_binomial_cdf
from cascade.stats.significance import ALPHA
from cascade.utils.array_types import FloatArray, IntArray

# The type I error is evaluated on a grid. This proportion of the level covers its increase between
# grid points.
_GRID_MARGIN = 0.004
# Binomial terms more than this many standard deviations from the mean are below 1e-11.
_TRUNCATION_Z_SCORE = 7
_TYPICAL_Z_SCORE_INCREASE = 0.05  # by which the exact boundary is stricter than the asymptotic one
_STANDARD_NORMAL = NormalDist()


@lru_cache(maxsize=256)
def compute_max_error_count(row_count: int, limit: float, alpha: float = ALPHA) -> int:
    """Return the largest error count that rejects "error rate >= `limit`", or -1 if none does."""
    if not 0 < limit < 1:
        return row_count if limit >= 1 else -1
    first_not_rejecting = bisect_right(
        range(row_count + 1),
        alpha,
        key=lambda error_count: compute_binomial_cdf(error_count, row_count, limit),
    )
    return first_not_rejecting - 1


@lru_cache(maxsize=32)
def compute_max_loss_counts(row_count: int, limit: float, alpha: float = ALPHA) -> IntArray:
    """Return the rejection boundary of the exact test of "mean loss >= `limit`".

    Element c is the largest loss count that rejects when there are c gains, or -1 if none does.
    """
    alpha *= 1 - _GRID_MARGIN
    alpha_quantile = _STANDARD_NORMAL.inv_cdf(alpha)
    z_score = -alpha_quantile
    while True:
        boundary = _compute_rejection_boundary(row_count, limit, z_score)
        type_i_error = _compute_type_i_error(boundary, limit)
        if type_i_error <= alpha:
            return boundary
        z_score += max(0.005, 0.7 * (_STANDARD_NORMAL.inv_cdf(type_i_error) - alpha_quantile))


def approximate_max_loss_counts(row_count: int, limit: float, alpha: float) -> IntArray:
    """Return about `compute_max_loss_counts`, much faster, without a bound on the type I error."""
    z_score = _TYPICAL_Z_SCORE_INCREASE - _STANDARD_NORMAL.inv_cdf(alpha)
    return _compute_rejection_boundary(row_count, limit, z_score)


def _compute_rejection_boundary(row_count: int, limit: float, z_score: float) -> IntArray:
    """Return, for each gain count, the loss count at which the score statistic is -`z_score`.

    The curve is parametrized by the probability of a gain under the null hypothesis.
    """
    gain_probabilities = np.linspace(0, 1, 4096) ** 2 * (1 - limit) / 2
    shifts = z_score * np.sqrt(row_count / (2 * gain_probabilities + limit * (1 - limit)))
    gain_counts = gain_probabilities * (row_count + shifts * (1 + limit))
    loss_counts = (gain_probabilities + limit) * (row_count - shifts * (1 - limit))
    interpolated = np.interp(np.arange(row_count + 1), gain_counts, loss_counts)
    boundary = np.floor(interpolated).clip(-1, row_count)
    return np.minimum.accumulate(boundary[::-1])[::-1].astype(np.int64)


def _compute_type_i_error(boundary: IntArray, limit: float) -> float:
    """Return the largest probability of rejection when the mean loss equals `limit`.

    The maximum is over the probability of a gain, sin(angle)^2 * (1 - limit) / 2. As a function
    of the angle, the rejection probability is about equally smooth everywhere, including near
    both ends, so a uniform grid is evaluated and then refined around its six highest points.
    """
    path = _BoundaryPath(boundary)

    def evaluate_angle(angle: float) -> float:
        gain_probability = sin(min(max(angle, 1e-6), pi / 2 - 1e-6)) ** 2 * (1 - limit) / 2
        return path.compute_rejection_probability(gain_probability, limit)

    grid_size = int(np.clip(6 * sqrt(path.row_count), 64, 240))
    angles, spacing = np.linspace(0, pi / 2, grid_size, retstep=True)
    probabilities = np.array([evaluate_angle(angle) for angle in angles])
    peak_angles = angles[np.argsort(probabilities)[-6:], None]
    refined_angles = peak_angles + spacing * np.array([-2, -1, 1, 2]) / 4
    return max(float(probabilities.max()), *map(evaluate_angle, refined_angles.ravel()))


class _BoundaryPath:
    """A rejection boundary as a lattice path of unit steps in (gain count, loss count).

    Given c gains, the loss count is binomial on the other rows. Its distribution function at
    `boundary[c]` is a cumulative sum along the path, with one term for each loss step (one more
    loss is allowed) and each gain step (one row fewer remains). A step's term contributes to every
    later c, so it is weighted by the probability of at least the step's gain count.
    """

    def __init__(self, boundary: IntArray) -> None:
        self.row_count = len(boundary) - 1
        loss_steps = np.arange(boundary[-1] + 1)
        gain_steps = np.flatnonzero(boundary[:-1] >= 0)
        gain_counts = np.concatenate([np.searchsorted(boundary, loss_steps), gain_steps + 1])
        loss_counts = np.concatenate([loss_steps, boundary[gain_steps]])
        nonzero_counts = gain_counts + loss_counts
        order = np.argsort(nonzero_counts, kind="stable")
        order = order[nonzero_counts[order] <= self.row_count]
        self._gain_counts = gain_counts[order]
        self._loss_counts = loss_counts[order]
        self._trial_counts = self.row_count - self._gain_counts
        self._is_gain_step = order >= len(loss_steps)
        self._log_factorials = _compute_log_factorials(self.row_count)

    def compute_rejection_probability(self, gain_probability: float, mean_loss: float) -> float:
        """Return the probability that the counts of a sample are on or below the boundary."""
        loss_rate = (gain_probability + mean_loss) / (1 - gain_probability)  # given no gain
        steps = self._select_steps(loss_rate)
        terms = self._compute_pmf(self._loss_counts[steps], self._trial_counts[steps], loss_rate)
        terms[self._is_gain_step[steps]] *= loss_rate

        mean = self.row_count * gain_probability
        radius = self._compute_truncation_radius(gain_probability)
        min_gain_count = max(0, int(mean - radius))
        gain_counts = np.arange(min_gain_count, min(self.row_count, int(mean + radius)) + 1)
        gain_pmf = self._compute_pmf(gain_counts, self.row_count, gain_probability)
        upper_tails = np.append(np.cumsum(gain_pmf[::-1])[::-1], 0)
        weights = upper_tails.take(self._gain_counts[steps] - min_gain_count, mode="clip")
        return float((terms * weights).sum())

    def _select_steps(self, loss_rate: float) -> slice:
        """Return the steps whose loss count is near enough to its mean to contribute."""
        loss_counts, trial_counts = self._loss_counts, self._trial_counts

        def compute_deviation(index: int) -> float:
            return loss_counts[index] - trial_counts[index] * loss_rate

        indices = range(len(loss_counts))
        radius = self._compute_truncation_radius(loss_rate)
        return slice(
            bisect_left(indices, -radius, key=compute_deviation),
            bisect_left(indices, radius, key=compute_deviation),
        )

    def _compute_truncation_radius(self, probability: float) -> float:
        """Return the distance from the mean beyond which binomial terms are negligible."""
        return _TRUNCATION_Z_SCORE * sqrt(self.row_count * probability * (1 - probability)) + 15

    def _compute_pmf(
        self, counts: IntArray, trial_counts: IntArray | int, probability: float
    ) -> FloatArray:
        """Return the binomial probability of each element of `counts`."""
        log_factorials = self._log_factorials
        other_counts = trial_counts - counts
        log_coefficients = (
            log_factorials[trial_counts] - log_factorials[counts] - log_factorials[other_counts]
        )
        return np.exp(
            log_coefficients
            + counts * np.log(probability)
            + other_counts * np.log1p(-min(probability, 1 - 1e-16))
        )


@lru_cache(maxsize=2)
def _compute_log_factorials(maximum: int) -> FloatArray:
    """Return log(n!) for each n from 0 to `maximum`."""
    return np.concatenate([[0.0], np.cumsum(np.log(np.arange(1, maximum + 1)))])
