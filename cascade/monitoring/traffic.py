"""Group the records of a log into requests: which tier served each, and what its calls cost."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.config.stages import LOCAL_FAST, STAGES, build_candidate_stage
from cascade.fitting.decision_rule import select_first_keeping_tier
from cascade.monitoring.call_log import (
    HAS_ROW,
    IS_COUNTED,
    IS_DRY_RUN,
    IS_KEPT,
    IS_KEPT_AGAINST_ROUTER,
    IS_OLD,
    IS_OUT_OF_SCOPE,
    IS_SHADOW,
    IS_SKIPPED,
    IS_USAGE,
    MAY_BE_SAMPLED,
    CallLog,
)
from cascade.monitoring.diagnostics import (
    BypassedRequest,
    DryRunRequest,
    KeptAgainstRouter,
    OutOfScopeRequest,
)
from cascade.monitoring.monitored_fit import MonitoredFit
from cascade.monitoring.router_replay import is_answer_kept, is_in_scope
from cascade.schemas.pair import Pair
from cascade.utils.array_types import BoolArray, IntArray
from cascade.utils.diagnostics import Diagnostic

type Float32Array = NDArray[np.float32]


class StageCalls(NamedTuple):
    """One stage's call for each request. Without a call, the cost and the flags are 0."""

    costs: Float32Array  # NaN if the call is unpriced
    flags: NDArray[np.uint16]

    @property
    def has_row(self) -> BoolArray:
        return self.get_mask(HAS_ROW)

    @property
    def is_counted(self) -> BoolArray:
        return self.get_mask(IS_COUNTED)

    @property
    def is_awaited(self) -> BoolArray:
        """Whether a client waited for the call."""
        return self.has_row & ~self.get_mask(IS_SHADOW)

    def get_mask(self, flags: int) -> BoolArray:
        """Return which calls have any of `flags`."""
        return np.asarray(self.flags & flags != 0)


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """The requests since the fit. The arrays have one element per request.

    The first `gated_count` requests reached the monitored router, and are ordered oldest first.
    The others bypassed it, were cancelled before its decision, or are probes.

    Attributes
    ----------
    tiers : list of StageCalls
        The calls to each active tier, including the top one.
    verifier : StageCalls or None
        The calls to the fit's verifier.
    other_costs : array of shape (call,)
        The cost of each further call that only sampling requires.
    sizes : array
        The cost of the first tier's tokens at the top tier's prices, or NaN.
    u : array of shape (gated request,)
        The first tier's u, or NaN.
    request_indices : dict of int to int
        The index of each request that may be sampled, by the hash of its `request_id`.
    """

    gated_count: int
    tiers: list[StageCalls]
    verifier: StageCalls | None
    other_costs: Float32Array
    sizes: Float32Array
    u: Float32Array
    request_indices: dict[int, int]

    def compute_serving_tiers(self) -> IntArray:
        """Return the tier whose answer was served, which is the top one if no other kept it."""
        return select_first_keeping_tier([tier.get_mask(IS_KEPT) for tier in self.tiers[:-1]])

    def select_scored_u(self) -> Float32Array:
        """Return the u of the requests whose first answer the router scores."""
        is_skipped = self.tiers[0].get_mask(IS_SKIPPED)[: self.gated_count]
        return self.u[~(np.isnan(self.u) | is_skipped)]

    def apply_routers(self, index: int, pairs: Sequence[Pair], fit: MonitoredFit) -> None:
        """Set the flags of the request `index` to the decisions of `fit` on its `pairs`."""
        for tier, router, pair in zip(self.tiers, fit.routers, pairs, strict=False):
            # A router's large tier is the next one of its fit, which may since have been dropped.
            large_settings = None if fit.has_dropped_tier else pair.large_request_settings
            if not is_in_scope(router, pair, large_settings):
                tier.flags[index] |= IS_OUT_OF_SCOPE | IS_SKIPPED
            elif router.is_pre_routed(pair.prompt, pair.system_prompt):
                tier.flags[index] |= IS_SKIPPED
            elif is_answer_kept(router, pair):
                tier.flags[index] |= IS_KEPT

    def count_diagnostics(self) -> Counter[Diagnostic]:
        first, top = self.tiers[0], self.tiers[-1]
        serving_tiers = self.compute_serving_tiers()
        against_count = sum(
            int((calls.get_mask(IS_KEPT_AGAINST_ROUTER) & (serving_tiers == tier)).sum())
            for tier, calls in enumerate(self.tiers[:-1])
        )
        return Counter(
            {
                KeptAgainstRouter(): against_count,
                OutOfScopeRequest(): int(first.get_mask(IS_OUT_OF_SCOPE).sum()),
                DryRunRequest(): int(first.get_mask(IS_DRY_RUN)[: self.gated_count].sum()),
                BypassedRequest(): int(top.is_awaited[self.gated_count :].sum()),
            }
        )


