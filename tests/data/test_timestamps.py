import numpy as np
import pytest

from cascade.data.timestamps import format_timestamp, parse_timestamp, parse_timestamps


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (["1970-01-01T01:00:01.5+01:00", "1970-01-02T00:00:00Z"], [1.5, 86400]),
        (["1970-01-01T00:00:01", "1970-01-02", None, "soon"], [1, 86400, np.nan, np.nan]),
        ([None], [np.nan]),
    ],
)
def test_parse_timestamps_defaults_to_utc(times, expected):
    np.testing.assert_array_equal(parse_timestamps(times), expected)


@pytest.mark.parametrize("seconds", ["00", "10.5", "10.123", "59.999999"])
def test_format_timestamp_round_trips(seconds):
    time = f"2027-01-31T14:00:{seconds}Z"
    assert format_timestamp(parse_timestamp(time)) == time
