"""The values that a fit reads from every pair, as one array per field."""

import io
import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from cascade.comparison.tool_calls import TOOL_CALLS_PREFIX
from cascade.data.answer_hashes import hash_stripped_texts, hash_texts
from cascade.data.splits import compute_stable_hashes, get_prompt_identity
from cascade.data.timestamps import parse_timestamps
from cascade.io.field_types import RAW_NULL
from cascade.io.jsonl import encode_lines
from cascade.io.record_reader import RowBatch
from cascade.io.spill_file import SpillFile
from cascade.schemas.pair import Pair
from cascade.utils.array_types import BoolArray, FloatArray, IntArray


class RowMetadata(NamedTuple):
    """The fields of `Pair` that take few distinct values, under the same names.

    A table stores each distinct combination once, so a predicate on these fields runs once per
    combination instead of once per row.
    """

    stage: str | None
    sampled: bool | None
    split: str | None
    small_model: str | None
    large_model: str | None
    drop_stop_token: bool | None
    server: str | None
    max_tokens: int | None
    finish_reason: str | None
    large_max_tokens: int | None
    large_finish_reason: str | None
    prompts_digest: str | None
    label_source: str | None
    small_correct: int | None
    large_correct: int | None
    application: str | None


class PairLabels(NamedTuple):
    """The fields of `Pair` that a label file or a checker replaces."""

    small_correct: int | None
    large_correct: int | None
    label_source: str | None

    @classmethod
    def from_row(cls, row: Pair | RowMetadata) -> Self:
        return cls(row.small_correct, row.large_correct, row.label_source)


class PairColumns(NamedTuple):
    """Arrays with one element per row."""

    row_offset: IntArray  # of the whole row, as a line of JSON, in the table's `SpillFile`
    row_length: IntArray
    is_relabelled: BoolArray  # the labels in the row's metadata replace those in that line
    id: NDArray[np.object_]
    line_number: IntArray
    metadata_index: IntArray  # index into the table's list of `RowMetadata`
    u: FloatArray  # NaN if the row has no u
    request_hash: IntArray  # `hash_texts` of request_id
    prompt_hash: NDArray[np.uint64]  # equal to `compute_prompt_hash`
    context_hash: IntArray  # of the system prompt, request settings and options; never store it
    time: FloatArray  # `parse_timestamp`: NaN if the row has no valid time
    answer_hash: IntArray  # `hash_stripped_texts`
    large_answer_hash: IntArray
    is_structured: BoolArray  # the row has request options, or an answer may be a tool call
    # The fields of `Pair` with these names. An unknown value is NaN, but 0 for the cache counts.
    prompt_tokens: FloatArray
    cached_tokens: FloatArray
    cache_write_tokens: FloatArray
    completion_tokens: FloatArray
    small_latency_ms: FloatArray
    large_prompt_tokens: FloatArray
    large_cached_tokens: FloatArray
    large_cache_write_tokens: FloatArray
    large_completion_tokens: FloatArray
    large_latency_ms: FloatArray


_CALL_FIELDS = PairColumns._fields[PairColumns._fields.index("prompt_tokens") :]
_get_metadata_values = attrgetter(*RowMetadata._fields)


class PairColumnBuilder:
    """Converts batches of pairs to columns, and appends the whole rows to `spill_file`.

    Metadata indices are consistent across batches.
    """

    def __init__(self, spill_file: SpillFile) -> None:
        self._spill_file = spill_file
        # Looking up a new combination assigns it the next index, without a Python call per row.
        self._metadata_indices: defaultdict[tuple[Any, ...], int] = defaultdict(
            itertools.count().__next__
        )

    def list_metadata(self) -> list[RowMetadata]:
        """Return the distinct metadata seen so far, in the order of `metadata_index`."""
        return [RowMetadata(*values) for values in self._metadata_indices]

    def build_columns(self, batch: RowBatch[Pair]) -> PairColumns:
        rows = batch.rows
        lines = batch.raw_lines or io.BytesIO(encode_lines(rows)).readlines()
        metadata_indices = map(self._metadata_indices.__getitem__, map(_get_metadata_values, rows))
        answers = [row.answer for row in rows]
        large_answers = [row.large_answer for row in rows]
        options = [row.request_options for row in rows]
        lengths = np.fromiter(map(len, lines), np.int64, len(lines))
        return PairColumns(
            row_offset=self._spill_file.write_lines(lines) + lengths.cumsum() - lengths,
            row_length=lengths,
            is_relabelled=np.zeros(len(rows), dtype=bool),
            id=np.fromiter([row.id for row in rows], object, len(rows)),
            line_number=np.fromiter(batch.line_numbers, np.int64, len(rows)),
            metadata_index=np.fromiter(metadata_indices, np.int64),
            u=np.array([row.u for row in rows], dtype=np.float64),
            request_hash=hash_texts([row.request_id for row in rows]),
            prompt_hash=compute_stable_hashes(_list_prompt_identities(rows)),
            context_hash=_hash_contexts(rows, options),
            time=parse_timestamps([row.time for row in rows]),
            answer_hash=hash_stripped_texts(answers),
            large_answer_hash=hash_stripped_texts(large_answers),
            is_structured=_find_structured_rows(options, answers, large_answers),
            **{field: _build_call_column(rows, field) for field in _CALL_FIELDS},
        )


def _build_call_column(rows: Sequence[Pair], field: str) -> FloatArray:
    default = 0.0 if "cache" in field else math.nan
    values = list(map(attrgetter(field), rows))
    if values.count(None) == len(values):  # numpy converts None slowly
        return np.full(len(values), default)
    return np.array([default if value is None else value for value in values], dtype=np.float64)


def _list_prompt_identities(rows: Sequence[Pair]) -> list[str]:
    """Return `get_prompt_identity` of each row, without a Python call if all have a prompt."""
    prompts = [(row.prompt or "").strip() for row in rows]
    return prompts if all(prompts) else [get_prompt_identity(row.prompt, row.id) for row in rows]


def _find_structured_rows(
    options: list[msgspec.Raw], *answer_columns: list[str | None]
) -> BoolArray:
    # Most batches have no such row, which is tested without a Python call per row.
    is_structured = np.zeros(len(options), dtype=bool)
    if options.count(RAW_NULL) < len(options):
        is_structured |= [value != RAW_NULL for value in options]
    for answers in answer_columns:
        if TOOL_CALLS_PREFIX in "".join(filter(None, answers)):
            is_structured |= [TOOL_CALLS_PREFIX in (answer or "") for answer in answers]
    return is_structured


def _hash_contexts(rows: Sequence[Pair], options: list[msgspec.Raw]) -> IntArray:
    fields: tuple[list[Any], ...] = (
        [row.system_prompt for row in rows],
        [row.request_settings for row in rows],
        [row.large_request_settings for row in rows],
        options,
    )
    contexts = zip(*fields, strict=True)
    # Most batches have one context, and comparing is faster than hashing.
    if all(values.count(values[0]) == len(rows) for values in fields):
        return np.full(len(rows), hash(msgspec.json.encode(next(contexts))))
    return np.fromiter(map(hash, map(msgspec.json.encode, contexts)), np.int64, len(rows))
