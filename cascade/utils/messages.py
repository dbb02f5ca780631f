"""Format fragments of error messages."""

from collections.abc import Iterable
lazy from difflib import get_close_matches

_MAX_REPR_LENGTH = 60


def format_suggestion(value: str, choices: Iterable[str]) -> str:
    """Return " Did you mean '<choice>'?" for the choice closest to `value`, or "" if none is."""
    matches = get_close_matches(value, list(choices), n=1)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def truncate_repr(value: object) -> str:
    """Return `repr(value)`, truncated with "..." if it is too long to quote in a message."""
    text = repr(value)
    return text if len(text) <= _MAX_REPR_LENGTH else f"{text[: _MAX_REPR_LENGTH - 3]}..."
