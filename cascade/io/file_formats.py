"""Choose the reader of a file by its suffix."""

import re
from enum import Enum, auto

from cascade.errors import InputError
from cascade.io.files import PathLike
from cascade.io.line_reader import get_format_suffix
from cascade.io.text_decoder import read_utf8_blocks

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
TABLE_SUFFIXES = (".csv", ".tsv", ".tab", *WORKBOOK_SUFFIXES)
NON_JSON_SUFFIXES = (*TABLE_SUFFIXES, ".parquet")
_UNSUPPORTED_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".docx", ".pdf", ".zip")
_JSON_START_PATTERN = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:\[\s*)?(?:\{|\Z)")


class FileFormat(Enum):
    JSON = auto()  # JSONL, an array, or indented objects
    TABLE = auto()
    PARQUET = auto()


def detect_file_format(path: PathLike) -> FileFormat:
    """Return the format of the file at `path`. Raise `InputError` if it is not supported."""
    suffix = get_format_suffix(path)
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(
            f"{path}: {suffix} files are not supported. Save the file as .xlsx, CSV or JSONL."
        )
    if suffix == ".parquet":
        return FileFormat.PARQUET
    # Excel gives tab-delimited files the suffix .txt.
    is_table = suffix in TABLE_SUFFIXES or (
        suffix == ".txt" and not is_json_start(next(read_utf8_blocks(path), b""))
    )
    return FileFormat.TABLE if is_table else FileFormat.JSON


def is_json_start(start: bytes) -> bool:
    """Return whether a file that begins with `start` is empty or holds JSON objects."""
    return bool(_JSON_START_PATTERN.match(start))
