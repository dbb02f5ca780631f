"""Encode JSONL, and append it to files that other processes, including DuDuClaw, also write."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import msgspec
lazy from filelock import FileLock

from cascade.errors import InputError
from cascade.io.file_formats import NON_JSON_SUFFIXES, is_json_start
from cascade.io.files import PRIVATE_MODE, PathLike, translate_file_errors
from cascade.io.json_stream import is_json_stream

logger = logging.getLogger(__name__)

_START_BYTES = 200
_BLOCK_BYTES = 1 << 16
_NON_APPENDABLE_SUFFIXES = (".gz", *NON_JSON_SUFFIXES)
_ENCODER = msgspec.json.Encoder()
# JSON strings may contain these characters, but UCCI's and DuDuClaw's readers split lines on them.
_LINE_BREAK_ESCAPES = [(chr(code).encode(), rb"\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]


def encode_lines(rows: Iterable[object]) -> bytes:
    """Encode each row as one line of JSON, with Unicode line breaks escaped."""
    content = _ENCODER.encode_lines(rows)
    if not content.isascii():
        for line_break, escape in _LINE_BREAK_ESCAPES:
            content = content.replace(line_break, escape)
    return content


def create_file_lock(path: PathLike, suffix: str = ".lock") -> FileLock:
    """Return an exclusive lock on `<path><suffix>`. DuDuClaw expects that file to be preserved."""
    return FileLock(f"{path}{suffix}", poll_interval=0.002, preserve_lock_file=True)


def append_rows(path: PathLike, rows: Iterable[object], *, durable: bool = False) -> None:
    """Append `rows` to a JSONL file, blocking until its lock is available.

    A new file gets `PRIVATE_MODE`. With `durable=True`, the rows are on disk when this returns.
    """
    path = Path(path)
    if path.suffix.lower() in _NON_APPENDABLE_SUFFIXES:
        raise InputError(
            f"{path}: rows can only be appended to plain JSONL; got a {path.suffix} file. "
            "Specify a .jsonl file."
        )
    content = encode_lines(rows)
    with translate_file_errors(path, "write"):
        path.parent.mkdir(parents=True, exist_ok=True)
        with create_file_lock(path), _open_for_append(path) as file:
            _require_json_lines(file, path)
            _repair_last_line(file, path)
            _write_all_or_nothing(file, content)
            if durable:
                os.fsync(file.fileno())


def _open_for_append(path: Path) -> BinaryIO:
    return open(path, "a+b", buffering=0, opener=partial(os.open, mode=PRIVATE_MODE))


def _require_json_lines(file: BinaryIO, path: Path) -> None:
    """Raise `InputError` if `file` is readable but not JSONL, because a row would corrupt it."""
    file.seek(0)
    start = file.read(_START_BYTES)
    if is_json_stream(start, path) or (path.suffix.lower() == ".txt" and not is_json_start(start)):
        raise InputError(
            f"{path}: rows can only be appended to JSONL, which this file is not. "
            "Specify another file."
        )


def _write_all_or_nothing(file: BinaryIO, content: bytes) -> None:
    """Append `content`. If the disk fills up, remove the part that was written."""
    size = file.seek(0, os.SEEK_END)
    remaining = memoryview(content)
    try:
        while remaining:
            remaining = remaining[file.write(remaining) :]
    except OSError:
        with suppress(OSError):  # report the first error
            file.truncate(size)
        raise


def _repair_last_line(file: BinaryIO, path: Path) -> None:
    """Make `file` end at a line boundary, so that the next row is not joined to its last line.

    A last line that is valid JSON gets its missing line feed. A truncated one, which a killed
    writer can leave, is moved to `<path>.torn`.
    """
    size = file.seek(0, os.SEEK_END)
    if size == 0:
        return
    file.seek(size - 1)
    if file.read(1) == b"\n":
        return
    line_offset = file.seek(_find_last_line_offset(file, size))
    last_line = file.read()
    try:
        msgspec.json.decode(last_line.decode("utf-8-sig").strip() or "{}")
    except ValueError:
        with _open_for_append(Path(f"{path}.torn")) as torn_file:
            _write_all_or_nothing(torn_file, last_line + b"\n")
        file.truncate(line_offset)
        logger.warning("%s: the last line was truncated and has been moved to %s.torn", path, path)
    else:
        file.write(b"\n")


def _find_last_line_offset(file: BinaryIO, size: int) -> int:
    """Return the offset after the last line feed in `file`, or 0 if there is none."""
    for block_end in range(size, 0, -_BLOCK_BYTES):
        block_start = file.seek(max(0, block_end - _BLOCK_BYTES))
        newline_index = file.read(block_end - block_start).rfind(b"\n")
        if newline_index >= 0:
            return block_start + newline_index + 1
    return 0
