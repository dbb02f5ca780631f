"""Parse the sheets of an .xlsx file.

openpyxl reads the list of sheets and the styles. Its streaming cell reader is not used, because it
omits merged cells and hidden rows, and reads a formula without a stored value as an empty cell.
"""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Any, BinaryIO, NamedTuple
from xml.etree.ElementTree import Element, iterparse

from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import BUILTIN_FORMATS
from openpyxl.styles.stylesheet import Stylesheet
from openpyxl.utils.cell import column_index_from_string, get_column_letter, range_boundaries
from openpyxl.utils.escape import unescape
from openpyxl.xml.constants import ARC_STYLE, SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import fromstring

from cascade.errors import InputError
from cascade.io.files import PathLike
from cascade.io.tables.cell_formats import NumberFormat
from cascade.io.tables.model import MAX_COLUMNS, InvalidCell, NumberedRow, is_blank

MAX_WORKBOOK_BYTES = 1 << 30  # decompressed
_MAX_COMPRESSION_RATIO = 200  # for a part that is larger than `_SMALL_PART_BYTES`
_SMALL_PART_BYTES = 8 << 20
_MAX_CELLS = 10_000_000
_ROW, _VALUE, _FORMULA, _INLINE_STRING, _SHARED_STRING, _TEXT, _TEXT_RUN, _MERGED_RANGE = (
    f"{{{SHEET_MAIN_NS}}}{tag}" for tag in ("row", "v", "f", "is", "si", "t", "r", "mergeCell")
)
_AGGREGATE_PATTERN = re.compile(
    r"(?:SUM|COUNT|AVERAGE|SUBTOTAL)\w*\((?:\d+,)?(?:[$A-Z]+\d+:[$A-Z]+(\d+)|\w*\[[^@#])"
)


class Sheet(NamedTuple):
    name: str
    part_name: str
    is_hidden: bool


@dataclass
class SheetProperties:
    """What a sheet stores besides the values of its cells."""

    # Each is (first column, first row, last column, last row), starting at 1.
    merged_ranges: list[Any] = field(default_factory=list)
    hidden_row_numbers: list[int] = field(default_factory=list)
    aggregate_row_numbers: set[int] = field(default_factory=set)


