import pytest

from cascade import InputError
from cascade.io.field_types import Count, Number
from cascade.io.record_reader import Record, RowBuilder


class Row(Record):
    number: Number = None
    count: Count = None


def parse_field(field, value):
    return getattr(RowBuilder(Row, "rows.csv").build_row({field: value}, 2), field)


@pytest.mark.parametrize(
    ("field", "value", "expected"),
    [
        ("number", " 0,25 ", 0.25),
        ("number", "12,5 %", 0.125),
        ("number", "N/A", None),
        ("count", "1,024", 1024),
        ("count", "1.024", 1024),
        ("count", "12.0", 12),
        ("count", "1e+05", 100_000),
    ],
)
def test_field_parser_valid_spellings(field, value, expected):
    assert parse_field(field, value) == expected


@pytest.mark.parametrize("value", ["%", "50%%", "5" + "%" * 2000], ids=len)
def test_number_parser_invalid_percentage(value):
    with pytest.raises(InputError, match=r"line 2: number is .* must be a finite number"):
        parse_field("number", value)
