"""Hash texts to 64-bit integers, so that numpy can compare many of them at once.

These are Python's salted hashes. They are comparable only within one process: never store them.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from cascade.utils.array_types import BoolArray, IntArray

MISSING_HASH = hash(None)
EMPTY_HASH = hash("")


def hash_texts(texts: Iterable[str | None]) -> IntArray:
    """Return the hash of each text. None gives `MISSING_HASH`, and "" gives `EMPTY_HASH`."""
    return np.fromiter(map(hash, texts), np.int64)


def hash_stripped_texts(texts: Sequence[str | None]) -> IntArray:
    """Return `hash_texts` of the texts without their surrounding whitespace."""
    try:
        return hash_texts(map(str.strip, texts))  # type: ignore[arg-type]
    except TypeError:  # a text is None
        return hash_texts([text and text.strip() for text in texts])


def is_blank(answer_hashes: IntArray) -> BoolArray:
    """Return a mask of the answers that are missing or empty."""
    return (answer_hashes == EMPTY_HASH) | (answer_hashes == MISSING_HASH)