class Workbook:
    """An open .xlsx file. A malformed one raises any exception of zipfile, expat or openpyxl."""

    def __init__(self, file: BinaryIO, path: PathLike) -> None:
        self._path = path
        self._cell_count = 0
        reader: Any = ExcelReader(file, read_only=True, keep_links=False)
        self._archive = reader.archive
        self._check_size()
        with warnings.catch_warnings(action="ignore"):
            reader.read_manifest()
            reader.read_workbook()
            self.sheets = [
                Sheet(sheet.name, relationship.target, sheet.state != "visible")
                for sheet, relationship in reader.parser.find_sheets()
                if relationship.Type.endswith("/worksheet")
            ]
            create_format = cache(lambda code: NumberFormat(code, reader.wb.epoch))
            self._formats = list(map(create_format, self._read_format_codes() or [""]))
        strings_part = reader.package.find(SHARED_STRINGS)
        self._strings = list(self._read_strings(strings_part.PartName[1:])) if strings_part else []

    def parse_rows(self, sheet: Sheet, properties: SheetProperties) -> Iterator[NumberedRow]:
        """Yield the rows of `sheet` that have a value, and add to `properties` on the way."""
        row_number = 0
        for element in self._parse_part(sheet.part_name):
            if element.tag == _ROW:
                row_number = int(float(element.get("r", row_number + 1)))
                if cells := self._parse_row(element, row_number, sheet, properties):
                    if element.get("hidden") in ("1", "true"):
                        properties.hidden_row_numbers.append(row_number)
                    yield row_number, cells
                element.clear()
            elif element.tag == _MERGED_RANGE:
                properties.merged_ranges.append(range_boundaries(element.get("ref", "")))

    def add_cells(self, cell_count: int) -> None:
        """Count `cell_count` more cells. Raise `InputError` if the total exceeds the limit."""
        self._cell_count += cell_count
        if self._cell_count > _MAX_CELLS:
            raise InputError(
                f"{self._path}: more than {_MAX_CELLS:,} cells. Save the table as CSV or JSONL."
            )

    def _parse_row(
        self, row: Element, row_number: int, sheet: Sheet, properties: SheetProperties
    ) -> list[Any]:
        cells: list[Any] = []
        column_number = 0
        for cell in row:
            letters = cell.get("r", "").rstrip("0123456789")
            column_number = column_index_from_string(letters) if letters else column_number + 1
            if not len(cell):
                continue
            formula = cell.findtext(_FORMULA)
            match = formula and _AGGREGATE_PATTERN.search(formula)
            if match and int(match[1] or 0) < row_number:
                properties.aggregate_row_numbers.add(row_number)
            value = self._parse_cell(cell, column_number, row_number)
            if value is None or (column_number > MAX_COLUMNS and is_blank(value)):
                continue
            if column_number > MAX_COLUMNS:
                raise InputError(
                    f"{self._path}, sheet {sheet.name!r}: cell {get_column_letter(column_number)}"
                    f"{row_number} is beyond the limit of {MAX_COLUMNS:,} columns. Delete it."
                )
            if column_number > len(cells):
                cells += [None] * (column_number - len(cells))
            cells[column_number - 1] = value
        self.add_cells(len(cells))
        return cells

    def _parse_cell(self, cell: Element, column_number: int, row_number: int) -> Any:
        cell_type, text = cell.get("t", "n"), cell.findtext(_VALUE)
        if cell_type == "inlineStr":
            inline_string = cell.find(_INLINE_STRING)
            return None if inline_string is None else _parse_string(inline_string)
        if cell_type == "str" and text is not None:  # the result of a formula, which may be ""
            return unescape(text)
        if cell_type == "e" or (not text and cell.find(_FORMULA) is not None):
            return InvalidCell(f"{get_column_letter(column_number)}{row_number}", text or None)
        if not text:
            return None
        if cell_type == "s":
            return self._strings[int(text)]
        if cell_type == "b":
            return "TRUE" if text in ("1", "true") else "FALSE"
        if cell_type == "d":
            return text.removesuffix("T00:00:00")
        return self._formats[int(cell.get("s") or 0)].format_number(text)

    def _check_size(self) -> None:
        parts = self._archive.infolist()
        if sum(part.file_size for part in parts) > MAX_WORKBOOK_BYTES or any(
            part.file_size > max(_SMALL_PART_BYTES, _MAX_COMPRESSION_RATIO * part.compress_size)
            for part in parts
        ):
            raise InputError(
                f"{self._path}: the workbook expands to more than {MAX_WORKBOOK_BYTES >> 30} GB or "
                f"{_MAX_COMPRESSION_RATIO} times its size. Save the table as CSV or JSONL."
            )

    def _read_format_codes(self) -> list[str]:
        """Return the number format of each cell style."""
        if ARC_STYLE not in self._archive.namelist():
            return []
        root: Any = fromstring(self._archive.read(ARC_STYLE))
        stylesheet: Any = Stylesheet.from_tree(root)
        codes = BUILTIN_FORMATS | stylesheet.custom_formats
        return [codes.get(style.numFmtId, "") for style in stylesheet.cellXfs.xf]

    def _read_strings(self, part_name: str) -> Iterator[str]:
        for element in self._parse_part(part_name):
            if element.tag == _SHARED_STRING:
                yield _parse_string(element)
                element.clear()

    def _parse_part(self, part_name: str) -> Iterator[Element]:
        with self._archive.open(part_name) as part:
            for _, element in iterparse(part):
                yield element


def _parse_string(element: Element) -> str:
    """Return the text of a string element, whose parts may have their own fonts."""
    runs = (run.findtext(_TEXT, "") for run in element.iterfind(_TEXT_RUN))
    return unescape(element.findtext(_TEXT) or "".join(runs))
