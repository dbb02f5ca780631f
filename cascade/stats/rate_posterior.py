"""The posterior distribution of an event rate that varies smoothly over ordered bins."""

from typing import NamedTuple

import numpy as np

from cascade.stats.logistic_regression import compute_sigmoid
from cascade.utils.array_types import FloatArray, IntArray

# Prior standard deviations of the log odds: of their mean, of their increase from the first bin to
# the last, and of a bin's deviation from that line.
_LEVEL_DEVIATION = 2.0
_SLOPE_DEVIATION = 3.0
_LOCAL_DEVIATION = 1.2
_CORRELATION_LENGTH = 0.3  # of the local deviations, as a proportion of the bins
_MAX_NEWTON_STEPS = 100
_NEWTON_TOLERANCE = 1e-4


class RatePrior(NamedTuple):
    """The prior mean of the log odds, and of their increase from the first bin to the last."""

    level: float
    slope: float


def sample_rates(
    event_counts: IntArray,
    trial_counts: IntArray,
    prior: RatePrior,
    *,
    draw_count: int,
    random: np.random.Generator,
) -> FloatArray:
    """Return posterior draws of each bin's event rate, of shape (draw, bin).

    The log odds have a Gaussian process prior, so a bin with few trials takes its rate from its
    neighbours and from the overall trend. The draws come from the Laplace approximation and are
    resampled by their importance weights, because the posterior is skewed where events are rare.
    """
    positions = np.linspace(-0.5, 0.5, len(trial_counts))
    prior_mean = prior.level + prior.slope * positions
    distances = np.abs(positions[:, None] - positions)
    prior_precision = np.linalg.inv(
        _LEVEL_DEVIATION**2
        + _SLOPE_DEVIATION**2 * np.outer(positions, positions)
        + _LOCAL_DEVIATION**2 * np.exp(-distances / _CORRELATION_LENGTH)
    )

    mode = prior_mean
    for _ in range(_MAX_NEWTON_STEPS):
        rates = compute_sigmoid(mode)
        precision = prior_precision + np.diag(trial_counts * rates * (1 - rates))
        gradient = event_counts - trial_counts * rates - prior_precision @ (mode - prior_mean)
        step = np.linalg.solve(precision, gradient)
        step_size = np.abs(step).max()
        mode = mode + step / max(step_size, 1)  # a longer step can overshoot and diverge
        if step_size < _NEWTON_TOLERANCE:
            break

    noise = random.standard_normal((draw_count, len(mode)))
    logits = mode + noise @ np.linalg.inv(np.linalg.cholesky(precision))
    rates, offsets = compute_sigmoid(logits), logits - prior_mean
    log_weights = (
        logits @ event_counts
        + np.log1p(-rates) @ trial_counts
        - (offsets @ prior_precision * offsets).sum(axis=1) / 2
        + (noise**2).sum(axis=1) / 2
    )
    cumulative_weights = np.exp(log_weights - log_weights.max()).cumsum()
    quantiles = (np.arange(draw_count) + 0.5) / draw_count
    return rates[np.searchsorted(cumulative_weights, quantiles * cumulative_weights[-1])]
