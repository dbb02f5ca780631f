"""Test a sequence of binary outcomes for a lasting change of their rate.

If the outcomes are exchangeable, the count after a fixed cut is hypergeometric. Fisher's exact test
on a grid of cuts that does not depend on the outcomes, with a Bonferroni correction, is therefore
valid at any sample size. The other conditions can only withhold a detection.
"""

from dataclasses import dataclass
from math import exp, lgamma, sqrt
from typing import NamedTuple

import numpy as np

from cascade.utils.array_types import BoolArray, FloatArray, IntArray

_LINEAR_CUT_COUNT = 20
_TAIL_CUT_COUNT = 20
_BLOCK_COUNT = 20
_MIN_BLOCK_Z = 3.0
_POSITION_LOG_LIKELIHOOD_MARGIN = 3.0  # gives a confidence set of about 90%
_LIKELY_CUT_LOG_ODDS = 7.0  # about a thousand times as likely as another cut
_NO_CUTS = np.empty(0, dtype=np.int64)
_MIN_RELATIVE_DIFFERENCE = 0.25


@dataclass(frozen=True, kw_only=True)
class BinarySeries:
    """A binary outcome of some of the elements of a sequence.

    Attributes
    ----------
    description : str
        What the rate measures, for messages.
    positions : array of shape (element,)
        The ascending positions of the elements in the sequence.
    values : array of shape (element,)
    min_shift : float
        The smallest difference between the recent rate and the pooled rate that matters.
    min_difference : float
        The smallest difference between the recent rate and the earlier rate that matters.
    """

    description: str
    positions: IntArray
    values: BoolArray
    min_shift: float = 0.0
    min_difference: float = 0.0


class ChangePoint(NamedTuple):
    """The rate of a series changed from `earlier_rate` to `recent_rate` at `position`."""

    p_value: float  # corrected for the number of cuts
    position: int
    description: str
    earlier_rate: float
    recent_rate: float


def find_change_point(
    series: BinarySeries, cuts: IntArray, alpha: float, *, likely_cuts: IntArray = _NO_CUTS
) -> ChangePoint | None:
    """Return the change in `series`, if there is one at level `alpha`.

    `cuts` are the ascending positions at which a new period may start. `likely_cuts` are a few of
    them that are known beforehand. They need a far smaller correction, and get half of `alpha`.
    """
    count = len(series.values)
    if not len(cuts) or not 0 < series.values.sum() < count:
        return None
    cumulative_sums = np.append(0, series.values.cumsum())
    grids = (_select_grid(series.positions, cuts), likely_cuts)
    p_value = len(grids) * min(_test_cuts(series, cumulative_sums, grid) for grid in grids)
    if p_value > alpha:
        return None

    sizes = np.searchsorted(series.positions, cuts)
    is_inside = (sizes > 0) & (sizes < count)
    cuts, sizes = cuts[is_inside], sizes[is_inside]
    statistics = _compute_statistics(series, cumulative_sums, sizes)
    statistics[np.isin(cuts, likely_cuts) & (statistics > 0)] += _LIKELY_CUT_LOG_ODDS
    # The position is uncertain, and an earlier row in the new period would dilute it, whereas a
    # lost new row does no harm. So this is the last position that the data does not rule out.
    best = np.flatnonzero(statistics >= statistics.max() - _POSITION_LOG_LIKELIHOOD_MARGIN)[-1]
    earlier, recent = np.split(series.values, [sizes[best]])
    return ChangePoint(
        p_value, int(cuts[best]), series.description, float(earlier.mean()), float(recent.mean())
    )


def _test_cuts(series: BinarySeries, cumulative_sums: IntArray, cuts: IntArray) -> float:
    """Return the corrected p-value of the best of `cuts`; 1 if its change does not count."""
    count = len(series.values)
    sizes = np.searchsorted(series.positions, cuts)
    sizes = np.unique(sizes[(sizes > 0) & (sizes < count)])
    statistics = _compute_statistics(series, cumulative_sums, sizes)
    if not statistics.any():
        return 1.0
    size = int(sizes[statistics.argmax()])
    if _compute_block_z(series.values, size) < _MIN_BLOCK_Z:
        return 1.0
    return len(sizes) * compute_fisher_p_value(
        int(cumulative_sums[size]), size, int(cumulative_sums[-1]), count
    )


