"""Align texts on the parts that they all share, as a patience diff does for two texts."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence

type Column = list[str]  # one value per text; the concatenation of the columns is the texts

# Scripts that are written without spaces lie above this range, and each character is a token.
_WORD_CHARACTER = r"[0-9A-Za-z_\u00c0-\u0dff\u1e00-\u1fff]"
TOKEN_PATTERN = re.compile(rf"{_WORD_CHARACTER}+|.", re.DOTALL)
_WORD_INTERIOR = re.compile(rf"(?<={_WORD_CHARACTER}){_WORD_CHARACTER}")
_ANCHOR_TOKEN_COUNTS = (12, 6, 3, 1)
_MAX_TOKENIZED_TEXTS = 4
_MAX_COLUMN_COUNT = 200


def align_texts(texts: Sequence[str]) -> list[Column]:
    """Split `texts` into columns. A column is either constant, or shares no further text."""
    columns: list[Column] = []
    pending = [list(texts)]
    while pending:
        column = pending.pop()
        has_capacity = len(columns) + len(pending) < _MAX_COLUMN_COUNT
        if has_capacity and not is_constant(column) and (parts := _split_column(column)):
            pending.extend(part for part in reversed(parts) if any(part))
        elif columns and is_constant(column) and is_constant(columns[-1]):
            columns[-1] = [columns[-1][0] + column[0]] * len(column)
        else:
            columns.append(column)
    return columns


def is_constant(column: Column) -> bool:
    return column.count(column[0]) == len(column)


def _split_column(values: Column) -> tuple[Column, ...] | None:
    """Split at the common prefix, or else the common suffix, or else an anchor."""
    if length := _find_prefix_length(values):
        return [values[0][:length]] * len(values), [value[length:] for value in values]
    if length := _find_prefix_length([value[::-1] for value in values]):
        return [value[:-length] for value in values], [values[0][-length:]] * len(values)
    if anchor := next(_iter_anchors(values), None):
        return tuple(map(list, zip(*(value.partition(anchor) for value in values), strict=True)))
    return None


def _find_prefix_length(values: Column) -> int:
    """Return the length of the longest common prefix that splits no word."""
    first, last = min(values), max(values)  # every other value sorts between these
    length = bisect_left(
        range(len(first)), True, key=lambda end: not last.startswith(first[: end + 1])
    )
    while length and any(_WORD_INTERIOR.match(value, length) for value in values):
        length -= 1
    return length


def _iter_anchors(values: Column) -> Iterator[str]:
    """Yield the token sequences that occur exactly once in every value, the longest first."""
    shortest_values = sorted(dict.fromkeys(values), key=len)[:_MAX_TOKENIZED_TEXTS]
    token_lists = [TOKEN_PATTERN.findall(value) for value in shortest_values]
    for size in _ANCHOR_TOKEN_COUNTS:
        first, *others = (list_ngrams(tokens, size) for tokens in token_lists)
        shared = set(first).intersection(*others)
        for ngram in dict.fromkeys(filter(shared.__contains__, first)):
            anchor = "".join(ngram)
            # A single space or hyphen is more probably part of a value, such as a full name.
            if anchor not in " -" and all(value.count(anchor) == 1 for value in values):
                yield anchor


def list_ngrams(tokens: Sequence[str], size: int) -> list[tuple[str, ...]]:
    """Return each run of `size` consecutive tokens."""
    return list(zip(*(tokens[start:] for start in range(size)), strict=False))
