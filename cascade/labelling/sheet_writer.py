"""Writes a review sheet as .xlsx or .csv, so that spreadsheet programs treat each cell as text."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import ceil
from pathlib import Path
from statistics import fmean
from typing import BinaryIO

lazy from openpyxl import Workbook
lazy from openpyxl.cell import Cell
lazy from openpyxl.styles import Alignment, Border, Font, PatternFill, Side
lazy from openpyxl.utils import get_column_letter
lazy from openpyxl.worksheet.datavalidation import DataValidation
lazy from openpyxl.worksheet.worksheet import Worksheet

from cascade.errors import InputError
from cascade.io.files import PathLike, replace_file

_MAX_CELL_LENGTH = 32_767  # Excel's limit, in UTF-16 code units
_TRUNCATION_MARKER = (
    "\n[CUT: too long for a cell. Leave the verdict empty, and judge this in the bench.]"
)
_INVALID_XML_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_FORMULA_REGEX = r"\s*[=+\-@#\uff1d\uff0b\uff0d\uff20]|[\t\r]"
# Anything that resembles a number, date or time, except a plain integer of up to nine digits.
_REFORMATTED_NUMBER_REGEX = r"(?![1-9]\d{0,8}\Z)[\d\s.,:/eE$-]*\d%?\Z"
_NEEDS_APOSTROPHE_PATTERN = re.compile(f"{_FORMULA_REGEX}|{_REFORMATTED_NUMBER_REGEX}")
# Excel decodes _x0041_ as the letter A, unless the first underscore is itself escaped.
_ESCAPE_UNDERSCORE_PATTERN = re.compile(r"_(?=x[0-9a-fA-F]{4}_)")
# Column widths are in characters. The columns up to `verdict` fit a window of 1,280 pixels.
_VISIBLE_WIDTH = 156
_FIXED_WIDTH_BY_COLUMN = frozendict(verdict=10, note=30, item=6)
_MIN_COLUMN_WIDTH = 15
_MAX_COLUMN_WIDTH = 75
_HEADER_ROW_NUMBER = 2  # the instructions are in the first row
_LINE_HEIGHT_POINTS = 13
_MAX_ROW_HEIGHT_POINTS = 409  # Excel's limit
_FONT_SIZE = 10
# These columns are often the same in every row, so they get less width.
_CONTEXT_COLUMNS = ("system_prompt", "tools", "earlier_turns", "judge_only")


def write_spreadsheet(
    path: PathLike,
    columns: Sequence[str],
    rows: Sequence[Mapping[str, str]],
    *,
    verdict_choices: Sequence[Sequence[str]],
    instructions: str,
) -> None:
    """Write `rows` in the format that the suffix of `path` names.

    `verdict_choices` holds, for each row, the drop-down list of its `verdict` cell in a workbook.
    A workbook has `instructions` above its header. A CSV file starts with its header.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in (".xlsx", ".csv"):
        raise InputError(f"{path}: the suffix of a sheet must be .xlsx or .csv; got {suffix!r}.")
    table = [list(columns)]
    table += [[_sanitize_cell(row.get(name, "")) for name in columns] for row in rows]
    with replace_file(path) as file:
        if suffix == ".csv":
            _write_csv(file, table)
        else:
            _write_workbook(file, table, verdict_choices, instructions)


def _sanitize_cell(text: str) -> str:
    """Replace the characters that XML forbids, and truncate `text` to `_MAX_CELL_LENGTH`."""
    text = _INVALID_XML_CHARACTER_PATTERN.sub("\ufffd", text)
    encoded = text.encode("utf-16-le")  # two bytes per code unit
    if len(encoded) < 2 * _MAX_CELL_LENGTH:
        return text
    prefix = encoded[: 2 * (_MAX_CELL_LENGTH - len(_TRUNCATION_MARKER) - 1)]
    return prefix.decode("utf-16-le", "ignore") + _TRUNCATION_MARKER


def _write_csv(file: BinaryIO, table: Sequence[Sequence[str]]) -> None:
    # CSV has no cell types. Only a leading apostrophe stops a spreadsheet program from evaluating
    # =1+1 or displaying 007 as 7.
    buffer = io.StringIO()
    csv.writer(buffer, quoting=csv.QUOTE_ALL).writerows(
        [f"'{cell}" if _NEEDS_APOSTROPHE_PATTERN.match(cell) else cell for cell in row]
        for row in table
    )
    file.write(buffer.getvalue().encode("utf-8-sig"))


