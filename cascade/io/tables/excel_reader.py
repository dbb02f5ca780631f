"""Choose the sheets of a workbook that hold the table, and resolve their merged cells."""

import logging
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from cascade.errors import InputError
from cascade.io.column_names import format_names
from cascade.io.files import PathLike, translate_file_errors
from cascade.io.tables.header import HEADER_SEARCH_ROWS, HeaderFinder
from cascade.io.tables.model import NumberedRow, Table, WorksheetRowNumber, select_filled_cells
from cascade.io.tables.workbook import Sheet, SheetProperties, Workbook

logger = logging.getLogger(__name__)


def read_excel_tables(path: PathLike, finder: HeaderFinder, sheet_name: str | None) -> list[Table]:
    """Return the sheet `sheet_name`, or else the sheets whose header has the most known columns."""
    with translate_file_errors(path, "read"), Path(path).open("rb") as file:
        try:
            workbook = Workbook(file, path)
            if sheet_name is None:
                sheets = _select_sheets(workbook, finder, path)
            else:
                sheets = [_find_sheet(workbook, sheet_name, path)]
            return [
                _read_sheet(workbook, sheet, path, names_sheet=len(sheets) > 1) for sheet in sheets
            ]
        except InputError:
            raise
        except Exception as error:  # openpyxl propagates any error of zipfile and the XML parser
            raise InputError(
                f"{path}: not a readable workbook ({error}). Save it again as .xlsx, without a "
                "password, or as CSV."
            ) from error


def _find_sheet(workbook: Workbook, sheet_name: str, path: PathLike) -> Sheet:
    for sheet in workbook.sheets:
        if sheet.name.strip().lower() == sheet_name.strip().lower():
            return sheet
    raise InputError(
        f"{path}: sheet must be one of {_format_sheets(workbook.sheets)}; got {sheet_name!r}."
    )


def _select_sheets(workbook: Workbook, finder: HeaderFinder, path: PathLike) -> list[Sheet]:
    if len(workbook.sheets) == 1:
        return workbook.sheets
    first_rows = {
        sheet: list(islice(workbook.parse_rows(sheet, SheetProperties()), HEADER_SEARCH_ROWS))
        for sheet in workbook.sheets
    }
    headers = {sheet: finder.find_header(rows) for sheet, rows in first_rows.items()}
    matches = {sheet: header.matches for sheet, header in headers.items() if header}
    if not matches:  # the error then lists the columns of the longest sheet
        return [max(first_rows, key=lambda sheet: len(first_rows[sheet]))]
    # A sheet with a single known column may be a page of notes.
    ranks = {sheet: (len(matches[sheet]) > 1, not sheet.is_hidden) for sheet in matches}
    best_sheet = max(matches, key=lambda sheet: (ranks[sheet], len(matches[sheet])))
    sheets = [
        sheet
        for sheet in matches
        if (ranks[sheet], matches[sheet]) == (ranks[best_sheet], matches[best_sheet])
    ]
    # A sheet without a header may continue the table.
    skipped_sheets = [sheet for sheet, rows in first_rows.items() if rows and sheet not in sheets]
    if skipped_sheets:
        logger.warning(
            "%s: read sheet %s. Sheets that are hidden or have other columns were skipped: %s.",
            *(path, _format_sheets(sheets), _format_sheets(skipped_sheets)),
        )
    elif len(sheets) > 1:
        logger.warning("%s: read the sheets %s as one table.", path, _format_sheets(sheets))
    return sheets


def _read_sheet(workbook: Workbook, sheet: Sheet, path: PathLike, *, names_sheet: bool) -> Table:
    properties = SheetProperties()
    rows = list(workbook.parse_rows(sheet, properties))
    if hidden_rows := properties.hidden_row_numbers:
        logger.warning(
            "%s, sheet %r: hidden and filtered rows are read too (%d, from row %d on). "
            "Delete a row to leave it out.",
            *(path, sheet.name, len(hidden_rows), hidden_rows[0]),
        )
    merged_columns = _find_merged_rows(rows, properties.merged_ranges)
    _fill_merged_cells(rows, properties.merged_ranges, workbook)
    return Table(
        _mark_blank_rows(rows, sheet.name if names_sheet else None),
        is_worksheet=True,
        merged_columns=merged_columns,
        aggregate_row_numbers=properties.aggregate_row_numbers,
    )


def _find_merged_rows(rows: list[NumberedRow], merged_ranges: list[Any]) -> dict[int, range]:
    """Return the column indices that a row's only cell spans, by row number."""
    last_columns = {(row, first): last for first, row, last, _ in merged_ranges if last > first}
    return {
        row_number: range(len(cells) - 1, last_columns[row_number, len(cells)])
        for row_number, cells in rows
        if (row_number, len(cells)) in last_columns and len(select_filled_cells(cells)) == 1
    }


def _fill_merged_cells(
    rows: list[NumberedRow], merged_ranges: list[Any], workbook: Workbook
) -> None:
    """Copy the value of each merged range down its first column, into the rows that have values."""
    ranges_by_first_row: dict[int, list[tuple[int, int]]] = {}
    for first_column, first_row, _, last_row in merged_ranges:
        if last_row > first_row:
            ranges_by_first_row.setdefault(first_row, []).append((first_column - 1, last_row))
    open_ranges: dict[int, tuple[int, Any]] = {}  # (last row, value) by column index
    for row_number, cells in rows if ranges_by_first_row else ():
        open_ranges = {index: item for index, item in open_ranges.items() if item[0] >= row_number}
        workbook.add_cells(max(open_ranges, default=0))
        for column_index, (_, value) in open_ranges.items():
            cells += [None] * (column_index + 1 - len(cells))
            cells[column_index] = value
        for column_index, last_row in ranges_by_first_row.get(row_number, ()):
            if column_index < len(cells):
                open_ranges[column_index] = last_row, cells[column_index]


def _mark_blank_rows(rows: list[NumberedRow], sheet_name: str | None) -> Iterator[NumberedRow]:
    """Yield `rows`, with one blank row for each gap in their numbers."""
    next_row_number = 1
    for row_number, cells in rows:
        if row_number > next_row_number:
            yield next_row_number, []
        next_row_number = row_number + 1
        yield WorksheetRowNumber.create(row_number, sheet_name) if sheet_name else row_number, cells


def _format_sheets(sheets: list[Sheet]) -> str:
    return format_names(sheet.name for sheet in sheets)
