"""Anytime-valid tests of a mean loss: they may be repeated as the sequence of losses grows.

Each test computes an e-process, a mixture of products of (1 + lambda * deviation from the limit).
Under the null hypothesis it is a non-negative supermartingale, so by Ville's inequality the
probability that it ever reaches 1 / ALPHA is at most ALPHA. It is monotone in each loss, so a
caller may replace an unknown loss by the value that is least favourable to rejection.
"""

from math import log
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascade.stats.significance import ALPHA

# The mixture's values of lambda, as fractions of the largest that keeps each factor non-negative.
_LAMBDA_FRACTIONS = np.geomspace(0.01, 0.9, 16)
_RESTART_INTERVAL_ROWS = 100


def is_mean_below_limit(losses: NDArray[Any], limit: float) -> bool:
    """Return whether `losses`, each in [-1, 1], reject the hypothesis "mean >= `limit`"."""
    values, counts = np.unique(losses, return_counts=True)
    log_products = np.log1p(np.outer(_LAMBDA_FRACTIONS / (1 - limit), limit - values)) @ counts
    return _is_significant(np.logaddexp.reduce(log_products), ALPHA)


def is_mean_above_limit(losses: NDArray[Any], limit: float, *, alpha: float = ALPHA) -> bool:
    """Return whether `losses` show that their mean is above `limit`, or has risen above it.

    The mixture includes a product that starts at every `_RESTART_INTERVAL_ROWS`-th row, so that
    a long history of low losses cannot mask a recent increase. `alpha` is the significance level.
    """
    if not len(losses):
        return False
    start_indices = np.arange(0, len(losses), _RESTART_INTERVAL_ROWS)
    start_numbers = np.arange(1, len(start_indices) + 1)
    # The weights 1 / (k * (k + 1)) sum to 1 over an infinite sequence.
    log_start_weights = -np.log(start_numbers * (start_numbers + 1.0))
    latest_start_by_row = np.arange(len(losses)) // _RESTART_INTERVAL_ROWS
    log_sums = np.full(len(losses), -np.inf)
    for lambda_ in _LAMBDA_FRACTIONS / (1 + limit):
        log_products = np.append(0, np.cumsum(np.log1p(lambda_ * (losses - limit))))
        # A product that starts at row s is the product from row 0 divided by its value at s.
        log_scales = np.logaddexp.accumulate(log_start_weights - log_products[start_indices])
        log_sums = np.logaddexp(log_sums, log_products[1:] + log_scales[latest_start_by_row])
    return _is_significant(log_sums.max(), alpha)


def _is_significant(log_sum: float, alpha: float) -> bool:
    """Return whether the e-value reaches 1 / alpha, given the log of its sum over all lambdas."""
    return bool(log_sum - log(len(_LAMBDA_FRACTIONS)) >= -log(alpha))
