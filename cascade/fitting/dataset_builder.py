"""Build a `FitDataset` from pairs: splits, accepted labels, repeats and equal answers."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from cascade.config.fit import DatasetOptions
from cascade.data.labels.policy import LabelPolicy
from cascade.data.pair_table import PairTable
from cascade.data.splits import CAL, SPLIT_BY_QUARTER, SPLITS, VAL
from cascade.errors import InputError
from cascade.fitting.dataset import UNUSED, FitDataset, LabelArray
from cascade.fitting.preprocessing.agreement import AnswerComparison, compare_answers
from cascade.fitting.preprocessing.baseline import protect_baseline
from cascade.fitting.preprocessing.contexts import compute_request_hashes
from cascade.fitting.preprocessing.deduplication import deduplicate_prompts
from cascade.fitting.preprocessing.diagnostics import (
    IgnoredLabels,
    InconsistentLabels,
    MissingLargeAnswers,
    RepeatedPrompts,
)
from cascade.fitting.preprocessing.gate_replay import (
    learn_row_scope,
    replay_gate,
    select_token_limit,
)
from cascade.fitting.preprocessing.labels import count_label_sources, read_labels
from cascade.fitting.preprocessing.row_filter import select_fit_rows
from cascade.fitting.savings.verified_rows import select_verified_rows
from cascade.router.scope import Scope
from cascade.utils.array_types import BoolArray, IntArray
from cascade.utils.diagnostics import Diagnostic

_NO_SPLIT = -1
_MIN_FREQUENT_SHARE = 0.001  # of all requests


def build_dataset(
    pairs: PairTable, options: DatasetOptions, *, scopes: Sequence[Scope | None] | None = None
) -> FitDataset:
    """Return the dataset of the rows and labels that `options` selects.

    `scopes` are those of an existing router, one per gated tier. By default they are learned on
    the calibration set.

    With method "ucci", every row is a column of its own, and u and the labels are used as they
    are, because the result must equal that of ucci-router.
    """
    tier_pairs, settings, row_diagnostics = select_fit_rows(pairs, options)
    tier_pairs, verifier_calls, verifier_diagnostics = select_verified_rows(
        tier_pairs, options.verifier
    )
    first_rows = tier_pairs[0]
    request_hashes = compute_request_hashes(first_rows)
    distinct_hashes, prompt_by_request, request_counts = np.unique(
        request_hashes, return_inverse=True, return_counts=True
    )
    split = _assign_splits(first_rows, distinct_hashes, prompt_by_request)
    request_labels = read_labels(tier_pairs, options)

    is_ucci = options.method == "ucci"
    if is_ucci:
        representative_indices = np.argsort(request_hashes, kind="stable")
        correct = request_labels.take(representative_indices, axis=1)
        split = split[prompt_by_request[representative_indices]]
        request_counts = np.ones_like(representative_indices)
        prompt_by_request = np.argsort(representative_indices)
    else:
        representative_indices, correct = deduplicate_prompts(
            tier_pairs, request_labels, prompt_by_request
        )
    if options.val_sample is not None:
        split[np.flatnonzero(split == VAL)[options.val_sample :]] = UNUSED

    cal_indices = representative_indices[split == CAL]
    if scopes is None:
        scopes = [learn_row_scope(rows, cal_indices) for rows in tier_pairs]
    settings = [
        {**tier_settings, "max_tokens": {select_token_limit(rows, cal_indices)}}
        for rows, tier_settings in zip(tier_pairs, settings, strict=True)
    ]
    comparison = compare_answers(tier_pairs, options.extractor)
    # `take` returns C-contiguous arrays, whereas indexing the last axis would not.
    answers = AnswerComparison._make(
        mask.take(representative_indices, axis=-1) for mask in comparison
    )
    policy = LabelPolicy(options.accept_labels)
    source_counts = count_label_sources(tier_pairs)
    dataset = FitDataset(
        source=pairs.source,
        tier_pairs=tier_pairs,
        settings=settings,
        scopes=list(scopes),
        prompt_by_request=prompt_by_request,
        request_agreement=comparison.is_equal[:-1, -1].copy(),
        representative_indices=representative_indices,
        split=split,
        request_counts=request_counts,
        is_frequent=_find_frequent_prompts(request_counts),
        is_eligible=np.ones_like(answers.is_defective[:-1]),
        u=np.array([rows.columns.u[representative_indices] for rows in tier_pairs]),
        correct=correct,
        answers_equal=answers.is_equal,
        answer_empty=answers.is_empty,
        answer_missing=answers.is_missing,
        answer_defective=answers.is_defective,
        answer_invalid=np.zeros_like(answers.is_defective[:-1]),
        extraction_failed=answers.is_extraction_failed,
        is_top_presumed_correct=np.zeros(len(split), dtype=bool),
        label_sources={
            source: count
            for source, count in source_counts.items()
            if policy.accepts_source(source)
        },
        verifier_calls=verifier_calls,
    )
    ignored_labels = [
        IgnoredLabels(source, count)
        for source, count in sorted(source_counts.items())
        if not policy.accepts_source(source)
    ]
    if not is_ucci:
        dataset = dataset.propagate_labels()
    diagnostics = (
        *pairs.diagnostics,
        *row_diagnostics,
        *verifier_diagnostics,
        *ignored_labels,
        *_iter_prompt_diagnostics(dataset, options),
    )
    dataset = replace(dataset, diagnostics=diagnostics)
    if is_ucci:
        return dataset
    return protect_baseline(replay_gate(dataset, options.extractor), options.extractor)


def _find_frequent_prompts(request_counts: IntArray) -> BoolArray:
    if request_counts.max() == 1:
        return np.zeros(len(request_counts), dtype=bool)
    is_above_median = request_counts > np.median(request_counts)
    return is_above_median & (request_counts >= _MIN_FREQUENT_SHARE * request_counts.sum())


def relabel_prompts(
    dataset: FitDataset,
    options: DatasetOptions,
    prompts: Collection[int],
    apply_labels: Callable[[PairTable], PairTable],
) -> FitDataset:
    """Return a copy of `dataset` in which `apply_labels` has labelled the rows of `prompts`.

    The labels are those that `build_dataset` would give with `options`, at the cost of reading only
    these rows. `label_sources`, `is_top_presumed_correct` and `diagnostics` are not updated.
    """
    indices = np.flatnonzero(np.isin(dataset.prompt_by_request, list(prompts)))
    tier_rows = [apply_labels(rows.select_rows(indices)) for rows in dataset.tier_pairs]
    columns, prompt_by_request = np.unique(dataset.prompt_by_request[indices], return_inverse=True)
    _, labels = deduplicate_prompts(tier_rows, read_labels(tier_rows, options), prompt_by_request)
    correct = dataset.correct.copy()
    correct[:, columns] = labels
    relabelled = dataset.replace_labels(correct)
    return relabelled if options.method == "ucci" else relabelled.propagate_labels()


def _assign_splits(
    rows: PairTable, hashes: NDArray[np.uint64], prompt_by_request: IntArray
) -> LabelArray:
    """Return the split of each prompt: that of its `split` column if set, else of its hash."""
    split_by_quarter = np.array(SPLIT_BY_QUARTER, dtype=np.int8)
    split: LabelArray = split_by_quarter[hashes % len(split_by_quarter)]
    stored_splits = rows.map_metadata(
        lambda metadata: SPLITS.index(metadata.split) if metadata.split else _NO_SPLIT, np.int8
    )
    stored_indices = np.flatnonzero(stored_splits != _NO_SPLIT)
    stored_prompts = prompt_by_request[stored_indices]
    split[stored_prompts] = stored_splits[stored_indices]
    conflict_indices = stored_indices[split[stored_prompts] != stored_splits[stored_indices]]
    if len(conflict_indices):
        index = conflict_indices[0]
        repeat_indices = stored_indices[stored_prompts == prompt_by_request[index]]
        other_index = repeat_indices[stored_splits[repeat_indices] != stored_splits[index]][0]
        raise InputError(
            f"{rows.format_location(index)}: this prompt is in split {rows[index].split} here and "
            f"in {rows[other_index].split} at {rows.format_location(other_index)}. Put both rows "
            "in one split, or remove the split column."
        )
    return split


def _iter_prompt_diagnostics(dataset: FitDataset, options: DatasetOptions) -> Iterator[Diagnostic]:
    if repeat_count := len(dataset.tier_pairs[0]) - len(dataset):
        yield RepeatedPrompts(repeat_count)
    has_opposite_labels = dataset.correct[:-1] + dataset.correct[-1] == 1
    inconsistent_count = int((dataset.answers_equal[:-1, -1] & has_opposite_labels).sum())
    if inconsistent_count and options.method != "ucci":
        yield InconsistentLabels(inconsistent_count)
    if missing_count := int(dataset.answer_missing[-1].sum()):
        yield MissingLargeAnswers(missing_count)