def _write_workbook(
    file: BinaryIO,
    table: Sequence[Sequence[str]],
    verdict_choices: Sequence[Sequence[str]],
    instructions: str,
) -> None:
    workbook = Workbook()
    worksheet = workbook.worksheets[0]
    worksheet.title = "Review"
    worksheet.freeze_panes = f"A{_HEADER_ROW_NUMBER + 1}"
    columns = table[0]
    widths = _compute_column_widths(table)
    for column_number, width in enumerate(widths, 1):
        worksheet.column_dimensions[get_column_letter(column_number)].width = width

    verdict_column_number = columns.index("verdict") + 1
    _write_cell(worksheet, 1, 1, instructions).fill = PatternFill("solid", fgColor="E8F0FC")
    worksheet.merge_cells(f"A1:{get_column_letter(verdict_column_number + 1)}1")
    instructions_width = sum(widths[: verdict_column_number + 1])
    _set_row_height(worksheet, 1, _estimate_line_count(instructions, instructions_width))

    for row_number, row in enumerate(table, _HEADER_ROW_NUMBER):
        for column_number, (name, text) in enumerate(zip(columns, row, strict=True), 1):
            cell = _write_cell(worksheet, row_number, column_number, text)
            if row_number == _HEADER_ROW_NUMBER:
                cell.font = Font(name="Arial", size=_FONT_SIZE, bold=True)
            elif name in ("verdict", "note"):
                cell.fill = PatternFill("solid", fgColor="FFF6D5")
            elif name == "item":
                cell.font = Font(name="Arial", size=_FONT_SIZE, color="999999")
                cell.alignment = Alignment(vertical="top")
        # A context that repeats the one above it has been read, and need not fit.
        previous_row = table[row_number - _HEADER_ROW_NUMBER - 1]
        line_count = max(
            _estimate_line_count(text, width)
            for name, text, above, width in zip(columns, row, previous_row, widths, strict=True)
            if name != "item" and not (name in _CONTEXT_COLUMNS and text == above)
        )
        _set_row_height(worksheet, row_number, line_count)
    last_cell = f"{get_column_letter(len(columns))}{worksheet.max_row}"
    worksheet.auto_filter.ref = f"A{_HEADER_ROW_NUMBER}:{last_cell}"  # sorts whole rows
    _add_drop_down_lists(worksheet, get_column_letter(verdict_column_number), verdict_choices)
    workbook.save(file)


def _write_cell(worksheet: Worksheet, row_number: int, column_number: int, text: str) -> Cell:
    """Write `text` to a wrapped cell of type text, in which typed input also stays text."""
    escaped_text = _ESCAPE_UNDERSCORE_PATTERN.sub("_x005F_", text)
    cell = worksheet.cell(row_number, column_number, escaped_text or None)
    if text:
        cell.data_type = "s"
        cell.quotePrefix = True
    else:
        cell.number_format = "@"
    cell.font = Font(name="Arial", size=_FONT_SIZE)
    cell.alignment = Alignment(wrap_text=True, vertical="top", horizontal="left")
    side = Side("thin", color="CCCCCC")
    cell.border = Border(right=side, bottom=side)
    return cell


def _compute_column_widths(table: Sequence[Sequence[str]]) -> list[float]:
    """Divide `_VISIBLE_WIDTH` among the text columns, so that longer texts get wider columns."""
    weight_by_column = {
        name: (fmean(map(len, cells)) ** 0.5 + 1) / (2 if name in _CONTEXT_COLUMNS else 1)
        for name, *cells in zip(*table, strict=True)
        if name not in _FIXED_WIDTH_BY_COLUMN
    }
    shared_width = (
        _VISIBLE_WIDTH
        - _FIXED_WIDTH_BY_COLUMN["verdict"]
        - _MIN_COLUMN_WIDTH * len(weight_by_column)
    )
    scale = max(shared_width, 0) / sum(weight_by_column.values())
    return [
        _FIXED_WIDTH_BY_COLUMN.get(name)
        or min(_MIN_COLUMN_WIDTH + scale * weight_by_column[name], _MAX_COLUMN_WIDTH)
        for name in table[0]
    ]


def _estimate_line_count(text: str, width: float) -> int:
    return sum(max(ceil(len(line) / width), 1) for line in text.split("\n"))


def _set_row_height(worksheet: Worksheet, row_number: int, line_count: int) -> None:
    height = (line_count + 0.5) * _LINE_HEIGHT_POINTS
    worksheet.row_dimensions[row_number].height = min(height, _MAX_ROW_HEIGHT_POINTS)


def _add_drop_down_lists(
    worksheet: Worksheet, column_letter: str, choices_by_row: Sequence[Sequence[str]]
) -> None:
    """Add one data validation for each distinct list of choices, starting below the header."""
    addresses_by_choices = defaultdict(list)
    for row_number, choices in enumerate(choices_by_row, _HEADER_ROW_NUMBER + 1):
        addresses_by_choices[tuple(choices)].append(f"{column_letter}{row_number}")
    for choices, addresses in addresses_by_choices.items():
        validation = DataValidation(
            type="list",
            formula1=f'"{",".join(choices)}"',
            sqref=" ".join(addresses),
            showInputMessage=True,
            prompt=f"Which is correct? {', '.join(choices)}",
        )
        worksheet.add_data_validation(validation)
