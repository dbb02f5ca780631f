"""Read the labels that count from the rows of each tier."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from cascade.comparison.extractor import AnswerExtractor
from cascade.config.fit import DatasetOptions
from cascade.data.labels.policy import REFERENCE_SOURCE, LabelPolicy, normalize_label_source
from cascade.data.labels.reference import compute_reference_labels
from cascade.data.pair_columns import RowMetadata
from cascade.data.pair_table import PairTable
from cascade.errors import InputError
from cascade.fitting.dataset import UNKNOWN, LabelArray


def read_labels(tier_rows: Sequence[PairTable], options: DatasetOptions) -> LabelArray:
    """Return labels of shape (tier, request): 1, 0, or `UNKNOWN` where no label counts.

    Raises `InputError` if the two rows of a request give the strong tier different labels.
    """
    policy = LabelPolicy(options.accept_labels)

    def get_accepted_labels(row: RowMetadata) -> list[int]:
        if not policy.accepts_source(row.label_source):
            return [UNKNOWN, UNKNOWN]
        labels = (row.small_correct, row.large_correct)
        return [UNKNOWN if label is None else label for label in labels]

    correct = np.full((len(tier_rows) + 1, len(tier_rows[0])), UNKNOWN, dtype=np.int8)
    for tier, rows in enumerate(tier_rows):
        pair_labels = rows.map_metadata(get_accepted_labels, np.int8).T
        # With two gated tiers, the strong tier is the large model of one row and the small model
        # of the other. One label is 1 and the other is 0 exactly where their sum is 1.
        conflict_indices = np.flatnonzero(pair_labels[0] + correct[tier] == 1)
        if len(conflict_indices):
            index = int(conflict_indices[0])
            raise InputError(
                f"{rows.format_location(index)}: small_correct differs from the large_correct at "
                f"{tier_rows[0].format_location(index)}, but both label the strong tier's "
                "answer. Give them the same value."
            )
        correct[tier : tier + 2] = np.maximum(correct[tier : tier + 2], pair_labels)
    if (options.extract or options.compare != "exact") and policy.accepts_source(REFERENCE_SOURCE):
        return _apply_reference_matches(correct, tier_rows, options.extractor)
    return correct


def _apply_reference_matches(
    correct: LabelArray, tier_rows: Sequence[PairTable], extractor: AnswerExtractor
) -> LabelArray:
    """Return `correct` with its reference labels derived again under `extractor`.

    `pair` may have used other options. `compare` alone can only turn a 0 into a 1, whereas a label
    for another part of the answer says nothing about the extracted one.
    """
    is_replaced = correct != UNKNOWN if extractor.extract else correct == 0
    for rows in tier_rows:
        is_replaced &= rows.map_metadata(_has_reference_source, bool)
    indices = np.flatnonzero(is_replaced.any(axis=0))
    matches = correct.copy()
    selected_rows = [rows.select_rows(indices) for rows in tier_rows]
    for index, *request_rows in zip(indices.tolist(), *selected_rows, strict=True):
        if reference := request_rows[0].reference:
            answers = [*(row.answer for row in request_rows), request_rows[-1].large_answer]
            matches[:, index] = compute_reference_labels(answers, reference, extractor)
    return np.where(is_replaced, matches, correct)


def _has_reference_source(row: RowMetadata) -> bool:
    return normalize_label_source(row.label_source) == REFERENCE_SOURCE


def count_label_sources(tier_pairs: Sequence[PairTable]) -> Counter[str]:
    """Return the number of labelled rows by normalized `label_source`, accepted or not."""
    source_counts: Counter[str] = Counter()
    for rows in tier_pairs:
        for metadata, row_count in rows.count_metadata().items():
            if (metadata.small_correct, metadata.large_correct) != (None, None):
                source_counts[normalize_label_source(metadata.label_source)] += row_count
    return source_counts
