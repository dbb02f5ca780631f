"""Select the rows of a pair table that belong to a fit."""

from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from cascade.config.fit import DatasetOptions
from cascade.config.stages import BOTH_STAGES
from cascade.data.answer_hashes import MISSING_HASH, is_blank
from cascade.data.pair_columns import RowMetadata
from cascade.data.pair_table import PairTable
from cascade.data.timestamps import format_timestamp, parse_timestamp
from cascade.errors import InputError
from cascade.fitting.dataset import TierSettings
from cascade.fitting.preprocessing.diagnostics import (
    ConcurrentServers,
    DemoPairs,
    EarlierPairs,
    OtherStagePairs,
    RequestsWithoutFastTier,
    UnsampledPairs,
)
from cascade.llm.model_names import is_same_model
from cascade.schemas.demo import DEMO_TIME_RANGE, is_demo_row
from cascade.utils.array_types import IntArray
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.messages import truncate_repr

# Fields that must have one value in all rows of a stage, each with the fix for a mix.
_FIX_BY_UNIFORM_FIELD = frozendict(
    small_model="Set small_model to one of them.",
    large_model="Set large_model to one of them.",
    drop_stop_token="u depends on this setting. Set `since` to the time at which it last changed.",
)
_MODEL_FIELDS = ("small_model", "large_model")
_MAX_LISTED_VALUES = 5


class RowSelection(NamedTuple):
    """For each gated tier, one row per request. Row `i` is the same request in every tier."""

    tier_pairs: list[PairTable]
    settings: list[TierSettings]
    diagnostics: list[Diagnostic]


def select_fit_rows(pairs: PairTable, options: DatasetOptions) -> RowSelection:
    """Return the sampled rows of the stages, models and period that `options` names."""
    tier_pairs: list[PairTable] = []
    pairs, diagnostics = _exclude_demo_rows(pairs)
    for stage in options.stages:
        stage_rows = _select_stage(pairs, stage, options)
        if options.stage != BOTH_STAGES and len(stage_rows) < len(pairs):
            diagnostics.append(OtherStagePairs(len(pairs) - len(stage_rows)))
        if stage == options.stages[0]:
            stage_rows = _select_model(stage_rows, "small_model", options.small_model)
        if stage == options.stages[-1]:
            stage_rows = _select_model(stage_rows, "large_model", options.large_model)
        sampled_rows = _select_sampled(stage_rows)
        if len(sampled_rows) < len(stage_rows):
            diagnostics.append(UnsampledPairs(len(stage_rows) - len(sampled_rows)))
        tier_pairs.append(sampled_rows)

    # A request's time is that of its first tier, so that `since` never separates its rows.
    sampled_count = len(tier_pairs[0])
    strong_only_count = len(tier_pairs[-1]) - sampled_count
    if options.since_time is not None:
        since = options.since_time.timestamp()
        tier_pairs[0] = _select_since(tier_pairs[0], since)
        if excluded_count := sampled_count - len(tier_pairs[0]):
            diagnostics.append(EarlierPairs(excluded_count, format_timestamp(since)))

    if options.stage == BOTH_STAGES:
        fast_rows, strong_rows = tier_pairs
        tier_pairs = [fast_rows, _align_strong_rows(fast_rows, strong_rows)]
        if strong_only_count > 0:
            diagnostics.append(RequestsWithoutFastTier(strong_only_count))

    settings = [_collect_settings(rows) for rows in tier_pairs]
    diagnostics += [
        ConcurrentServers(len(tier_settings["server"]))
        for tier_settings in settings
        if len(tier_settings["server"]) > 1
    ]
    return RowSelection(tier_pairs, settings, diagnostics)


def _exclude_demo_rows(pairs: PairTable) -> tuple[PairTable, list[Diagnostic]]:
    """Remove the demo's rows from a file into which version 0.1.0 merged them with the user's."""
    first_time, last_time = map(parse_timestamp, DEMO_TIME_RANGE)
    indices = np.flatnonzero((pairs.columns.time >= first_time) & (pairs.columns.time <= last_time))
    demo_indices = indices[np.fromiter(map(is_demo_row, pairs.select_rows(indices)), bool)]
    if len(demo_indices) in (0, len(pairs)):
        return pairs, []
    user_rows = pairs.select_rows(np.delete(np.arange(len(pairs)), demo_indices))
    return user_rows, [DemoPairs(len(demo_indices))]


def _select_since(rows: PairTable, since: float) -> PairTable:
    times = rows.columns.time
    indices = np.flatnonzero(times >= since)
    if len(indices):
        return rows.select_rows(indices)
    if np.isnan(times).all():
        cause = "no pair has an ISO 8601 time. Leave `since` unset"
    else:
        cause = f"the latest pair is from {format_timestamp(np.nanmax(times))}. Set an earlier time"
    raise InputError(f"{rows.source}: `since` is {format_timestamp(since)}, but {cause}.")


def _select_stage(pairs: PairTable, stage: str, options: DatasetOptions) -> PairTable:
    # A row without a stage belongs to the requested stage, unless two stages are requested.
    default_stage = None if options.stage == BOTH_STAGES else stage
    rows = pairs.filter_rows(lambda metadata: (metadata.stage or default_stage) == stage)
    if not rows:
        found_stages = sorted({metadata.stage or "none" for metadata in pairs.count_metadata()})
        raise InputError(
            f"{pairs.source}: no pair has stage {stage} (found: {', '.join(found_stages)}). "
            f"Change stage, or pair the log again with stage={options.stage!r}."
        )
    return rows


