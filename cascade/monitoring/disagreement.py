"""The alarm that needs no label: do more kept answers differ from the top tier's than in the fit?

The fit's rate is itself an estimate, and enough live requests would detect any error in it. The
live rate is therefore tested against an upper confidence bound on the fit's. The bound and the
sequential test share `ALPHA`.
"""

from dataclasses import dataclass

from cascade.monitoring.sample import LiveSample
from cascade.router.profile import DisagreementProfile
from cascade.stats.binomial import OutcomeCounts
from cascade.stats.sequential_test import is_mean_above_limit
from cascade.stats.significance import ALPHA
from cascade.utils.array_types import BoolArray

_BOUND_ALPHA = ALPHA / 2


@dataclass(frozen=True, kw_only=True)
class Disagreement:
    """The share of kept answers that differ from the top tier's, live and in the fit.

    Attributes
    ----------
    kept_count, differing_count : int
        Of the sampled live requests.
    fitted_rate : float
        The share in the fit, per request.
    fitted_upper_bound : float
        The share against which the live requests are tested.
    has_risen : bool
        Whether the test has rejected that bound. An answer that its labels show to be as good as
        the top tier's does not count as differing there.
    """

    kept_count: int
    differing_count: int
    fitted_rate: float
    fitted_upper_bound: float
    has_risen: bool

    def format_message(self) -> str:
        return (
            f"Of {self.kept_count:,} sampled kept answers, "
            f"{self.differing_count / self.kept_count:.1%} differ from the large model's "
            f"(fit: {self.fitted_rate:.1%}, at most {self.fitted_upper_bound:.1%})."
        )


def measure_disagreement(
    fitted: DisagreementProfile | None, sample: LiveSample
) -> Disagreement | None:
    """Compare `sample` with the fit. Return None if either has no kept answer."""
    if not (fitted and sample.is_comparable.any()):
        return None
    upper_bound = max(compute_rate_bound(*counts) for counts in fitted.samples)
    return Disagreement(
        kept_count=int(sample.is_comparable.sum()),
        differing_count=int(sample.is_differing.sum()),
        fitted_rate=fitted.rate,
        fitted_upper_bound=upper_bound,
        has_risen=is_rate_above_bound(sample.may_lose_accuracy[sample.is_comparable], upper_bound),
    )


def compute_rate_bound(positive_count: int, trial_count: int) -> float:
    """Return the Clopper-Pearson upper bound on a rate. It is 1 if there is no trial."""
    counts = OutcomeCounts(positive_count, trial_count - positive_count)
    return counts.compute_upper_bound(_BOUND_ALPHA)


def is_rate_above_bound(outcomes: BoolArray, upper_bound: float) -> bool:
    """Return whether the rate of `outcomes`, in order of arrival, has exceeded `upper_bound`."""
    # Scaling to the test's full range, [-1, 1], lets it use its largest valid bets.
    return is_mean_above_limit(2.0 * outcomes - 1, 2 * upper_bound - 1, alpha=ALPHA - _BOUND_ALPHA)
