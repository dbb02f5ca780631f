"""Read the rows of a CSV file or a workbook by column name."""

import logging
from collections.abc import Collection, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from cascade.errors import InputError
from cascade.io.column_names import normalize_column_name
from cascade.io.file_formats import WORKBOOK_SUFFIXES
from cascade.io.files import PathLike
from cascade.io.line_reader import get_format_suffix
from cascade.io.tables.body import select_data_rows
from cascade.io.tables.csv_reader import read_csv_table
from cascade.io.tables.header import HEADER_SEARCH_ROWS, HeaderFinder
from cascade.io.tables.model import FormattedCell, InvalidCell, Table, is_blank
from cascade.utils.messages import truncate_repr
lazy from cascade.io.tables.excel_reader import read_excel_tables

logger = logging.getLogger(__name__)


def read_table_rows(
    path: PathLike,
    known_columns: Collection[str],
    *,
    key_columns: Collection[str] = (),
    text_columns: Collection[str] = (),
    sheet: str | None = None,
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield (line number, values by column name) for each data row below the header.

    Parameters
    ----------
    path : str or path
    known_columns : collection of str
        The normalized names of the columns that the caller interprets.
    key_columns : collection of str, optional
        Known columns of which the header must name one. By default any known column will do.
    text_columns : collection of str, optional
        Known columns that take a formatted number as displayed, as unknown columns do. The other
        known columns take its stored value.
    sheet : str, optional
        The only sheet of a workbook to read.
    """
    finder = HeaderFinder(known_columns, key_columns)
    if get_format_suffix(path) in WORKBOOK_SUFFIXES:
        tables = read_excel_tables(path, finder, sheet)
    else:
        tables = [read_csv_table(path, finder)]
    for table in tables:
        yield from _TableReader(path, finder, text_columns).read_rows(table)


class _TableReader:
    def __init__(self, path: PathLike, finder: HeaderFinder, text_columns: Collection[str]) -> None:
        self._path = path
        self._finder = finder
        self._text_columns = text_columns
        self._warned_columns: set[str] = set()

    def read_rows(self, table: Table) -> Iterator[tuple[int, dict[str, Any]]]:
        first_rows = list(islice(table.rows, HEADER_SEARCH_ROWS))
        if (header := self._finder.find_header(first_rows)) is None:
            raise self._finder.create_missing_error(first_rows, self._path)
        header_line_number, header_cells = first_rows[header.row_index]
        columns = [_format_column_name(cell) for cell in header_cells]
        self._require_unique_columns(columns, header_line_number)
        # An unnamed first column is the index that pandas and R write.
        unnamed_indices = [index for index, column in enumerate(columns) if index and not column]
        rows = chain(first_rows[header.row_index + 1 :], table.rows)
        for line_number, cells in select_data_rows(rows, header_cells, table, self._path):
            values = dict(zip(columns, cells, strict=False))
            values.pop("", None)
            if unnamed_indices or len(cells) > len(columns):
                self._check_unnamed_cells(cells, len(columns), unnamed_indices, line_number, table)
                if all(map(is_blank, values.values())):
                    continue
            if table.is_worksheet:
                values = {
                    column: self._resolve_cell(values.get(column), column, line_number)
                    for column in filter(None, columns)
                }
            yield line_number, values

    def _require_unique_columns(self, columns: Sequence[str], line_number: int) -> None:
        names = [normalize_column_name(column) for column in columns if column]
        if len(set(names)) < len(names):
            duplicate = next(name for name in names if names.count(name) > 1)
            raise self._create_error(line_number, f"two columns are named {duplicate}. Rename one.")

    def _check_unnamed_cells(
        self,
        cells: list[Any],
        header_width: int,
        unnamed_indices: list[int],
        line_number: int,
        table: Table,
    ) -> None:
        for index in chain(range(header_width, len(cells)), unnamed_indices):
            if index >= len(cells) or is_blank(cell := cells[index]):
                continue
            if index >= header_width and not table.is_worksheet:
                raise self._create_error(
                    line_number,
                    f"the cell {truncate_repr(cell)} is beyond the header's last column. Put "
                    "quotes around any cell that contains the delimiter.",
                )
            message = f"column {index + 1} has no name in the header, so its values are not read."
            self._warn_once("", line_number, message)

    def _resolve_cell(self, cell: Any, column: str, line_number: int) -> Any:
        """Return the text or the number for a cell of a worksheet."""
        if not isinstance(cell, FormattedCell | InvalidCell):
            return cell
        name = normalize_column_name(column)
        is_known = name in self._finder.known_columns
        is_text = not is_known or name in self._text_columns
        if isinstance(cell, FormattedCell):
            return cell.text if is_text else cell.value
        if cell.error_code == "#N/A" and not is_text:
            return None
        if cell.error_code:
            cause = f"the error {cell.error_code}. Correct its formula, or enter its value as text."
        else:
            cause = (
                "a formula with no stored value. Open the file in Excel or LibreOffice, and save "
                "it. If the cell is meant as text, put an apostrophe before it."
            )
        message = f"cell {cell.address} ({column}) has {cause}"
        if is_known:
            raise self._create_error(line_number, message)
        self._warn_once(column, line_number, message)
        return cell.error_code

    def _warn_once(self, column: str, line_number: int, message: str) -> None:
        if column not in self._warned_columns:
            self._warned_columns.add(column)
            logger.warning("%s, line %s: %s", self._path, line_number, message)

    def _create_error(self, line_number: int, message: str) -> InputError:
        return InputError(f"{self._path}, line {line_number}: {message}")


def _format_column_name(cell: Any) -> str:
    """Return the text of a header cell on one line, or "" if the cell is blank."""
    return "" if is_blank(cell) else " ".join(str(cell).strip().splitlines())
