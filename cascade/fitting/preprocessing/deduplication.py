"""Reduce the requests that repeat a prompt to one representative request."""

from collections.abc import Sequence

import numpy as np

from cascade.data.answer_hashes import is_blank
from cascade.data.labels.policy import LabelPolicy
from cascade.data.pair_table import PairTable, hash_tier_answers
from cascade.fitting.dataset import UNKNOWN, LabelArray
from cascade.utils.array_types import IntArray


def deduplicate_prompts(
    tier_rows: Sequence[PairTable], request_labels: LabelArray, prompt_by_request: IntArray
) -> tuple[IntArray, LabelArray]:
    """Choose the earliest request of each prompt as its representative.

    An unlabelled answer of the representative takes the label of the earliest repeat that has
    exactly the same answer. A person's label takes precedence over one from another source.

    Parameters
    ----------
    tier_rows : sequence of PairTable
        For each gated tier, one row per request.
    request_labels : array of shape (tier, request)
    prompt_by_request : array of shape (request,)
        The prompt index of each request. Every index from 0 to the largest must occur.

    Returns
    -------
    representative_indices : array of shape (prompt,)
    labels : array of shape (tier, prompt)
    """
    request_counts = np.bincount(prompt_by_request)
    representative_indices = np.empty(len(request_counts), dtype=np.int64)
    representative_indices[prompt_by_request] = np.arange(len(prompt_by_request))
    if len(request_counts) == len(prompt_by_request):
        return representative_indices, request_labels.take(representative_indices, axis=1)

    repeat_indices = _sort_by_arrival(
        tier_rows[0], np.flatnonzero(request_counts[prompt_by_request] > 1)
    )
    repeat_prompts = prompt_by_request[repeat_indices]
    repeated_prompts, earliest_positions, group_indices = np.unique(
        repeat_prompts, return_index=True, return_inverse=True
    )
    representative_indices[repeated_prompts] = repeat_indices[earliest_positions]
    # For each repeat, the position of its prompt's representative in `repeat_indices`.
    representative_positions = earliest_positions[group_indices]

    accepts_source = LabelPolicy().accepts_source
    is_human_row = np.array(
        [
            rows.map_metadata(lambda row: accepts_source(row.label_source), bool)
            for rows in tier_rows
        ]
    )[:, repeat_indices]
    labels = request_labels.take(representative_indices, axis=1)
    for tier, answer_hashes in enumerate(hash_tier_answers(tier_rows)[:, repeat_indices]):
        repeat_labels = request_labels[tier, repeat_indices]
        is_label_source = (
            (repeat_labels != UNKNOWN)
            & (answer_hashes == answer_hashes[representative_positions])
            & ~is_blank(answer_hashes)
        )
        # A middle tier's answer is in two rows.
        is_human = is_human_row[max(tier - 1, 0) : tier + 1].any(axis=0)
        sources = np.flatnonzero(is_label_source)
        sources = sources[np.argsort(~is_human[sources], kind="stable")]
        target_prompts, first_sources = np.unique(repeat_prompts[sources], return_index=True)
        labels[tier, target_prompts] = repeat_labels[sources[first_sources]]
    return representative_indices, labels


def _sort_by_arrival(rows: PairTable, indices: IntArray) -> IntArray:
    """Return `indices` ordered by time and id."""
    arrivals = sorted(
        (row.time or "", row.id, index)
        for index, row in zip(indices.tolist(), rows.select_rows(indices), strict=True)
    )
    return np.array([index for _, _, index in arrivals])
