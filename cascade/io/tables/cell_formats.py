"""Render the numbers and dates of a workbook as a spreadsheet application displays them."""

import re
from datetime import datetime, timedelta
from decimal import Decimal

from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.datetime import CALENDAR_MAC_1904, from_excel
lazy import xlfmt

from cascade.io.tables.model import FormattedCell

_SIGNIFICANT_DIGITS = 15  # Excel's precision, at which 0.1 + 0.2 is 0.3
_MIN_POSITIONAL_NUMBER = 1e-9  # Excel displays a smaller number with an exponent
_MAX_FORMAT_LENGTH = 255  # Excel's limit
_PLAIN_FORMATS = ("general", "@", "")
# Each computer displays these two in its own order, so the file does not determine their text.
_SYSTEM_DATE_FORMATS = (BUILTIN_FORMATS[14], BUILTIN_FORMATS[22])
# A date format for the system's locale or for a language other than English.
_FOREIGN_LOCALE_PATTERN = re.compile(r"\[\$-(?!\w*09\]|en\b)")


class NumberFormat:
    """A format code, such as "0.00", in a workbook whose dates count from `epoch`."""

    def __init__(self, code: str, epoch: datetime) -> None:
        self._code = code
        self._epoch = epoch
        self._is_plain = code.lower() in _PLAIN_FORMATS or len(code) > _MAX_FORMAT_LENGTH
        self._is_date = (
            not self._is_plain and is_date_format(code) and not is_timedelta_format(code.lower())
        )
        self._is_localized = code in _SYSTEM_DATE_FORMATS or _FOREIGN_LOCALE_PATTERN.search(code)

    def format_number(self, stored_text: str) -> int | float | FormattedCell:
        """Return the cell for a number that the workbook stores as `stored_text`."""
        number = int(stored_text) if stored_text.lstrip("-").isdecimal() else float(stored_text)
        if self._is_plain:
            return number if isinstance(number, int) else _format_general(number)
        try:
            value = self._format_iso_date(number) if self._is_date else number
            if self._is_date and self._is_localized:
                return FormattedCell(str(value), value)
            text = xlfmt.format_value(number, self._code, date1904=self._epoch == CALENDAR_MAC_1904)
        except ValueError, ArithmeticError:  # a date out of range, which Excel displays as ####
            return number
        # An accounting format pads its text with spaces, and the format ";;;" hides it.
        return FormattedCell(text.strip(), value) if text.strip(" #") else number

    def _format_iso_date(self, number: float) -> str:
        value = from_excel(number, self._epoch)
        assert not isinstance(value, timedelta)
        return str(value.isoformat()).removesuffix("T00:00:00")


def _format_general(number: float) -> float | FormattedCell:
    text = f"{number:.{_SIGNIFICANT_DIGITS}g}"
    if _MIN_POSITIONAL_NUMBER <= abs(number) < 1:
        text = f"{Decimal(text):f}"
    return number if text == str(number).removesuffix(".0") else FormattedCell(text, number)
