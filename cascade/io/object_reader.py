"""Read the rows of a file of any supported format as untyped JSON objects."""

from collections.abc import Callable, Collection, Iterator
from typing import Any

import msgspec

from cascade.errors import InputError
from cascade.io.file_formats import FileFormat, detect_file_format
from cascade.io.files import PathLike
from cascade.io.json_parser import MAX_NESTING_DEPTH, check_nesting_depth, parse_json_line
from cascade.io.json_stream import open_json_file, parse_json_stream
from cascade.io.line_reader import RowLimit, split_lines
lazy from cascade.io.parquet_reader import read_parquet_rows
lazy from cascade.io.table_reader import read_table_rows

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def read_objects(
    path: PathLike,
    known_columns: Collection[str],
    *,
    is_log: bool = True,
    on_invalid_line: Callable[[InputError], None] | None = None,
    **table_options: Any,
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield (line number, object) for each row of a file, in one pass and bounded memory.

    Parameters
    ----------
    path : str or path
        JSONL, a JSON array, indented JSON objects, CSV or TSV, each plain or gzipped; or Parquet
        or .xlsx. The cells of a table stay text, even if they contain JSON.
    known_columns : collection of str
        Column names in the form of `normalize_column_name`, by which a table's header is found.
    is_log : bool, default=True
        Whether a program wrote the file, in which case JSON must be UTF-8.
    on_invalid_line : callable, optional
        Receives the error of each invalid JSONL line, which is then skipped. By default the error
        is raised, as it always is in the other formats.
    **table_options
        Passed to `read_table_rows`.
    """
    file_format = detect_file_format(path)
    if file_format is FileFormat.PARQUET:
        return read_parquet_rows(path)
    if file_format is FileFormat.TABLE:
        return read_table_rows(path, known_columns, **table_options)
    is_stream, blocks = open_json_file(path, is_log=is_log)
    if is_stream:
        return parse_json_stream(blocks, path)
    return _parse_lines(blocks, path, on_invalid_line)


def _parse_lines(
    blocks: Iterator[bytes], path: PathLike, on_invalid_line: Callable[[InputError], None] | None
) -> Iterator[tuple[int, dict[str, Any]]]:
    row_limit = RowLimit(path)
    for line_numbers, lines in split_lines(blocks, path):
        row_limit.add_rows(len(lines))
        for line_number, line in zip(line_numbers, lines, strict=True):
            try:
                values = _parse_line(line, path, line_number)
            except InputError as error:
                if on_invalid_line is None:
                    raise
                on_invalid_line(error)
                continue
            if values is not None:
                yield line_number, values


def _parse_line(line: bytes, path: PathLike, line_number: int) -> dict[str, Any] | None:
    if line.isspace():
        return None
    try:
        values = _decode_object(line)
        if len(line) > 2 * MAX_NESTING_DEPTH:  # each level takes two characters
            check_nesting_depth(values)
    except ValueError, RecursionError:
        return parse_json_line(line, path, line_number)
    return values
