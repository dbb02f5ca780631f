"""Subsample a log, so that its pairs represent its traffic.

A DuDuClaw log has the larger model's answer for every escalated request, but for only some kept
ones. Fitting on all of its pairs would over-represent escalated requests. Cascade's gate
samples on arrival, but skips requests while it is at its shadow cap, that is, in busy periods.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from cascade.data.splits import compute_stable_hash
from cascade.errors import InputError

# The `escalated` value of each gated tier that a request reached; None where no gate decided.
type EscalationPath = tuple[bool | None, ...]

# A path without any pair is tolerated up to either limit, so that a few requests whose shadow
# call failed do not make a log unusable.
_MAX_UNPAIRED_SHARE = 0.01
_MAX_UNPAIRED_COUNT = 2
_SAMPLED_REQUESTS_PER_PERIOD = 20
_MAX_UNREPRESENTED_SHARE = 0.05  # of the drawn requests


class BiasedSampleError(InputError):
    """No request of some escalation path is paired, so no subsample represents the traffic."""


class PairingRates:
    """Counts the requests and the paired requests of each escalation path."""

    def __init__(self) -> None:
        self._request_counts: Counter[EscalationPath] = Counter()
        self._paired_counts: Counter[EscalationPath] = Counter()

    def add_request(self, path: EscalationPath, is_paired: bool) -> None:
        """Count one request, unless no gate decided it."""
        if path[0] is not None:
            self._request_counts[path] += 1
            self._paired_counts[path] += is_paired

    def require_pairs_on_every_path(self, source: str) -> None:
        """Raise `BiasedSampleError` if the log `source` has pairs, but none on a common path."""
        request_total = self._request_counts.total()
        paired_total = self._paired_counts.total()
        if not paired_total:
            return
        tolerated_count = max(_MAX_UNPAIRED_SHARE * request_total, _MAX_UNPAIRED_COUNT)
        for path, request_count in self._request_counts.items():
            if not self._paired_counts[path] and request_count > tolerated_count:
                decision = "escalated" if all(path) else "kept"
                raise BiasedSampleError(
                    f"{source}: none of the {request_count:,} {decision} requests has an answer "
                    f"from the next tier ({paired_total:,} of all {request_total:,} requests are "
                    "paired), so a fit would be biased. Log with ucci_shadow_strong = true, or "
                    "replay the prompts with `cascade collect`."
                )

    def compute_retention_probabilities(self) -> dict[EscalationPath, float]:
        """Return the share of each path's pairs to retain, so that all paths have one rate."""
        rates = {
            path: paired_count / self._request_counts[path]
            for path, paired_count in self._paired_counts.items()
            if paired_count
        }
        return {path: min(rates.values()) / rate for path, rate in rates.items()}


@dataclass
class _Period:
    sampled_ids: list[str] = field(default_factory=list)
    drawn_count: int = 0

    @property
    def weight(self) -> float:
        """The number of drawn requests for which each sampled one stands."""
        return self.drawn_count / len(self.sampled_ids)


def select_surplus_requests(draws: Iterable[tuple[str, bool]]) -> set[str]:
    """Return the sampled requests to leave out, so that quiet and busy periods have one rate.

    `draws` holds, in log order, the id of each request that the gate drew, and whether it was
    sampled rather than skipped.
    """
    periods = [_Period()]
    for request_id, is_sampled in draws:
        if is_sampled:
            if len(periods[-1].sampled_ids) == _SAMPLED_REQUESTS_PER_PERIOD:
                periods.append(_Period())
            periods[-1].sampled_ids.append(request_id)
        periods[-1].drawn_count += 1
    if not periods[0].sampled_ids:
        return set()
    # Find the lowest weight at which few drawn requests lack a sampled one to stand for them.
    periods.sort(key=lambda period: period.weight, reverse=True)
    tolerated_count = _MAX_UNREPRESENTED_SHARE * sum(period.drawn_count for period in periods)
    drawn_count = sampled_count = 0
    max_weight = 1.0
    for period in periods:
        drawn_count += period.drawn_count
        sampled_count += len(period.sampled_ids)
        max_weight = max(max_weight, (drawn_count - tolerated_count) / sampled_count)
    return {
        request_id
        for period in periods
        for request_id in period.sampled_ids
        if not should_retain_request(request_id, period.weight / max_weight)
    }


def should_retain_request(request_id: str, probability: float) -> bool:
    """Return True with `probability`, decided by a hash so that every run gives the same result."""
    return probability >= 1 or compute_stable_hash(request_id) / 2**64 < probability