def build_traffic(call_log: CallLog, fit: MonitoredFit) -> Traffic:
    """Return the requests of `call_log`, which then has no records. A repeated row counts once."""
    records = call_log.take_records()
    stages = fit.options.stages
    is_first = _select_stage(records, call_log, stages[0]) & (records["flags"] & IS_USAGE == 0)
    is_fast = _select_stage(records, call_log, LOCAL_FAST)
    # The first tier's row decides whether a request is old, because the fit has that row's time.
    is_excluded = is_first & (records["flags"] & IS_OLD != 0)
    if stages[0] != LOCAL_FAST:
        is_excluded |= is_fast & (records["flags"] & IS_KEPT != 0)
    request_by_record, gated_count = _assign_request_indices(records, is_first, is_excluded)
    request_count = int(request_by_record.max(initial=-1)) + 1

    def gather_field(field: str, is_selected: BoolArray, default: float) -> NDArray[Any]:
        is_selected = is_selected & (request_by_record >= 0)
        values = np.full(request_count, default, records.dtype[field])
        values[request_by_record[is_selected]] = records[field][is_selected]
        return values

    def gather_calls(stage: str) -> StageCalls:
        is_selected = _select_stage(records, call_log, stage)
        return StageCalls(*(gather_field(field, is_selected, 0) for field in ("cost", "flags")))

    own_stages = [*stages, call_log.top_stage]
    tiers = list(map(gather_calls, own_stages))
    verifier = None
    if fit.options.verifier:
        own_stages.append(build_candidate_stage(fit.options.verifier))
        verifier = gather_calls(own_stages[-1])
    other_costs = [np.empty(0, np.float32)]
    for stage in call_log.stage_indices.keys() - own_stages:
        calls = gather_calls(stage)
        # A tier outside the fit that serves a request has the same cost without this router.
        is_extra = calls.has_row
        if stage in STAGES:
            is_extra = calls.get_mask(IS_SHADOW | IS_DRY_RUN)
        other_costs.append(calls.costs[is_extra])
    sampled_indices = np.flatnonzero(tiers[0].get_mask(MAY_BE_SAMPLED)[:gated_count])
    sampled_hashes = gather_field("request_hash", is_first, 0)[sampled_indices]
    return Traffic(
        gated_count=gated_count,
        tiers=tiers,
        verifier=verifier,
        other_costs=np.concatenate(other_costs),
        sizes=gather_field("size", is_first, np.nan),
        u=gather_field("u", is_first, np.nan)[:gated_count],
        request_indices=dict(zip(sampled_hashes.tolist(), sampled_indices.tolist(), strict=True)),
    )


def _select_stage(records: NDArray[np.void], call_log: CallLog, stage: str) -> BoolArray:
    return np.asarray(records["stage_index"] == call_log.stage_indices.get(stage, -1))


def _assign_request_indices(
    records: NDArray[np.void], is_first: BoolArray, is_excluded: BoolArray
) -> tuple[NDArray[np.int32], int]:
    """Return the request index of each record, or -1, and the number of gated requests."""
    hashes = records["request_hash"]
    distinct_hashes = np.sort(hashes)
    # `np.unique(return_inverse=True)` would need three times the memory.
    distinct_hashes = distinct_hashes[
        np.diff(distinct_hashes, prepend=distinct_hashes[:1] - 1) != 0
    ]
    groups = np.searchsorted(distinct_hashes, hashes).astype(np.int32)
    is_included = np.zeros(len(distinct_hashes), dtype=bool)
    del distinct_hashes
    is_included[groups[records["flags"] & IS_OLD == 0]] = True
    is_included[groups[is_excluded]] = False

    first_indices = np.full(len(is_included), -1)
    first_indices[groups[is_first]] = np.flatnonzero(is_first)
    other_groups = np.flatnonzero(is_included & (first_indices < 0))
    first_indices = np.sort(first_indices[is_included & (first_indices >= 0)])
    timestamps = np.nan_to_num(records["timestamp"][first_indices], copy=False, nan=-np.inf)
    gated_groups = groups[first_indices[np.argsort(timestamps, kind="stable")]]
    request_by_group = np.full(len(is_included), -1, np.int32)
    ordered_groups = np.append(gated_groups, other_groups)
    request_by_group[ordered_groups] = np.arange(len(ordered_groups))
    return request_by_group[groups], len(gated_groups)