def _select_model(rows: PairTable, field: str, model: str | None) -> PairTable:
    """Return the rows whose `field` is `model` or unset; all rows if `model` is None."""
    if model is None:
        return rows
    names = {
        name for name in _count_values(rows.count_metadata(), field) if is_same_model(name, model)
    }
    if model in names and not _are_aliases(names):
        names = {model}
    if not names:
        raise InputError(f"{rows.source}: no pair has {field} {model!r}. Check the model name.")
    return rows.filter_rows(lambda metadata: getattr(metadata, field) in (*names, None))


def _are_aliases(names: Iterable[str]) -> bool:
    return all(is_same_model(first, second) for first, second in combinations(names, 2))


def _select_sampled(rows: PairTable) -> PairTable:
    sampled_rows = rows.filter_rows(lambda metadata: metadata.sampled is not False)
    if not sampled_rows:
        raise InputError(
            f"{rows.source}: no pair is marked as sampled, so the pairs are not a random sample "
            "of the traffic. Serve with shadow calls enabled or in a dry run, and pair again."
        )
    return sampled_rows


def _count_values(metadata_counts: Mapping[RowMetadata, int], field: str) -> Counter[Any]:
    """Return the number of rows with each value of `field` other than None."""
    value_counts: Counter[Any] = Counter()
    for metadata, row_count in metadata_counts.items():
        value_counts[getattr(metadata, field)] += row_count
    del value_counts[None]
    return value_counts


def _collect_settings(rows: PairTable) -> TierSettings:
    """Return the values of each setting. Raise `InputError` if a uniform field has several."""
    metadata_counts = rows.count_metadata()
    settings = {}
    for field in (*_FIX_BY_UNIFORM_FIELD, "server"):
        value_counts = _count_values(metadata_counts, field)
        if field in _MODEL_FIELDS and len(value_counts) > 1 and _are_aliases(value_counts):
            # The longest name has the date or the provider, so it matches the fewest other models.
            value_counts = Counter([max(sorted(value_counts), key=len)])
        if field in _FIX_BY_UNIFORM_FIELD:
            _require_single_value(rows, field, value_counts)
        settings[field] = set(value_counts)
    return settings


def _require_single_value(rows: PairTable, field: str, value_counts: Counter[Any]) -> None:
    if len(value_counts) <= 1:
        return
    ranked_counts = value_counts.most_common()
    rarest_value = ranked_counts[-1][0]
    rarest_rows = rows.filter_rows(lambda metadata: getattr(metadata, field) == rarest_value)
    listed_values = ", ".join(
        f"{truncate_repr(value)} ({count:,})" for value, count in ranked_counts[:_MAX_LISTED_VALUES]
    )
    raise InputError(
        f"{rarest_rows.format_location(0)}: this stage mixes {field}: {listed_values}. "
        f"{_FIX_BY_UNIFORM_FIELD[field]}"
    )


def _align_strong_rows(fast_rows: PairTable, strong_rows: PairTable) -> PairTable:
    """Return, for each row of `fast_rows`, the row of `strong_rows` with the same request_id.

    Of several such rows, it is the last one whose answer is the fast row's `large_answer`.
    """
    fast, strong = fast_rows.columns, strong_rows.columns
    strong_indices = _find_indices(fast.request_hash, strong.request_hash)
    # The key must not be symmetric: an answer can have the same text as a request_id.
    matching_indices = _find_indices(
        3 * fast.request_hash + fast.large_answer_hash, 3 * strong.request_hash + strong.answer_hash
    )
    strong_indices = np.where(matching_indices < 0, strong_indices, matching_indices)
    strong_indices[fast.request_hash == MISSING_HASH] = -1
    unmatched_indices = np.flatnonzero(strong_indices < 0)
    if len(unmatched_indices):
        # Dropping these rows would bias the sample: which requests reach the strong tier may
        # depend on the gate's decision.
        raise InputError(
            f"{fast_rows.format_location(unmatched_indices[0])}: no local_strong pair shares this "
            f"request_id ({len(unmatched_indices):,} such rows). Pair the log again with "
            "stage='both'."
        )
    aligned_rows = strong_rows.select_rows(strong_indices)
    expected_hashes = fast_rows.columns.large_answer_hash
    actual_hashes = aligned_rows.columns.answer_hash
    both_blank = is_blank(expected_hashes) & is_blank(actual_hashes)
    mismatch_indices = np.flatnonzero((expected_hashes != actual_hashes) & ~both_blank)
    if len(mismatch_indices):
        raise InputError(
            f"{aligned_rows.format_location(mismatch_indices[0])}: the strong tier's answer "
            "differs from the large_answer of this request's local_fast pair. Pair the log again "
            "with stage='both'."
        )
    return aligned_rows


def _find_indices(keys: IntArray, values: IntArray) -> IntArray:
    """Return the last index of each key in `values`, or -1 where it does not occur."""
    order = np.argsort(values, kind="stable")
    indices = order[np.searchsorted(values[order], keys, side="right") - 1]
    return np.where(values[indices] == keys, indices, -1)
