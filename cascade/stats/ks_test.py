"""The two-sample Kolmogorov-Smirnov test."""

from math import exp

import numpy as np
from numpy.typing import NDArray

from cascade.utils.array_types import FloatArray


def compute_ks_p_value(first: FloatArray, second: FloatArray) -> float:
    """Return the p-value of the hypothesis that both samples have the same distribution.

    The value is the asymptotic upper bound. It is 1 if either sample is empty.
    """
    if not len(first) or not len(second):
        return 1.0
    points = np.sort(np.concatenate([first, second]))
    differences = _compute_empirical_cdf(first, points) - _compute_empirical_cdf(second, points)
    return _compute_p_value(float(np.abs(differences).max()), len(first), len(second))


def compute_quantile_ks_p_value(
    quantiles: NDArray[np.floating], count: int, second: NDArray[np.floating]
) -> float:
    """Return an upper bound on `compute_ks_p_value`, given a summary of its first sample.

    That sample has `count` values, and `quantiles` are equally spaced from its minimum to its
    maximum. Each is one of the values.
    """
    if not count or not len(second):
        return 1.0
    levels, second = np.linspace(0, 1, len(quantiles)), np.sort(second)
    # The first sample has at most a share `level` below a quantile, and at least that up to it.
    shares_below, shares_up_to = (
        np.searchsorted(second, quantiles, side) / len(second) for side in ("left", "right")
    )
    statistic = float(np.maximum(shares_below - levels, levels - shares_up_to).max(initial=0))
    return _compute_p_value(statistic, count, len(second))


def _compute_p_value(statistic: float, first_count: int, second_count: int) -> float:
    effective_count = first_count * second_count / (first_count + second_count)
    return min(1.0, 2 * exp(-2 * statistic**2 * effective_count))


def _compute_empirical_cdf(values: FloatArray, points: FloatArray) -> FloatArray:
    return np.searchsorted(np.sort(values), points, "right") / len(values)
