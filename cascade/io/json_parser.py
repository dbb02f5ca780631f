"""Parse JSON that a typed decoder rejected, or explain why it is invalid."""

import gc
import json
from typing import Any

import msgspec

from cascade.errors import InputError
from cascade.io.files import PathLike, decode_text

MAX_NESTING_DEPTH = 100
_DOS_END_OF_FILE = "\x1a"


def parse_json_line(line: bytes, path: PathLike, line_number: int) -> dict[str, Any] | None:
    """Return the JSON object in `line`, or None if it is blank. Raise `InputError` otherwise."""
    text = decode_text(line, path, line_number).strip().strip(_DOS_END_OF_FILE)
    if not text:
        return None
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {line_number}: not valid JSON ({error.msg}, column {error.colno}). "
            "Each line must be one complete JSON object and end in LF or CRLF. If the file is a "
            "table, its name must end in .csv, .tsv or .xlsx."
        ) from None
    except (RecursionError, ValueError) as error:
        raise create_json_error(error, path, line_number) from None
    return validate_json_object(value, path, line_number)


def validate_json_object(value: Any, path: PathLike, line_number: int) -> dict[str, Any]:
    """Return `value`, which `json` decoded. Raise `InputError` unless it is a valid row."""
    try:
        check_nesting_depth(value)
        msgspec.json.encode(value)  # rejects the unpaired surrogates that `json` accepts
    except (RecursionError, ValueError) as error:
        raise create_json_error(error, path, line_number) from None
    if not isinstance(value, dict):
        raise InputError(
            f"{path}, line {line_number}: not a JSON object. Write each row as {{...}}."
        )
    return value


def create_json_error(error: Exception, path: PathLike, line_number: int) -> InputError:
    """Return the `InputError` for an `error` that well-formed JSON caused."""
    if isinstance(error, RecursionError):
        message = f"nested more than {MAX_NESTING_DEPTH} levels deep. Flatten the value."
    elif isinstance(error, UnicodeEncodeError):
        message = "a \\u escape is an unpaired surrogate. Delete it or complete the pair."
    else:  # an integer with more digits than Python converts
        message = f"{str(error).partition(';')[0]}. Shorten the number."
    return InputError(f"{path}, line {line_number}: {message}")


def is_truncated_line(line: bytes) -> bool:
    """Return whether an invalid `line` looks like the last row of an interrupted writer.

    A file with CR line endings is also read as one unterminated line, but it is not truncated.
    """
    return line.startswith(b"{") and not line.endswith(b"\n") and b"}\r{" not in line


def check_nesting_depth(value: Any) -> None:
    """Raise `RecursionError`, as `json` does at its own limit, above `MAX_NESTING_DEPTH`.

    `value` consists of dicts, lists and scalars.
    """
    values = [value]
    for _ in range(MAX_NESTING_DEPTH):
        # The items of all containers of one level, several times faster than a comprehension.
        if not (values := gc.get_referents(*values)):
            return
    if any(isinstance(child, dict | list) for child in values):
        raise RecursionError
