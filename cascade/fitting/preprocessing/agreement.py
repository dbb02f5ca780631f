"""Compare the answers of all tiers to each request by their extracted values."""

from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from cascade.comparison.extractor import AnswerExtractor
from cascade.data.answer_hashes import MISSING_HASH, hash_texts, is_blank
from cascade.data.pair_table import PairTable, hash_tier_answers
from cascade.fitting.preprocessing.gate_replay import find_finish_defects
from cascade.utils.array_types import BoolArray, IntArray


class AnswerComparison(NamedTuple):
    """The `answer...` and `extraction_failed` masks of `FitDataset`, by request."""

    is_equal: BoolArray
    is_empty: BoolArray
    is_missing: BoolArray
    is_defective: BoolArray
    is_extraction_failed: BoolArray


def compare_answers(
    tier_pairs: Sequence[PairTable], extractor: AnswerExtractor
) -> AnswerComparison:
    """Return which answers have equal values, and which have none."""
    answer_hashes = hash_tier_answers(tier_pairs)
    value_hashes = _hash_values(tier_pairs, answer_hashes, extractor)
    is_empty, is_missing = is_blank(answer_hashes), answer_hashes == MISSING_HASH
    is_defective = find_finish_defects(tier_pairs)
    is_comparable = ~is_blank(value_hashes) & ~is_defective
    is_extraction_failed = ~is_comparable & ~is_empty & ~is_defective
    is_equal = (value_hashes[:, None] == value_hashes) & is_comparable & is_comparable[:, None]
    is_equal |= np.eye(len(value_hashes), dtype=bool)[:, :, None]
    if not extractor.extract and (is_missing[0].all() or is_empty.all()):
        # The file has only scores and labels, so the absence of an answer means nothing.
        is_empty = is_missing = np.zeros_like(is_empty)
    is_defective |= is_empty
    # The top tier is the baseline. Counting its answer as incorrect without a review would lower
    # the measured loss.
    is_empty[-1] = False
    return AnswerComparison(is_equal, is_empty, is_missing, is_defective, is_extraction_failed)


def _hash_values(
    tier_pairs: Sequence[PairTable], answer_hashes: IntArray, extractor: AnswerExtractor
) -> IntArray:
    """Return the hash of each answer's value, decoding only the rows whose texts may not be it."""
    if extractor.extract or extractor.compare != "exact":
        indices = np.arange(len(tier_pairs[0]))
    else:
        indices = np.flatnonzero(np.any([rows.columns.is_structured for rows in tier_pairs], 0))
    if not len(indices):
        return answer_hashes
    value_hashes = answer_hashes.copy()
    columns = [*((rows, "answer") for rows in tier_pairs), (tier_pairs[-1], "large_answer")]
    for tier, (rows, field) in enumerate(columns):
        answers = map(attrgetter(field), rows.select_rows(indices))
        value_hashes[tier, indices] = hash_texts(map(extractor.normalize, answers))
    return value_hashes
