"""Assign each request to the calibration, validation or test set by a stable hash.

The hash also gives the labelling order. It is part of the stored format: changing it would move
requests between splits. `request_identity` extends it to a prompt with several contexts.
"""

from collections.abc import Iterable
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

type SplitName = Literal["cal", "val", "test"]

SPLITS: tuple[SplitName, ...] = ("cal", "val", "test")
CAL, VAL, TEST = range(len(SPLITS))
SPLIT_BY_QUARTER = (CAL, VAL, VAL, TEST)  # indexed by the prompt hash modulo 4


def get_prompt_identity(prompt: str | None, row_id: str | None) -> str:
    """Return the text that is equal for repeats of a prompt.

    A row without a prompt is identified by `row_id`, so it is a repeat of no other row.
    """
    return (prompt and prompt.strip()) or f"\0{row_id}"


def compute_stable_hash(text: str) -> int:
    """Return a 64-bit hash of `text` that is the same in every process."""
    return xxh3_64_intdigest(text.encode())


def compute_stable_hashes(texts: Iterable[str]) -> NDArray[np.uint64]:
    """Return `compute_stable_hash` of each text, without a Python call per text."""
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, texts)), dtype=np.uint64)


def compute_prompt_hash(prompt: str | None, row_id: str | None) -> int:
    """Return the stable hash of a row's prompt."""
    return compute_stable_hash(get_prompt_identity(prompt, row_id))


def get_split_name(prompt_hash: int) -> SplitName:
    """Return the default split of a prompt."""
    # The low bits select the split. Sorting by hash depends on the high bits, so the labelling
    # order within a split is independent of the split.
    return SPLITS[SPLIT_BY_QUARTER[prompt_hash % 4]]
