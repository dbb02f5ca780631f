"""The cells of a table, as the CSV reader and the workbook reader return them."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Self

MAX_COLUMNS = 1000

type NumberedRow = tuple[int, list[Any]]  # the line number, and the cells


@dataclass(frozen=True, slots=True)
class FormattedCell:
    """A number or a date whose displayed text differs from its stored value."""

    text: str
    value: int | float | str  # a date is in ISO 8601

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True, slots=True)
class InvalidCell:
    """A formula's error, or a formula without a stored value."""

    address: str
    error_code: str | None  # such as "#REF!"; None if no value is stored

    def __str__(self) -> str:
        return self.error_code or self.address


class WorksheetRowNumber(int):
    """A row number that names its sheet when formatted, for rows that come from several sheets."""

    sheet: str

    @classmethod
    def create(cls, row_number: int, sheet: str) -> Self:
        instance = cls(row_number)
        instance.sheet = sheet
        return instance

    def __str__(self) -> str:
        return f"{int(self)} of sheet {self.sheet!r}"


@dataclass(frozen=True)
class Table:
    """The rows of a CSV file or a worksheet, including titles, notes and blank rows."""

    rows: Iterator[NumberedRow]
    is_worksheet: bool = False
    # The column indices that a row's only cell spans, by row number.
    merged_columns: Mapping[int, range] = frozendict()
    aggregate_row_numbers: Collection[int] = ()  # rows with a formula over the rows above them


def is_blank(cell: object) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def select_filled_cells(cells: list[Any]) -> list[Any]:
    return [cell for cell in cells if (cell.strip() if type(cell) is str else cell is not None)]
