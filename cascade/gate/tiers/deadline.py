"""Derive a gated tier's timeout from the latencies in its fit, or else from its recent calls."""

from collections import deque

from cascade.config.models import TierConfig
from cascade.router.model import Router

MIN_TIMEOUT_SECONDS = 10.0
HISTORY_SIZE = 100  # the maximum of this many latencies estimates their 99th percentile
_LATENCY_FACTOR = 3
_BACKOFF_FACTOR = 2


class LatencyHistory:
    """The latencies of a tier's most recent calls."""

    def __init__(self) -> None:
        self._latencies = deque[float](maxlen=HISTORY_SIZE)

    @property
    def max_seconds(self) -> float | None:
        return max(self._latencies, default=None)

    def record_latency(self, seconds: float) -> None:
        self._latencies.append(seconds)

    def record_timeout(self, timeout_seconds: float) -> None:
        """Double the derived timeout. Otherwise a slower server would never be measured again."""
        self._latencies.append(timeout_seconds * _BACKOFF_FACTOR / _LATENCY_FACTOR)


def compute_timeout_seconds(
    tier: TierConfig, router: Router | None, history: LatencyHistory
) -> float:
    """Return how long a request waits for `tier`. A `timeout_seconds` in the config is final."""
    fitted_latency = router.metadata.latency if router else None
    latency_seconds = fitted_latency.seconds if fitted_latency else history.max_seconds
    if tier.is_timeout_set or latency_seconds is None:
        return tier.timeout_seconds
    return min(max(_LATENCY_FACTOR * latency_seconds, MIN_TIMEOUT_SECONDS), tier.timeout_seconds)
