"""Find the header row of a table, below any titles and notes."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

from cascade.errors import InputError
from cascade.io.column_names import format_names, normalize_column_name
from cascade.io.files import PathLike
from cascade.io.tables.model import NumberedRow, is_blank, select_filled_cells

HEADER_SEARCH_ROWS = 30  # the header of a table must be among this many first rows
_MAX_NAME_LENGTH = 500
_MAX_SEARCH_LENGTH = 1 << 20


def read_first_lines(lines: Iterator[str]) -> list[str]:
    """Consume and return the lines in which to search for a header."""
    first_lines, length = [], 0
    for line in islice(lines, HEADER_SEARCH_ROWS):
        first_lines.append(line)
        if (length := length + len(line)) > _MAX_SEARCH_LENGTH:
            break
    return first_lines


class MissingColumnError(InputError):
    """A table has none of the columns of which it needs one.

    Attributes
    ----------
    location : str
        The file and the line of the row that is most likely the header.
    columns : list of str
        The cells of that row.
    """

    location: str
    columns: list[str]


class Header(NamedTuple):
    row_index: int
    matches: frozenset[str]  # the known columns that the row names
    width: int  # the number of cells that are not blank


@dataclass(frozen=True)
class HeaderFinder:
    """Recognizes a header by its column names, which are given in their normalized form."""

    known_columns: Collection[str]
    key_columns: Collection[str] = ()  # if any are given, a header names at least one

    def match_columns(self, cells: Iterable[object]) -> frozenset[str]:
        """Return the known columns among `cells`."""
        names = (text for cell in cells if len(text := str(cell)) <= _MAX_NAME_LENGTH)
        return frozenset(map(normalize_column_name, names)).intersection(self.known_columns)

    def find_header(self, rows: Sequence[NumberedRow]) -> Header | None:
        """Return the first of `rows` that can be a header and is not a title.

        A title, such as "Prompt", is followed by a row with more cells and more known columns.
        """
        header = None
        for row_index, (_, cells) in enumerate(rows):
            filled_cells = select_filled_cells(cells)
            matches = self.match_columns(filled_cells)
            if matches.isdisjoint(self.key_columns or self.known_columns):
                continue
            if header is None or (
                len(matches) > len(header.matches) and len(filled_cells) > header.width
            ):
                header = Header(row_index, matches, len(filled_cells))
        return header

    def create_missing_error(self, rows: Sequence[NumberedRow], path: PathLike) -> InputError:
        """Return the error for `rows` that contain no header."""
        line_number, cells = max(rows, key=lambda row: _measure_width(row[1]), default=(1, []))
        location = f"{path}, line {line_number}"
        columns = list(map(str, select_filled_cells(cells)))
        expected = " or ".join(list(self.key_columns or self.known_columns)[:4])
        found = f"; this row has {format_names(columns)}" if columns else ""
        error = MissingColumnError(
            f"{location}: no header row names a column such as {expected}{found}. "
            "Rename the column, or add a header row."
        )
        error.location, error.columns = location, columns
        return error


def _measure_width(cells: Sequence[object]) -> int:
    """Return the number of cells up to the last one that is not blank."""
    return max((number for number, cell in enumerate(cells, 1) if not is_blank(cell)), default=0)
