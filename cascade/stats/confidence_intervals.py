"""Two-sided confidence intervals at level `CONFIDENCE`, obtained by inverting score tests."""

from dataclasses import dataclass
from math import exp, sqrt
from typing import Any

from numpy.typing import NDArray

from cascade.stats.significance import Z_TWO_SIDED

_BISECTION_STEPS = 40


@dataclass(frozen=True)
class Estimate:
    """A point estimate with its confidence interval. The field names are keys in router files.

    Attributes
    ----------
    value : float
        The point estimate.
    low, high : float
        The bounds of the confidence interval.
    count : int
        The sample size.
    """

    value: float
    low: float
    high: float
    count: int

    def transform_linearly(self, offset: float, factor: float) -> Estimate:
        """Return the estimate of `offset + factor * value`. `factor` may be negative."""
        low, high = sorted((offset + factor * self.low, offset + factor * self.high))
        return Estimate(offset + factor * self.value, low, high, self.count)

    def format_percent(self) -> str:
        """Format a proportion, as in "12.0% (9.5% to 15.1%)"."""
        return f"{self.value:.1%} ({self.low:.1%} to {self.high:.1%})"

    def format_points(self) -> str:
        """Format a difference of proportions, as in "1.2 points (0.4 to 2.1)"."""
        return f"{100 * self.value:.1f} points ({100 * self.low:.1f} to {100 * self.high:.1f})"


def compute_wilson_interval(outcomes: NDArray[Any]) -> Estimate | None:
    """Return the mean of binary `outcomes` with its Wilson interval, or None if there are none.

    Unlike a bootstrap interval, it does not collapse to a point when all outcomes are equal.
    """
    row_count = len(outcomes)
    if not row_count:
        return None
    success_count = float(outcomes.sum())
    z_squared = Z_TWO_SIDED**2
    center = success_count + z_squared / 2
    half_width = Z_TWO_SIDED * sqrt(
        success_count * (row_count - success_count) / row_count + z_squared / 4
    )
    low = (center - half_width) / (row_count + z_squared)
    high = (center + half_width) / (row_count + z_squared)
    return Estimate(success_count / row_count, max(low, 0.0), min(high, 1.0), row_count)


def compute_bounded_mean_interval(
    values: NDArray[Any], minimum: float, maximum: float
) -> Estimate | None:
    """Return the mean of `values` in [`minimum`, `maximum`], or None if there are none.

    The interval is Wilson's, rescaled to that range. It assumes the largest possible variance,
    which is the true one when every value equals `minimum` or `maximum`.
    """
    estimate = compute_wilson_interval((values - minimum) / (maximum - minimum))
    return estimate and estimate.transform_linearly(minimum, maximum - minimum)


def compute_ratio_interval(
    values: NDArray[Any], weights: NDArray[Any], extremes: tuple[float, ...] = ()
) -> Estimate:
    """Return `values.sum() / weights.sum()` for at least one row of non-negative values.

    The interval is the delta method's on a log scale, which suits skewed values such as costs. As
    in Agresti and Coull's interval, the variance includes two pseudo-observations at each of the
    ratios `extremes`, so that the interval does not collapse when one outcome is not observed.
    """
    total, total_weight = float(values.sum()), float(weights.sum())
    ratio = total / total_weight
    squared_sum = float(((values - ratio * weights) ** 2).sum())
    squared_sum += 2 * float((weights**2).mean()) * sum((end - ratio) ** 2 for end in extremes)
    margin = Z_TWO_SIDED * sqrt(squared_sum) / total_weight
    if margin >= ratio:  # the log scale would give no useful upper bound
        return Estimate(ratio, 0.0, ratio + 2 * margin, len(values))
    return Estimate(ratio, ratio / exp(margin / ratio), ratio * exp(margin / ratio), len(values))


def compute_tango_interval(losses: NDArray[Any]) -> Estimate | None:
    """Return the mean of `losses` (+1, 0 or -1) with Tango's interval; None if there are none."""
    row_count = len(losses)
    if not row_count:
        return None
    loss_count, gain_count = int((losses > 0).sum()), int((losses < 0).sum())
    low = -compute_tango_upper_bound(gain_count, loss_count, row_count)
    high = compute_tango_upper_bound(loss_count, gain_count, row_count)
    return Estimate((loss_count - gain_count) / row_count, low, high, row_count)


def compute_tango_upper_bound(
    loss_count: float, gain_count: float, row_count: int, z_score: float = Z_TWO_SIDED
) -> float:
    """Return the largest mean loss whose Tango score statistic is within `z_score` of zero.

    Of `row_count` rows, `loss_count` have loss +1, `gain_count` have loss -1 and the rest have 0.
    """
    low, high = (loss_count - gain_count) / row_count, 1.0
    for _ in range(_BISECTION_STEPS):
        mean = (low + high) / 2
        # Given `mean`, the maximum-likelihood probability of a gain is the root of a quadratic.
        linear_term = (2 * row_count - loss_count + gain_count) * mean - loss_count - gain_count
        discriminant = linear_term**2 + 8 * row_count * gain_count * mean * (1 - mean)
        twice_gain_probability = (sqrt(max(0.0, discriminant)) - linear_term) / (2 * row_count)
        variance = twice_gain_probability + mean * (1 - mean)
        if (row_count * mean - loss_count + gain_count) ** 2 > z_score**2 * row_count * variance:
            high = mean
        else:
            low = mean
    return high
