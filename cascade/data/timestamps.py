"""Convert the `time` of rows to POSIX timestamps, and back."""

import math
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated

import msgspec
import numpy as np

from cascade.utils.array_types import FloatArray

_AWARE_TIMES = list[Annotated[datetime, msgspec.Meta(tz=True)]]


def parse_timestamp(time: str | None) -> float:
    """Return the timestamp of an ISO 8601 time, by default in UTC. NaN if it is not one."""
    try:
        parsed = datetime.fromisoformat(time or "")
    except ValueError:
        return math.nan
    return (parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)).timestamp()


def parse_timestamps(times: Sequence[str | None]) -> FloatArray:
    """Return `parse_timestamp` of each time, usually without a Python call per time."""
    if not any(times):
        return np.full(len(times), np.nan)
    try:
        timestamps = map(datetime.timestamp, msgspec.convert(times, _AWARE_TIMES))
        return np.fromiter(timestamps, np.float64, len(times))
    except msgspec.ValidationError:
        return np.fromiter(map(parse_timestamp, times), np.float64, len(times))


def format_timestamp(timestamp: float) -> str:
    """Return the shortest ISO 8601 time, in UTC, that parses to `timestamp`."""
    time = datetime.fromtimestamp(timestamp, UTC).replace(tzinfo=None)
    return f"{time.isoformat().rstrip('0') if time.microsecond else time.isoformat()}Z"
