"""Decode the text files that people save: UTF-8, UTF-16 and Windows-1252."""

import codecs
import io
import logging
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

lazy import chardet

from cascade.errors import InputError
from cascade.io.files import PathLike, decode_text
from cascade.io.line_reader import read_blocks, split_lines

logger = logging.getLogger(__name__)

_TRANSCODED_ENCODINGS = ("utf-16", "cp1252")
_ENCODINGS = ("utf-8", "utf-8-sig", *_TRANSCODED_ENCODINGS)
_NON_ASCII_EXCERPT_PATTERN = re.compile(rb".{0,20}[\x80-\xff][^\r\n]{0,20}")


def read_text_lines(path: PathLike) -> Iterator[str]:
    """Yield the decoded lines of a file, with CR and CRLF line endings converted to LF."""
    for line_numbers, lines in split_lines(read_utf8_blocks(path), path):
        text = decode_text(b"".join(lines), path, line_numbers[0])
        # Concatenated files have a byte order mark at the start of each.
        yield from io.StringIO(text.replace("\n\ufeff", "\n"), newline=None)


def read_utf8_blocks(path: PathLike) -> Iterator[bytes]:
    """Yield the content of a file, converted to UTF-8 if it is UTF-16 or Windows-1252.

    Any other content is unchanged, so that the caller's decoder reports the line of an error.
    """
    blocks = read_blocks(path)
    for block in blocks:
        if block.isascii():
            yield block
            continue
        sample = block + next(blocks, b"")  # `block` may end inside its only non-ASCII character
        result = chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)
        encoding, remaining_blocks = result["encoding"], chain([sample], blocks)
        if encoding == "cp1252" and (excerpt := _NON_ASCII_EXCERPT_PATTERN.search(block)):
            _log_windows_encoding(str(path), excerpt[0])
        if encoding in _TRANSCODED_ENCODINGS:
            yield from _transcode(remaining_blocks, encoding, path)
        else:
            yield from remaining_blocks


@lru_cache(maxsize=1)  # a reader may open its file several times
def _log_windows_encoding(path: str, excerpt: bytes) -> None:
    """Show decoded text, because almost any bytes are valid Windows-1252."""
    message = "%s: read as Windows-1252. If %r is not the text, save the file as UTF-8."
    logger.warning(message, path, excerpt.decode("cp1252", "replace"))


def _transcode(blocks: Iterator[bytes], encoding: str, path: PathLike) -> Iterator[bytes]:
    try:
        yield from map(str.encode, codecs.iterdecode(blocks, encoding))
    except UnicodeError as error:
        raise InputError(
            f"{path}: the text is neither valid UTF-8 nor valid {encoding} ({error}). "
            'Save the file as UTF-8 (in Excel, "CSV UTF-8" or .xlsx).'
        ) from error
