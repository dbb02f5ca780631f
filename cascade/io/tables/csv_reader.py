"""Read the cells of a CSV or TSV file, detecting its delimiter.

`csv.Sniffer` is not used, because it fails on a file with a title row or a single column.
"""

import csv
from collections.abc import Iterator, Sequence
from itertools import chain, islice

from cascade.errors import InputError
from cascade.io.files import PathLike
from cascade.io.line_reader import MAX_LINE_BYTES, RowLimit, get_format_suffix
from cascade.io.tables.header import HeaderFinder, read_first_lines
from cascade.io.tables.model import MAX_COLUMNS, NumberedRow, Table
from cascade.io.text_decoder import read_text_lines

# In order of preference, which decides if several delimiters match the header equally well.
_CSV_DELIMITERS = ",;\t|"
_TSV_DELIMITERS = "\t,;|"
_MAX_HEADER_LENGTH = 1 << 16
_CELLS_PER_ROW = 50  # a wider row counts as several toward the `RowLimit`
_MAX_LINES_PER_ROW = 1_000_000


def read_csv_table(path: PathLike, finder: HeaderFinder) -> Table:
    """Return the rows of a file. The number of a row is that of its first line."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    lines = read_text_lines(path)
    first_lines = read_first_lines(lines)
    delimiter, header_line = _detect_delimiter(first_lines, finder, path)
    is_padded = _is_delimiter_padded(first_lines, header_line, delimiter)
    # Only tab-delimited files are commonly written without quoting.
    tab_count = header_line.count("\t") if delimiter == "\t" else None
    parser = _RowParser(chain(first_lines, lines), path, tab_count)
    return Table(parser.parse_rows(delimiter, is_padded=is_padded))


def _detect_delimiter(
    lines: Sequence[str], finder: HeaderFinder, path: PathLike
) -> tuple[str, str]:
    """Return the delimiter with which the header names the most known columns, and that line."""
    candidates = []
    for delimiter in _CSV_DELIMITERS if get_format_suffix(path) == ".csv" else _TSV_DELIMITERS:
        rows = [
            (index, next(csv.reader([line[:_MAX_HEADER_LENGTH]], delimiter=delimiter), []))
            for index, line in enumerate(lines)
        ]
        if header := finder.find_header(rows):
            candidates.append(((len(header.matches), 0), delimiter, lines[header.row_index]))
        else:  # this choice only affects the columns that the error lists
            candidates.append(((0, len(rows[0][1]) if rows else 0), delimiter, ""))
    _, delimiter, header_line = max(candidates, key=lambda candidate: candidate[0])
    return delimiter, header_line


def _is_delimiter_padded(lines: list[str], header_line: str, delimiter: str) -> bool:
    """Return whether spaces after a delimiter are padding, and not the start of a cell's value.

    They are if the header has one after every delimiter, or has one as a quoted cell does too.
    """
    padding_count = header_line.count(f"{delimiter} ")
    return padding_count > 0 and (
        padding_count == header_line.count(delimiter)
        or any(f'{delimiter} "' in line for line in lines)
    )


class _RowParser:
    """Runs `csv.reader`, and keeps the lines of the current row to check its quoting."""

    def __init__(self, lines: Iterator[str], path: PathLike, tab_count: int | None) -> None:
        self._lines = lines
        self._path = path
        self._tab_count = tab_count  # in the header, if quotes may be literal
        self._line_number = 1  # of the current row
        self._row_lines: list[str] = []
        self._unread_lines: list[str] = []  # a stack

    def parse_rows(self, delimiter: str, *, is_padded: bool) -> Iterator[NumberedRow]:
        row_limit = RowLimit(self._path)
        row_lines = self._row_lines
        while True:
            reader = csv.reader(
                self._feed_lines(), delimiter=delimiter, strict=True, skipinitialspace=is_padded
            )
            try:
                for cells in reader:
                    if len(row_lines) > 1 and self._tab_count and self._has_complete_lines():
                        raise self._create_merged_rows_error()
                    yield self._finish_row(cells, row_limit)
                return
            except csv.Error as error:
                if self._tab_count is None or not self._has_complete_lines():
                    raise self._create_error(
                        f"invalid quoting ({error}). Close the quoted cell, and write a quote "
                        'inside a cell as "".'
                    ) from error
            # The quotes of this line are part of its text.
            self._unread_lines += reversed(row_lines[1:])
            del row_lines[1:]
            yield self._finish_row(row_lines[0].removesuffix("\n").split("\t"), row_limit)

    def _feed_lines(self) -> Iterator[str]:
        row_lines, unread_lines = self._row_lines, self._unread_lines
        row_length = 0
        while line := unread_lines.pop() if unread_lines else next(self._lines, ""):
            row_length = row_length + len(line) if row_lines else len(line)
            row_lines.append(line)
            if row_length > MAX_LINE_BYTES or len(row_lines) > _MAX_LINES_PER_ROW:
                raise self._create_error(
                    f"the row is longer than {MAX_LINE_BYTES >> 20} MB or {_MAX_LINES_PER_ROW:,} "
                    "lines. Close its quoted cell, or shorten it."
                )
            yield line

    def _finish_row(self, cells: list[str], row_limit: RowLimit) -> NumberedRow:
        row_limit.add_rows(1 + len(cells) // _CELLS_PER_ROW)
        if len(cells) > MAX_COLUMNS:
            if any(islice(cells, MAX_COLUMNS, None)):
                raise self._create_error(
                    f"more than {MAX_COLUMNS:,} columns. Remove those that you do not need."
                )
            del cells[MAX_COLUMNS:]
        line_number = self._line_number
        self._line_number += len(self._row_lines)
        self._row_lines.clear()
        return line_number, cells

    def _has_complete_lines(self) -> bool:
        """Return whether each line of the current row could be a row by itself."""
        first_line, *other_lines = self._row_lines
        if not other_lines:
            return True
        other_lines = [line for line in other_lines if line.strip()]
        # A line that starts with a tab is indented text in a quoted cell.
        return (
            first_line.count("\t") == self._tab_count
            and all(line.count("\t") == self._tab_count for line in other_lines[-1:])
            and not any(line.startswith("\t") for line in other_lines)
        )

    def _create_merged_rows_error(self) -> InputError:
        last_line_number = self._line_number + len(self._row_lines) - 1
        return self._create_error(
            f"a quote opens a cell that ends on line {last_line_number}, but these lines look like "
            'separate rows. Write a cell that starts with a quote as """a"" b", or save the file '
            "as .xlsx or JSONL."
        )

    def _create_error(self, message: str) -> InputError:
        return InputError(f"{self._path}, line {self._line_number}: {message}")
