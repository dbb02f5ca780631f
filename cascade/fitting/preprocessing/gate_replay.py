"""Find the answers that the gate escalates whatever their score, by the gate's own rules."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from cascade.comparison.extractor import AnswerExtractor
from cascade.data.pair_columns import RowMetadata
from cascade.data.pair_table import PairTable
from cascade.fitting.dataset import FitDataset
from cascade.fitting.preprocessing.contexts import has_single_context, map_contexts
from cascade.fitting.preprocessing.diagnostics import (
    DefectiveSmallAnswers,
    FailedSmallExtractions,
    InvalidSmallAnswers,
    LongAnswers,
    OutOfScopePrompts,
)
from cascade.llm.answer_defects import AnswerDefect, find_answer_defect
from cascade.llm.validation import validate_answer
from cascade.router.scope import RequestContext, Scope, learn_scope
from cascade.schemas.pair import Pair
from cascade.schemas.row_details import (
    decode_request_options,
    decode_token_logprobs,
    decode_tokens,
    get_options_identity,
)
from cascade.utils.array_types import BoolArray, IntArray
from cascade.utils.diagnostics import Diagnostic

_MAX_SCOPE_SAMPLE_SIZE = 20_000
# A token limit that truncates a smaller share of the answers belongs to a few unusual clients.
_MIN_TRUNCATED_SHARE = 0.002
_NON_EMPTY_ANSWER = "answer"


def replay_gate(dataset: FitDataset, extractor: AnswerExtractor) -> FitDataset:
    """Return a copy in which the answers that the gate always escalates are not eligible."""
    dataset = _replay_validation(dataset, extractor)
    indices = dataset.representative_indices
    diagnostics: list[Diagnostic] = []
    # The gate sends a request to the top tier if it is outside the scope of any gated tier.
    is_out_of_scope = np.zeros(len(dataset), dtype=bool)
    for rows, scope in zip(dataset.tier_pairs, dataset.scopes, strict=True):
        if scope is not None:
            is_out_of_scope |= find_out_of_scope_rows(rows, indices, scope)
    if is_out_of_scope.any():
        diagnostics.append(OutOfScopePrompts(int(is_out_of_scope.sum())))
    is_escalated = dataset.answer_defective[:-1] | dataset.answer_invalid | is_out_of_scope
    # A failed call is reported as a prompt without a score.
    is_failed_call = dataset.answer_missing[:-1] & np.isnan(dataset.u)
    if defect_count := int((dataset.answer_defective[:-1] & ~is_failed_call).sum()):
        diagnostics.append(DefectiveSmallAnswers(defect_count))
    for tier, rows in enumerate(dataset.tier_pairs):
        token_limit = dataset.get_setting(tier, "max_tokens")
        is_long = _find_long_answers(rows, token_limit)[indices] & ~is_escalated[tier]
        if is_long.any():
            diagnostics.append(LongAnswers(int(is_long.sum()), token_limit))
        is_escalated[tier] |= is_long
    u = np.where(is_escalated, np.nan, dataset.u) if is_escalated.any() else dataset.u
    return replace(
        dataset, is_eligible=~is_escalated, u=u, diagnostics=(*dataset.diagnostics, *diagnostics)
    )


def _replay_validation(dataset: FitDataset, extractor: AnswerExtractor) -> FitDataset:
    """Return a copy with `answer_invalid` and `is_validated` set."""
    is_invalid = np.zeros_like(dataset.answer_invalid)
    failure_counts: Counter[str] = Counter()
    is_validated = False
    for tier, rows in enumerate(dataset.tier_pairs):
        is_structured = rows.columns.is_structured[dataset.representative_indices]
        prompts = np.flatnonzero(is_structured & ~dataset.answer_defective[tier])
        for prompt, pair in dataset.iter_pairs(tier, prompts):
            is_validated |= bool(get_options_identity(pair))
            if failure := validate_answer(pair.answer, decode_request_options(pair)):
                is_invalid[tier, prompt] = True
                failure_counts[failure] += 1
    diagnostics = list(dataset.diagnostics)
    if failure_counts:
        diagnostics.append(InvalidSmallAnswers(tuple(sorted(failure_counts.items()))))
    # Without `extract`, the gate does not normalize an answer, so it can keep one with no value.
    if extractor.description:
        if failure_count := int((dataset.extraction_failed[:-1] & ~is_invalid).sum()):
            diagnostics.append(FailedSmallExtractions(failure_count, extractor.description))
        is_invalid |= dataset.extraction_failed[:-1]
    return replace(
        dataset,
        answer_invalid=is_invalid,
        is_validated=is_validated or bool(failure_counts),
        diagnostics=tuple(diagnostics),
    )


def find_finish_defects(tier_pairs: Sequence[PairTable]) -> BoolArray:
    """Return which answers were truncated or filtered, of shape (tier, request)."""
    gated_defects = [
        rows.map_metadata(lambda metadata: bool(_get_defect(metadata.finish_reason)))
        for rows in tier_pairs
    ]
    top_defects = tier_pairs[-1].map_metadata(
        lambda metadata: bool(_get_defect(metadata.large_finish_reason))
    )
    return np.array([*gated_defects, top_defects])


def _get_defect(finish_reason: str | None) -> AnswerDefect | None:
    return find_answer_defect(_NON_EMPTY_ANSWER, finish_reason)


def is_large_answer_truncated(metadata: RowMetadata) -> bool:
    return _get_defect(metadata.large_finish_reason) is AnswerDefect.TRUNCATED


def learn_row_scope(rows: PairTable, indices: IntArray) -> Scope:
    """Return the scope of the rows at `indices`. A long list must be in random order."""
    contexts = map_contexts(rows, indices[:_MAX_SCOPE_SAMPLE_SIZE], _get_context, object)
    _, first_positions, counts = np.unique(
        rows.columns.context_hash[indices[:_MAX_SCOPE_SAMPLE_SIZE]],
        return_index=True,
        return_counts=True,
    )
    # The hashes are salted, so the contexts are put in an order that every process shares.
    order = np.argsort(first_positions)
    return learn_scope(zip(contexts[first_positions[order]], counts[order].tolist(), strict=True))


def find_out_of_scope_rows(rows: PairTable, indices: IntArray, scope: Scope) -> BoolArray:
    """Return whether each row at `indices` is outside `scope`."""

    def is_out_of_scope(pair: Pair) -> bool:
        return scope.find_mismatch(_get_context(pair)) is not None

    if has_single_context(rows):
        return np.full(len(indices), is_out_of_scope(rows[0]))
    return map_contexts(rows, indices, is_out_of_scope, bool)


def _get_context(pair: Pair) -> RequestContext:
    return RequestContext(pair.system_prompt, pair.request_settings, pair.large_request_settings)


def select_token_limit(rows: PairTable, cal_indices: IntArray) -> int | None:
    """Return the largest token count up to which the rows show every answer; None for any count.

    A truncated answer counts as escalated, but under a higher limit the gate could keep it
    untested. The result is therefore the lowest limit that truncated a noticeable share of the
    calibration rows, or else the highest limit. The gate escalates longer answers.
    """
    limits = {metadata.max_tokens for metadata in rows.count_metadata()}
    if len(limits) == 1:
        return limits.pop()
    truncated_counts = sorted(
        (metadata.max_tokens, count)
        for metadata, count in rows.select_rows(cal_indices).count_metadata().items()
        if metadata.max_tokens and _get_defect(metadata.finish_reason) is AnswerDefect.TRUNCATED
    )
    truncated_count = 0
    for limit, count in truncated_counts:
        truncated_count += count
        if truncated_count > _MIN_TRUNCATED_SHARE * len(cal_indices):
            return limit
    return None if None in limits else max(filter(None, limits))


def _find_long_answers(rows: PairTable, token_limit: int | None) -> BoolArray:
    """Return which rows were generated under a higher limit, and may exceed `token_limit`."""
    is_long: BoolArray = rows.map_metadata(
        lambda metadata: token_limit is not None and (metadata.max_tokens or np.inf) > token_limit
    )
    indices = np.flatnonzero(is_long)
    is_long[indices] = [
        _estimate_token_count(pair) > (token_limit or 0) for pair in rows.select_rows(indices)
    ]
    return is_long


def _estimate_token_count(pair: Pair) -> int:
    """Return the number of logged tokens or, without logprobs, an upper bound for it."""
    if tokens := decode_tokens(pair) or decode_token_logprobs(pair):
        return len(tokens)
    logprobs = msgspec.json.decode(pair.top2_logprobs)
    return len(logprobs) if isinstance(logprobs, list) else len((pair.answer or "").encode()) + 1
