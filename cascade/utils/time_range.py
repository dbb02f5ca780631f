"""A range of times, from the options `since` and `until`."""

from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from math import inf
from typing import NamedTuple, Self

from cascade.errors import UsageError

type TimeLike = str | date  # a datetime is a date too


def parse_time(value: TimeLike, option: str) -> datetime:
    """Return the ISO 8601 date or time `value`. Without an offset, it is in UTC."""
    try:
        time = datetime.fromisoformat(value.isoformat() if isinstance(value, date) else value)
    except TypeError, ValueError:
        raise UsageError(
            f"{option} must be an ISO 8601 date or time, such as 2027-01-31 or 2027-01-31T14:00Z; "
            f"got {value!r}."
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=UTC)


class TimeRange(NamedTuple):
    """The Unix times from `start_time` up to, but not including, `end_time`."""

    start_time: float = -inf
    end_time: float = inf

    @classmethod
    def from_options(cls, since: TimeLike | None, until: TimeLike | None) -> Self:
        """Parse both options. If `until` is a date without a time, the range includes that day."""
        start_time = parse_time(since, "since").timestamp() if since else -inf
        end_time = parse_time(until, "until").timestamp() if until else inf
        with suppress(ValueError):
            date.fromisoformat(str(until))
            end_time += timedelta(days=1).total_seconds()
        if start_time >= end_time:
            raise UsageError(f"since must be earlier than until; got {since} and {until}.")
        return cls(start_time, end_time)
