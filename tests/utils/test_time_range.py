from datetime import UTC, date, datetime
from math import inf

import pytest

from cascade.errors import UsageError
from cascade.utils.time_range import TimeRange

DAY = 86_400


@pytest.mark.parametrize(
    ("since", "until", "expected"),
    [
        (None, "", (-inf, inf)),
        ("1970-01-02", "1970-01-02", (DAY, 2 * DAY)),
        (date(1970, 1, 2), date(1970, 1, 3), (DAY, 3 * DAY)),
        ("1970-01-02T01:00+01:00", "1970-01-03T00:00", (DAY, 2 * DAY)),
        (None, datetime(1970, 1, 2, tzinfo=UTC), (-inf, DAY)),
    ],
)
def test_from_options_parses_dates_and_times(since, until, expected):
    assert TimeRange.from_options(since, until) == expected


@pytest.mark.parametrize(
    ("since", "until", "message"),
    [(None, "May", "until must be an ISO"), ("2027-02-01", "2027-01-31", "earlier than until")],
)
def test_from_options_rejects_invalid_range(since, until, message):
    with pytest.raises(UsageError, match=message):
        TimeRange.from_options(since, until)
