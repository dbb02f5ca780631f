"""Find the large answers whose label must not count in the small model's favour.

A defective large answer is not what the top tier serves, and a mismatch with the reference may be
a matter of format. Counting either as incorrect would hide the small model's errors.
"""

import re
from dataclasses import replace

import numpy as np

from cascade.comparison.extractor import AnswerExtractor
from cascade.data.labels.policy import REFERENCE_SOURCE, normalize_label_source
from cascade.fitting.dataset import UNKNOWN, FitDataset
from cascade.fitting.preprocessing.diagnostics import (
    DefectiveLargeAnswers,
    DoubtfulMismatches,
    FailedLargeExtractions,
)
from cascade.fitting.preprocessing.gate_replay import is_large_answer_truncated
from cascade.schemas.pair import Pair
from cascade.utils.array_types import BoolArray
from cascade.utils.diagnostics import Diagnostic

_MIN_TRUSTED_MATCH_RATE = 0.5
_MAX_REFERENCE_SAMPLE_SIZE = 20_000
_WORD_PATTERN = re.compile(r"\w+")


def protect_baseline(dataset: FitDataset, extractor: AnswerExtractor) -> FitDataset:
    """Return a copy in which no unreliable large answer counts in the small model's favour."""
    is_defective = dataset.answer_defective[-1]
    has_no_value = dataset.extraction_failed[-1]
    is_doubtful = _find_doubtful_mismatches(dataset, extractor) & ~is_defective & ~has_no_value
    diagnostics: list[Diagnostic] = []
    indices = dataset.representative_indices[is_defective & ~dataset.answer_missing[-1]]
    if len(indices):
        metadata = dataset.tier_pairs[-1].select_rows(indices).count_metadata()
        limits = {row.large_max_tokens for row in filter(is_large_answer_truncated, metadata)}
        diagnostics.append(
            DefectiveLargeAnswers(
                len(indices), bool(limits), min(filter(None, limits), default=None)
            )
        )
    if has_no_value.any():
        diagnostics.append(FailedLargeExtractions(int(has_no_value.sum())))
    if is_doubtful.any():
        diagnostics.append(DoubtfulMismatches(int(is_doubtful.sum())))
    # An answer without a value fails its reference whether or not it is correct.
    is_doubtful |= has_no_value & _has_reference_label(dataset)
    return replace(
        dataset,
        is_top_presumed_correct=is_defective | is_doubtful,
        diagnostics=(*dataset.diagnostics, *diagnostics),
    )


def compute_reference_match_rate(dataset: FitDataset) -> float | None:
    """Return the share of complete large answers that match; None without reference labels."""
    is_counted = _has_reference_label(dataset) & ~dataset.answer_defective[-1]
    return float(dataset.correct[-1, is_counted].mean()) if is_counted.any() else None


def _find_doubtful_mismatches(dataset: FitDataset, extractor: AnswerExtractor) -> BoolArray:
    """Return the prompts whose large answer fails its reference, but may well be correct.

    That is so if the answer contains the reference, unless every smaller model failed in the same
    way. If the large model fails most references, it is so for every answer that is not in the
    references' format, that is, not the reference of some other prompt.
    """
    is_doubtful = np.zeros(len(dataset), dtype=bool)
    match_rate = compute_reference_match_rate(dataset)
    if match_rate is None:
        return is_doubtful
    known_references = None
    if match_rate < _MIN_TRUSTED_MATCH_RATE:
        sample = np.arange(len(dataset))[:_MAX_REFERENCE_SAMPLE_SIZE]
        rows = dataset.iter_pairs(-1, sample)
        known_references = {(pair.reference or "").strip() for _, pair in rows} - {""}
    is_different = ~dataset.answers_equal[:-1, -1].all(axis=0)
    is_mismatch = _has_reference_label(dataset) & (dataset.correct[-1] == 0) & is_different
    for prompt, pair in dataset.iter_pairs(-1, np.flatnonzero(is_mismatch)):
        large_text = _get_compared_text(pair.large_answer, extractor)
        if _contains_reference(large_text, pair):
            small_answers = zip(
                dataset.get_answers(prompt)[:-1], dataset.correct[:-1, prompt], strict=True
            )
            is_doubtful[prompt] = any(
                label == 1 or not _contains_reference(_get_compared_text(answer, extractor), pair)
                for answer, label in small_answers
            )
        elif known_references is not None:
            is_doubtful[prompt] = large_text.strip() not in known_references
    return is_doubtful


def _get_compared_text(answer: str | None, extractor: AnswerExtractor) -> str:
    """Return the part of `answer` that `extract` selects. The rest may name any value."""
    if not extractor.extract:
        return answer or ""
    extraction = extractor.extract_fields(answer)
    return ", ".join(str(field.value) for field in extraction.fields) if extraction else ""


def _has_reference_label(dataset: FitDataset) -> BoolArray:
    if REFERENCE_SOURCE not in dataset.label_sources:
        return np.zeros(len(dataset), dtype=bool)
    has_source = dataset.tier_pairs[-1].map_metadata(
        lambda metadata: normalize_label_source(metadata.label_source) == REFERENCE_SOURCE
    )
    return np.asarray(has_source[dataset.representative_indices] & (dataset.correct[-1] != UNKNOWN))


def _contains_reference(answer: str | None, pair: Pair) -> bool:
    """Return whether the words of the pair's reference occur in `answer`, consecutively."""
    reference = _join_words(pair.reference)
    return bool(reference) and f" {reference} " in f" {_join_words(answer)} "


def _join_words(text: str | None) -> str:
    return " ".join(_WORD_PATTERN.findall((text or "").casefold()))
