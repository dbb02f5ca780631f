"""Read the values of a record, which a table or a database stores as text."""

import hashlib
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any

import msgspec

from cascade.data.timestamps import parse_timestamp
from cascade.io.json_parser import check_nesting_depth
from cascade.llm.completion import decode_json

type Fields = Mapping[str, Any]

_MAX_UNIX_SECONDS = 1e11  # the year 5138; a larger number is in a smaller unit
_NULL_TEXTS = ("", "null", "NULL", "None")
_JSON_START_PATTERN = re.compile(r'\s*(\[\s*\{|\{\s*")')


def normalize_fields(values: Fields) -> dict[str, Any]:
    """Return the values that are not null, under keys in lowercase without separators.

    `startTime`, `start_time` and `Start Time` all become `starttime`.
    """
    return {
        _normalize_key(key): value
        for key, value in values.items()
        if value is not None and value not in _NULL_TEXTS
    }


@lru_cache(maxsize=1024)
def _normalize_key(key: str) -> str:
    return re.sub(r"[\s_-]", "", key.lower())


def parse_embedded_json(value: Any) -> Any:
    """Return the object or list that the text `value` encodes. Any other value is unchanged."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"{', '"[')):
        with suppress(ValueError, RecursionError):
            parsed = decode_json(value)
            check_nesting_depth(parsed)
            # An export may encode a text column that already holds JSON.
            parsed = parse_embedded_json(parsed) if isinstance(parsed, str) else parsed
            return value if isinstance(parsed, str) else parsed
    return value


def is_broken_json(value: Any) -> bool:
    """Return whether a result of `parse_embedded_json` is text that starts as JSON does."""
    return isinstance(value, str) and _JSON_START_PATTERN.match(value) is not None


def parse_object(value: Any) -> dict[str, Any]:
    """Return `value` as an object, which is empty if `value` is not one."""
    parsed = parse_embedded_json(value)
    return parsed if isinstance(parsed, dict) else {}


def parse_time(value: Any) -> float | None:
    """Return the timestamp of an ISO 8601 time, or of a Unix time in s, ms, us or ns."""
    try:
        timestamp = float(value)
    except TypeError, ValueError:
        timestamp = parse_timestamp(str(value).strip())
    if not (math.isfinite(timestamp) and timestamp > 0):
        return None
    while timestamp > _MAX_UNIX_SECONDS:
        timestamp /= 1000
    return timestamp


def compute_latency_ms(start_timestamp: float | None, end_time: Any) -> int | None:
    end_timestamp = parse_time(end_time)
    if start_timestamp is None or end_timestamp is None or end_timestamp <= start_timestamp:
        return None
    return round((end_timestamp - start_timestamp) * 1000)


def parse_count(value: Any) -> int | None:
    """Return a token count as an integer, or None if `value` is not a finite number."""
    with suppress(OverflowError, TypeError, ValueError):
        return int(float(value))
    return None


def parse_name(value: Any) -> str | None:
    return (value.strip() or None) if isinstance(value, str) else None


def compute_content_digest(value: Any) -> str:
    """Return an identity for a record that has no unique ID."""
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:32]
