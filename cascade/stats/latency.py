"""Summarize the latencies of calls."""

from typing import NamedTuple

import numpy as np

from cascade.utils.array_types import FloatArray

_PERCENTILES = (50, 95)


class LatencyPercentiles(NamedTuple):
    """Seconds until the answer is complete."""

    p50: float
    p95: float


def compute_latency_percentiles(latencies_ms: FloatArray) -> LatencyPercentiles | None:
    """Return None if no latency is known. An unknown one is NaN or 0."""
    known_values = latencies_ms[latencies_ms > 0]
    if not len(known_values):
        return None
    return LatencyPercentiles(*(np.percentile(known_values, _PERCENTILES) / 1000).tolist())
