"""The binomial distribution function, and exact inference on a success rate.

This module is pure Python, because dollar routing uses it and must not import numpy.
"""

from functools import lru_cache
from math import exp, lgamma, log, log1p
from typing import NamedTuple

from cascade.stats.significance import ALPHA

MIN_FAILURES = 3  # otherwise a single failure would be significant when `min_rate` is near 1
_BISECTION_STEPS = 24
_RELATIVE_TOLERANCE = 1e-10


class OutcomeCounts(NamedTuple):
    """The outcomes of independent trials with the same success rate.

    Attributes
    ----------
    successes, failures : int
        The number of trials with each outcome. These names are keys in JSON output.
    """

    successes: int = 0
    failures: int = 0

    @property
    def trial_count(self) -> int:
        """The number of successes and failures."""
        return self.successes + self.failures

    @property
    def rate(self) -> float | None:
        """The observed success rate, or None if there are no trials."""
        return self.successes / self.trial_count if self.trial_count else None

    def is_significantly_below(self, min_rate: float) -> bool:
        """Return whether an exact test rejects "success rate >= `min_rate`" at level `ALPHA`.

        The result is False with fewer than `MIN_FAILURES` failures.
        """
        return (
            self.failures >= MIN_FAILURES
            and compute_binomial_cdf(self.successes, self.trial_count, min_rate) <= ALPHA
        )

    def compute_confidence(self, min_rate: float) -> float:
        """Return 1 minus the p-value of "success rate <= `min_rate`"; 0 without a success."""
        return compute_binomial_cdf(self.successes - 1, self.trial_count, min_rate)

    def compute_upper_bound(self, alpha: float = ALPHA) -> float:
        """Return the one-sided Clopper-Pearson upper bound on the rate at significance `alpha`."""
        low, high = 0.0, 1.0
        for _ in range(_BISECTION_STEPS):
            midpoint = (low + high) / 2
            if compute_binomial_cdf(self.successes, self.trial_count, midpoint) <= alpha:
                high = midpoint
            else:
                low = midpoint
        return high

    def compute_interval(self) -> tuple[float, float]:
        """Return the lower and upper Clopper-Pearson bounds, each one-sided at level `ALPHA`."""
        max_failure_rate = OutcomeCounts(self.failures, self.successes).compute_upper_bound()
        return 1 - max_failure_rate, self.compute_upper_bound()

    def __str__(self) -> str:
        return f"{self.successes:,} of {self.trial_count:,} succeeded"


@lru_cache(maxsize=4096)
def compute_binomial_cdf(count: int, trial_count: int, probability: float) -> float:
    """Return P(X <= `count`) for X ~ Binomial(`trial_count`, `probability`)."""
    if count < 0:
        return 0.0
    if count >= trial_count or probability <= 0:
        return 1.0
    if count > trial_count * probability:
        return 1 - _sum_lower_tail(trial_count - count - 1, trial_count, 1 - probability)
    return _sum_lower_tail(count, trial_count, probability)


def _sum_lower_tail(count: int, trial_count: int, probability: float) -> float:
    """Return P(X <= `count`) for a `count` that does not exceed the mean.

    The terms then decrease from `count` towards 0, so the sum stops once they are negligible.
    """
    if probability >= 1:
        return 0.0
    log_coefficient = lgamma(trial_count + 1) - lgamma(count + 1) - lgamma(trial_count - count + 1)
    total = term = exp(
        log_coefficient + count * log(probability) + (trial_count - count) * log1p(-probability)
    )
    failure_odds = (1 - probability) / probability
    while term > total * _RELATIVE_TOLERANCE:
        term *= count / (trial_count - count + 1) * failure_odds
        total += term
        count -= 1
    return total
