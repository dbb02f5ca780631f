"""Read the objects of a JSON array, or a sequence of indented objects, in bounded memory."""

import codecs
import json
import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

from cascade.errors import InputError
from cascade.io.files import PathLike
from cascade.io.json_parser import create_json_error, validate_json_object
from cascade.io.line_reader import MAX_LINE_BYTES, RowLimit, get_format_suffix, read_blocks
from cascade.io.text_decoder import read_utf8_blocks

# An array of objects, or an object that continues on the next line.
_STREAM_START_PATTERN = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*[]{"]|\{[ \t\r]*\n)')
# A page of a REST API's results, such as {"data": [{...}], "meta": {...}}.
_PAGE_START_PATTERN = re.compile(r'\{\s*"data"\s*:\s*(?=\[\s*[]{])')
_LOOKAHEAD_LENGTH = 200
_NON_WHITESPACE_PATTERN = re.compile(r"[^ \t\r\n\x1a]")
_DECODER = json.JSONDecoder()


def open_json_file(path: PathLike, *, is_log: bool) -> tuple[bool, Iterator[bytes]]:
    """Return whether a file is input for `parse_json_stream` and not JSONL, and its blocks.

    A log has no other encoding than UTF-8, in which programs append to it.
    """
    blocks = read_blocks(path) if is_log else read_utf8_blocks(path)
    first_block = next(blocks, b"")
    return is_json_stream(first_block, path), chain([first_block], blocks)


def is_json_stream(start: bytes, path: PathLike) -> bool:
    """Return whether the file at `path`, which begins with `start`, is JSON but not JSONL."""
    text = start[:_LOOKAHEAD_LENGTH].decode("utf-8-sig", "replace").lstrip()
    return bool(
        _STREAM_START_PATTERN.match(start)
        or (_PAGE_START_PATTERN.match(text) and _is_json_file(path))
    )


def parse_json_stream(
    blocks: Iterator[bytes], path: PathLike
) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield (number of its first line, object) for each top-level object or array element.

    In a .json file, an object that starts with an array named "data" stands for that array.
    """
    scanner = _Scanner(blocks, path)
    has_pages = _is_json_file(path)
    while character := scanner.peek_character():
        if character == "[":
            yield from scanner.read_array()
        elif has_pages and scanner.accept_pattern(_PAGE_START_PATTERN):
            yield from scanner.read_array()
            scanner.skip_remaining_members()
        else:
            yield scanner.read_object()


def _is_json_file(path: PathLike) -> bool:
    return get_format_suffix(path) == ".json"


class _Scanner:
    """A cursor in UTF-8 text, of which only the part after the cursor is held in memory."""

    def __init__(self, blocks: Iterator[bytes], path: PathLike) -> None:
        self._chunks = codecs.iterdecode(blocks, "utf-8-sig")
        self._path = path
        self._buffer = ""
        self._offset = 0
        self._line_number = 1
        self._row_limit = RowLimit(path)

    def peek_character(self) -> str:
        """Skip whitespace, and return the next character, or "" at the end of the file."""
        while not (match := _NON_WHITESPACE_PATTERN.search(self._buffer, self._offset)):
            self._advance_cursor(len(self._buffer))
            if not self._extend_buffer():
                return ""
        self._advance_cursor(match.start())
        return match[0]

    def accept_character(self, character: str) -> bool:
        """Skip the next character if it is `character`, and return whether it is."""
        is_match = self.peek_character() == character
        self._offset += is_match
        return is_match

    def accept_pattern(self, pattern: re.Pattern[str]) -> bool:
        """Skip the text at the cursor if it matches `pattern`, and return whether it does."""
        self._fill_lookahead()
        if match := pattern.match(self._buffer, self._offset):
            self._advance_cursor(match.end())
        return bool(match)

    def read_object(self) -> tuple[int, dict[str, Any]]:
        """Return the line number and value of the next object."""
        self.peek_character()
        self._row_limit.add_rows(1)
        line_number = self._line_number
        return line_number, validate_json_object(self._decode_value(), self._path, line_number)

    def read_array(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the line number and value of each object of the next array."""
        self._require_character("[")
        self._row_limit.add_rows(1)
        while not self.accept_character("]"):
            yield self.read_object()
            if self.peek_character() != "]":
                self._require_character(",")

    def skip_remaining_members(self) -> None:
        """Move the cursor from the end of an object's member to the end of that object."""
        while self.accept_character(","):
            self._decode_value()
            self._require_character(":")
            self._decode_value()
        self._require_character("}")

    def _require_character(self, character: str) -> None:
        if not self.accept_character(character):
            raise self._create_syntax_error(f"Expecting {character!r}")

    def _create_syntax_error(self, cause: str) -> InputError:
        return InputError(
            f"{self._path}, line {self._line_number}: not valid JSON ({cause}). Correct it, or "
            "export the file again if it is incomplete."
        )

    def _decode_value(self) -> Any:
        self.peek_character()
        self._fill_lookahead()  # a number has no closing character
        previous_error = None
        while True:
            try:
                value, end_offset = _DECODER.raw_decode(self._buffer, self._offset)
            except json.JSONDecodeError as error:
                # More text resolves or moves an error that the end of the buffer caused, unless
                # it is inside a string, whose error is located at the opening quote.
                current_error = (error.msg, error.pos - self._offset)
                is_final = current_error == previous_error and "Unterminated" not in error.msg
                if is_final or not self._extend_buffer():
                    self._advance_cursor(self._offset + current_error[1])
                    raise self._create_syntax_error(error.msg) from None
                previous_error = current_error
            except (RecursionError, ValueError) as error:
                raise create_json_error(error, self._path, self._line_number) from None
            else:
                self._advance_cursor(end_offset)
                return value

    def _advance_cursor(self, offset: int) -> None:
        self._line_number += self._buffer.count("\n", self._offset, offset)
        self._offset = offset

    def _fill_lookahead(self) -> None:
        while len(self._buffer) - self._offset < _LOOKAHEAD_LENGTH and self._extend_buffer():
            pass

    def _extend_buffer(self) -> bool:
        """Double the text after the cursor. Return False if the file has no more."""
        parts = [self._buffer[self._offset :]]
        initial_length = length = len(parts[0])
        if length > MAX_LINE_BYTES:
            raise InputError(
                f"{self._path}, line {self._line_number}: the object is longer than "
                f"{MAX_LINE_BYTES >> 20} MB. Save the rows as a top-level array, or as JSONL."
            )
        try:
            for chunk in self._chunks:
                parts.append(chunk)
                length += len(chunk)
                if length > min(2 * initial_length, MAX_LINE_BYTES):
                    break
        except UnicodeDecodeError as error:
            line_number = self._line_number + sum(part.count("\n") for part in parts)
            line_number += error.object.count(b"\n", 0, error.start)
            raise InputError(
                f"{self._path}, line {line_number}: the text is not UTF-8. Save the file as UTF-8."
            ) from error
        self._buffer, self._offset = "".join(parts), 0
        return length > initial_length
