"""Group rows by their system prompt and request settings, and identify repeated requests."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascade.data.pair_table import PairTable
from cascade.data.request_identity import compute_context_hash, compute_request_hash
from cascade.schemas.pair import Pair
from cascade.utils.array_types import IntArray


def map_contexts(
    rows: PairTable, indices: IntArray, function: Callable[[Pair], Any], dtype: type
) -> NDArray[Any]:
    """Return `function` of the rows at `indices`, decoding one row per distinct context.

    `function` may read only a pair's system prompt, request settings and request options.
    """
    _, first_positions, context_indices = np.unique(
        rows.columns.context_hash[indices], return_index=True, return_inverse=True
    )
    order = np.argsort(indices[first_positions])  # rows are decoded fastest in file order
    values: NDArray[Any] = np.empty(len(order), dtype)
    distinct_rows = rows.select_rows(indices[first_positions[order]])
    values[order] = np.fromiter(map(function, distinct_rows), dtype, len(order))
    return values[context_indices]


def has_single_context(rows: PairTable) -> bool:
    """Return whether all rows have the same system prompt, request settings and options."""
    return bool((rows.columns.context_hash == rows.columns.context_hash[0]).all())


def compute_request_hashes(rows: PairTable) -> NDArray[np.uint64]:
    """Return `compute_request_hash` of each row. A prompt's earliest row has its first context."""
    columns = rows.columns
    if has_single_context(rows):
        return columns.prompt_hash
    _, prompts, counts = np.unique(columns.prompt_hash, return_inverse=True, return_counts=True)
    indices = sort_by_time(rows, np.flatnonzero(counts[prompts] > 1))
    context_hashes = map_contexts(rows, indices, compute_context_hash, np.uint64)
    _, first_positions, groups = np.unique(prompts[indices], return_index=True, return_inverse=True)
    request_hashes = columns.prompt_hash.copy()
    hashes = map(
        compute_request_hash,
        columns.prompt_hash[indices].tolist(),
        context_hashes.tolist(),
        context_hashes[first_positions[groups]].tolist(),
        strict=True,
    )
    request_hashes[indices] = np.fromiter(hashes, np.uint64, len(indices))
    return request_hashes


def sort_by_time(rows: PairTable, indices: IntArray) -> IntArray:
    """Return `indices` by time and then by line number. Rows without a time come first."""
    times = np.nan_to_num(rows.columns.time[indices], nan=-np.inf)
    return indices[np.lexsort((rows.columns.line_number[indices], times))]