def _select_grid(positions: IntArray, cuts: IntArray) -> IntArray:
    """Return the cuts nearest to evenly spaced elements, and to more of them near the end."""
    count = len(positions)
    indices = np.append(
        np.linspace(0, count, _LINEAR_CUT_COUNT, endpoint=False),
        count - np.geomspace(1, max(count / 2, 1), _TAIL_CUT_COUNT),
    ).astype(np.int64)
    following = np.searchsorted(cuts, positions[indices])
    # With few cuts, such as those between collection runs, each has a neighbour on the grid.
    if len(cuts) < count / 2:
        following = np.append(following, following - 1)
    return cuts[np.unique(following.clip(0, len(cuts) - 1))]


def _compute_statistics(
    series: BinarySeries, cumulative_sums: IntArray, sizes: IntArray
) -> FloatArray:
    """Return the log-likelihood ratio of a change after each size; 0 if it would not matter."""
    count, total = len(series.values), cumulative_sums[-1]
    pooled_rate = total / count
    earlier_rates = cumulative_sums[sizes] / sizes
    recent_rates = (total - cumulative_sums[sizes]) / (count - sizes)
    min_difference = max(
        series.min_difference, _MIN_RELATIVE_DIFFERENCE * min(pooled_rate, 1 - pooled_rate)
    )
    is_material = (np.abs(recent_rates - earlier_rates) >= min_difference) & (
        np.abs(recent_rates - pooled_rate) >= series.min_shift
    )
    statistics = sizes * _compute_divergence(earlier_rates, pooled_rate)
    statistics += (count - sizes) * _compute_divergence(recent_rates, pooled_rate)
    return np.where(is_material, statistics, 0)


def _compute_divergence(rates: FloatArray, base_rate: float) -> FloatArray:
    """Return the Kullback-Leibler divergence of Bernoulli distributions."""
    rates = rates.clip(1e-12, 1 - 1e-12)
    return np.asarray(
        rates * np.log(rates / base_rate) + (1 - rates) * np.log((1 - rates) / (1 - base_rate))
    )


def compute_fisher_p_value(
    successes: int, size: int, total_successes: int, total_size: int
) -> float:
    """Return twice the hypergeometric tail of `successes` in a sample of `size`, at most 1."""
    if successes * total_size < size * total_successes:
        successes, total_successes = size - successes, total_size - total_successes
    total_failures = total_size - total_successes
    tail = 0.0
    for count in range(successes, min(size, total_successes) + 1):
        probability = exp(
            _log_choose(total_successes, count)
            + _log_choose(total_failures, size - count)
            - _log_choose(total_size, size)
        )
        if tail + probability == tail:  # the terms decrease, and no longer change the sum
            break
        tail += probability
    return min(2 * tail, 1.0)


def _log_choose(total: int, count: int) -> float:
    return lgamma(total + 1) - lgamma(count + 1) - lgamma(total - count + 1)


def _compute_block_z(values: BoolArray, size: int) -> float:
    """Return the change after `size` elements, in standard errors estimated from block means.

    Traffic that alternates, as between day and night, ends in one of its phases. That is no change
    if neighbouring blocks differ as much elsewhere.
    """
    periods = np.split(values, [size])
    block_size = max(min(len(values) // _BLOCK_COUNT, *map(len, periods)), 1)
    differences = np.concatenate(
        [
            np.diff(period[len(period) % block_size :].reshape(-1, block_size).mean(axis=1))
            for period in periods
        ]
    )
    block_variance = np.square(differences).sum() / max(2 * len(differences), 1)
    variance = block_variance * sum(block_size / len(period) for period in periods)
    change = abs(float(periods[1].mean() - periods[0].mean()))
    return change / sqrt(variance) if variance else np.inf
