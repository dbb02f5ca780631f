"""Parse, locate and serialize the JSON values in an answer."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

lazy import msgspec

type Span = tuple[int, int]  # the start and end index of a substring

MAX_DEPTH = 64
_FENCE_PATTERN = re.compile(r"```[\w+-]*+\s*+(.*?)(?:\n[ \t]*+```|```[ \t\r]*+$)", re.S | re.M)
_SEPARATOR_PATTERN = re.compile(r"[\s,:]*")
_MAX_FENCE_COUNT = 16
_decode_prefix = json.JSONDecoder().raw_decode


def parse_json(text: str) -> Any:
    """Return the value of `text`. Raise `ValueError` unless it is strictly valid JSON."""
    try:
        return msgspec.json.decode(text)
    except RecursionError:
        raise ValueError("The JSON value is nested too deeply.") from None


def find_json(text: str) -> tuple[Any, int]:
    """Return the JSON value of `text`, or of its last code fence with one, and its start index.

    Raise `ValueError` if there is none.
    """
    try:
        return parse_json(text), len(text) - len(text.lstrip())
    except ValueError:
        if text.count("```") > 2 * _MAX_FENCE_COUNT:  # each unclosed fence is scanned to the end
            raise
    for fence in reversed(list(_FENCE_PATTERN.finditer(text))):
        try:
            return parse_json(fence[1]), fence.start(1)
        except ValueError:
            continue
    raise ValueError("The text contains no JSON value.")


def get_json_field(value: Any, path: Sequence[str]) -> Any:
    """Return the member of `value` at `path`. Raise `LookupError` if there is none."""
    for key in path:
        if isinstance(value, list) and key.isdecimal():
            value = value[int(key)]
        elif isinstance(value, dict):
            value = value[key]
        else:
            raise KeyError(key)
    return value


def decode_next_value(text: str, index: int) -> tuple[Any, Span]:
    """Return the JSON value that follows the separators at `index`, and its span."""
    start = _skip_separators(text, index)
    value, end = _decode_prefix(text, start)
    return value, (start, end)


def iter_member_spans(text: str, start: int) -> Iterator[tuple[str, Span]]:
    """Yield the key or index, and the span, of each member of the valid container at `start`."""
    is_object = text[start] == "{"
    index, end = 0, start + 1
    while text[start := _skip_separators(text, end)] not in "]}":
        key = str(index)
        if is_object:
            key, end = _decode_prefix(text, start)
            start = _skip_separators(text, end)
        _, end = _decode_prefix(text, start)
        yield key, (start, end)
        index += 1


def find_field_span(text: str, start: int, path: Sequence[str]) -> Span:
    """Return the span of the existing member at `path` in the container at `start`."""
    end = start
    for key in path:
        start, end = dict(iter_member_spans(text, start))[key]  # the last duplicate key applies
    return start, end


def normalize_value(
    value: Any, normalize_string: Callable[[str], str] = str, depth: int = 0
) -> Any:
    """Return `value` with sorted keys, normalized strings, and integral floats as integers.

    Raise `ValueError` if it is nested more than `MAX_DEPTH` levels deep.
    """
    if isinstance(value, str):
        return normalize_string(value)
    if depth > MAX_DEPTH:
        raise ValueError(f"The value is nested more than {MAX_DEPTH} levels deep.")
    if isinstance(value, dict):
        return {
            key: normalize_value(value[key], normalize_string, depth + 1) for key in sorted(value)
        }
    if isinstance(value, list | tuple):
        return [normalize_value(item, normalize_string, depth + 1) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def format_json(value: Any) -> str:
    """Serialize `value` on one line, with a space after each comma and colon."""
    return msgspec.json.format(msgspec.json.encode(value), indent=0).decode()


def _skip_separators(text: str, index: int) -> int:
    match = _SEPARATOR_PATTERN.match(text, index)
    assert match is not None
    return match.end()
