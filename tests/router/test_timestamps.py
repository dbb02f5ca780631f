import pytest

from cascade.router.timestamps import MASK, mask_timestamps


@pytest.mark.parametrize(
    "timestamp",
    [
        *("2027-01-08", "2027/1/8", "08.01.2027", "1/8/2027", "01/08/27", "2027年1月8日"),
        *("January 8, 2027", "Jan 8", "8th of January 2027", "08-Jan-2027", "January 2027"),
        *("Friday, January 8th, 2027", "Fri 8 Jan 2027", "2027-01-08 (Friday)"),
        *("2027-01-08T09:05:00Z", "2027-01-08T09:05:00.123+01:00", "9:05 PM EST", "23:59:59 UTC"),
        *("Friday", "123e4567-e89b-12d3-a456-426614174000"),
    ],
)
def test_mask_timestamps_replaces_whole_value(timestamp):
    assert mask_timestamps(f"Today is {timestamp}. Be brief.") == f"Today is {MASK}. Be brief."


@pytest.mark.parametrize(
    "text",
    ["At most 50 words.", "Closed on Sunday.", "May I help?", "Version 3.15.1", "2027 miles", ""],
)
def test_mask_timestamps_keeps_other_text(text):
    assert mask_timestamps(text) == text
