"""Read a plain or gzipped file in blocks of bytes or lines, with a progress bar and size limits."""

import io
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

lazy from isal import igzip, isal_zlib

from cascade.errors import InputError
from cascade.io.files import PathLike, translate_file_errors
from cascade.utils.progress import DelayedProgressBar

MAX_LINE_BYTES = 64 << 20
_MIN_ROW_LIMIT = 200_000
_BLOCK_BYTES = 1 << 17  # small enough for the decoded rows of a block to stay in the CPU cache


def get_format_suffix(path: PathLike) -> str:
    """Return the lowercase suffix of `path`, ignoring ".gz": ".csv" for "rows.CSV.gz"."""
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix


def read_blocks(path: PathLike) -> Iterator[bytes]:
    """Yield the content of a file in non-empty blocks, decompressed if its name ends in ".gz"."""
    path = Path(path)
    with (
        translate_file_errors(path, "read"),
        path.open("rb") as file,
        DelayedProgressBar(f"Reading {path.name}", path.stat().st_size or None, "B") as progress,
    ):
        is_gzipped = path.suffix.lower() == ".gz"
        stream = igzip.IGzipFile(fileobj=file) if is_gzipped else file  # type: ignore[no-untyped-call]
        file_offset = 0
        try:
            while block := stream.read(_BLOCK_BYTES):
                yield block
                # A plain file may be a pipe, which does not support tell().
                size = file.tell() - file_offset if is_gzipped else len(block)
                progress.add_progress(size)
                file_offset += size
        except (EOFError, isal_zlib.error, igzip.BadGzipFile) as error:  # type: ignore[misc]
            raise InputError(
                f"{path}: the gzip data is corrupt ({error}). Copy or compress the file again."
            ) from error


def read_line_blocks(path: PathLike) -> Iterator[tuple[range, list[bytes]]]:
    """Yield (line numbers, lines) for each block of a file. See `split_lines`."""
    return split_lines(read_blocks(path), path)


def split_lines(blocks: Iterable[bytes], path: PathLike) -> Iterator[tuple[range, list[bytes]]]:
    """Yield (line numbers, lines) for each of `blocks` in which a line ends. Numbers start at 1.

    Lines keep their terminator. Only LF ends a line, because a value may contain U+2028.
    """
    line_number = 1
    partial_line = bytearray()
    for block in filter(None, blocks):
        lines = io.BytesIO(block).readlines()
        if len(partial_line) + len(lines[0]) > MAX_LINE_BYTES:
            raise InputError(
                f"{path}, line {line_number}: the line is longer than "
                f"{MAX_LINE_BYTES >> 20} MB. Put one row on each line, or shorten this row."
            )
        remainder = b"" if block.endswith(b"\n") else lines.pop()
        if lines:
            lines[0] = b"".join((partial_line, lines[0]))
            partial_line.clear()
            yield range(line_number, line_number + len(lines)), lines
            line_number += len(lines)
        partial_line += remainder
    if partial_line:
        yield range(line_number, line_number + 1), [bytes(partial_line)]


class RowLimit:
    """Refuses a gzip file that expands to more rows than it has bytes.

    Distinct rows need at least a few compressed bytes each, so such a file consists of blank or
    repeated rows, and reading it would take minutes.
    """

    def __init__(self, path: PathLike) -> None:
        self._path = path
        self._max_row_count = math.inf
        self._row_count = 0
        if Path(path).suffix.lower() == ".gz":
            with translate_file_errors(path, "read"):
                self._max_row_count = max(Path(path).stat().st_size, _MIN_ROW_LIMIT)

    def add_rows(self, row_count: int) -> None:
        """Count `row_count` more rows. Raise `InputError` if the total exceeds the limit."""
        self._row_count += row_count
        if self._row_count > self._max_row_count:
            raise InputError(
                f"{self._path}: it expands to more than {self._max_row_count:,} rows, which at its "
                "size must be blank or repeated. Remove them, or decompress the file."
            )
