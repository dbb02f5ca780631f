"""Reduce each row of a log to a record of 31 bytes, so that a month of them fits in memory."""

import struct
from collections import Counter
from math import inf, isnan, nan
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cascade.config.fit_prices import VERIFIER_ROLE
from cascade.config.loader import ProjectConfig
from cascade.config.stages import (
    STAGE_BY_TIER,
    build_candidate_stage,
    get_usage_tier_name,
)
from cascade.data.row_selection import is_application_row
from cascade.data.timestamps import parse_timestamp
from cascade.errors import InputError
from cascade.gate.trace import Reason
from cascade.llm.pricing import TokenPrices, Tokens
from cascade.monitoring.diagnostics import CollectedRequest, OtherModelCall
from cascade.monitoring.monitored_fit import MonitoredFit, is_other_model
from cascade.monitoring.prices import LivePrices, list_top_stages
from cascade.monitoring.router_replay import is_answer_kept, is_in_scope
from cascade.router.model import Router, is_within_threshold
from cascade.schemas.demo import is_demo_row
from cascade.schemas.observation import Observation
from cascade.utils.diagnostics import Diagnostic

# The bits of a record's `flags`.
IS_OLD = 1  # the fit has this request, or a later one
IS_USAGE = 2  # the row has only token counts
IS_SHADOW = 4  # no client waited for the call
MAY_BE_SAMPLED = 8
IS_KEPT = 16  # the answer was served, unless a lower tier's was
IS_UNDECIDED = 32  # the row is from a dry run in which the monitored router made no decision
IS_SKIPPED = 64  # the gate does not call this tier to serve the request
IS_OUT_OF_SCOPE = 128
IS_KEPT_AGAINST_ROUTER = 256
IS_DRY_RUN = 512
IS_COUNTED = 1024  # the call was billed, and has token counts and a price
HAS_ROW = 2048  # set in every record

# `cost` is NaN if the call is unpriced. `size` is the cost that the same tokens would have at the
# top tier, from which that tier's cost is estimated where it was not called.
RECORD_TYPE = np.dtype(
    [
        *(("request_hash", "<i8"), ("timestamp", "<f8")),
        *(("cost", "<f4"), ("size", "<f4"), ("u", "<f4"), ("flags", "<u2"), ("stage_index", "u1")),
    ]
)
_pack_record = struct.Struct("<qdfffHB").pack
_MAX_STAGE_INDEX = 255

# The part of a sampled reply that the token cap would have cut off is recorded as another call.
_EXCESS_STAGE = "excess"
# A usage row of dollar routing, which has its own bill.
_AUTO_STAGE = build_candidate_stage(Reason.AUTO)
_SKIP_REASONS = frozenset({Reason.OUT_OF_SCOPE, Reason.CIRCUIT_OPEN, Reason.PRE_ROUTED})
# With these reasons an answer has no score, and the fit's distribution of u omits such answers.
_DEFECT_REASONS = frozenset(
    {
        Reason.EMPTY_ANSWER,
        Reason.FILTERED,
        Reason.TRUNCATED,
        Reason.INVALID_ANSWER,
        Reason.NO_CONFIDENCE,
        Reason.VERIFIER_FAILED,
    }
)


class LatestModel(NamedTuple):
    """The model that answered most recently in a stage, and the time of its first answer."""

    name: str | None
    start_time: str | None


class _StageInfo(NamedTuple):
    name: str  # without the prefix of a usage row
    stage_index: int
    flags: int
    prices: TokenPrices | None
    router: Router | None


class CallLog:
    """The calls of one application. Pass `add_row` to `JoinedLog` as its `row_filter`.

    Attributes
    ----------
    stage_indices : dict of str to int
        The `stage_index` of each stage that has a record.
    diagnostics : Counter of Diagnostic
        The rows that have no record.
    """

    def __init__(
        self, fit: MonitoredFit, prices: LivePrices, config: ProjectConfig, source: str
    ) -> None:
        self.stage_indices: dict[str, int] = {}
        self.diagnostics: Counter[Diagnostic] = Counter()
        self._fit, self._config, self._source = fit, config, source
        self._has_applications = bool(config.application_names)
        self._first_stage = fit.options.stages[0]
        self._router_by_stage = dict(zip(fit.options.stages, fit.routers, strict=True))
        self._top_stages = list_top_stages(fit, config)
        self._top_prices = prices.by_role[fit.roles[-1]]
        role_by_stage = dict(zip(fit.options.stages, fit.roles, strict=False))
        role_by_stage |= dict.fromkeys(self._top_stages, fit.roles[-1])
        if fit.options.verifier:
            role_by_stage[build_candidate_stage(fit.options.verifier)] = VERIFIER_ROLE
        self._prices_by_stage = prices.by_stage | {
            stage: prices.by_role[role] for stage, role in role_by_stage.items()
        }
        self._info_by_stage: dict[str | None, _StageInfo] = {}
        self._records = bytearray()
        self._latest_answers: dict[str, tuple[float, str | None]] = {}
        self._first_answers: dict[tuple[str, str | None], tuple[float, str | None]] = {}

    @property
    def top_stage(self) -> str:
        """The stage of the fit's top tier in this log."""
        logged_stages = (stage for stage in self._top_stages if stage in self.stage_indices)
        return next(logged_stages, self._top_stages[0])

    def get_latest_model(self, stage: str) -> LatestModel:
        _, name = self._latest_answers.get(stage, (nan, None))
        _, start_time = self._first_answers.get((stage, name), (nan, None))
        return LatestModel(name, start_time)

    def take_records(self) -> NDArray[np.void]:
        """Return the records in log order, and keep no reference to them."""
        records, self._records = np.frombuffer(self._records, RECORD_TYPE), bytearray()
        for stage in self._top_stages:
            if stage != self.top_stage and stage in self.stage_indices:  # it is a third tier
                records["cost"][records["stage_index"] == self.stage_indices[stage]] = nan
        return records

    def add_row(self, row: Observation) -> bool:
        """Record `row`. Return whether it may belong to a sampled request since the fit."""
        if self._has_applications and not is_application_row(self._config, row):
            return False
        fit = self._fit
        stage, stage_index, flags, prices, router = self._info_by_stage.get(
            row.stage
        ) or self._register_stage(str(row.stage))
        is_first = row.stage == self._first_stage
        if is_first and is_demo_row(row) != fit.provenance.is_demo:
            raise self._create_demo_error()
        timestamp = parse_timestamp(row.time) if row.time else nan
        is_old = timestamp <= fit.last_timestamp or row.request_id in fit.request_ids
        if row.sampled is None and _is_collected(row):
            self.diagnostics[CollectedRequest()] += is_first and not is_old
            return False
        if flags & IS_USAGE and self._is_other_service(stage, row):
            self.diagnostics[OtherModelCall()] += stage != _AUTO_STAGE and not is_old
            return False

        if row.shadow:
            flags |= IS_SHADOW
        if row.dry_run:
            flags |= IS_DRY_RUN
        if row.sampled is not False:
            flags |= MAY_BE_SAMPLED
        if is_old:
            flags |= IS_OLD
        elif row.answer is not None:
            self._record_model(stage, row, timestamp)
        if router:
            flags |= self._get_decision_flags(router, row, is_old)
        elif row.answer is not None and not (row.escalated or row.dry_run):
            flags |= IS_KEPT
        self._append_record(row, timestamp, flags, stage_index, prices, router)
        return bool(flags & MAY_BE_SAMPLED or row.shadow_skipped) and not (is_first and is_old)

    def _append_record(
        self,
        row: Observation,
        timestamp: float,
        flags: int,
        stage_index: int,
        prices: TokenPrices | None,
        router: Router | None,
    ) -> None:
        cost = size = nan
        request_hash = hash(row.request_id)
        if row.prompt_tokens is not None and row.completion_tokens is not None:
            tokens = Tokens(
                row.prompt_tokens,
                row.completion_tokens,
                row.cached_tokens or 0,
                row.cache_write_tokens or 0,
            )
            if not tokens.total and row.is_unfinished:
                cost = 0.0
            elif prices and tokens.is_valid:
                cost, flags = prices.compute_cost(*tokens), flags | IS_COUNTED
                if router:
                    size = self._top_prices.compute_cost(*tokens)
                    if router.token_cap and tokens.output > router.token_cap:
                        whole_cost = cost
                        cost = prices.compute_cost(*tokens._replace(output=router.token_cap))
                        self._append_excess(request_hash, timestamp, flags, whole_cost - cost)
        is_capped = router and router.signal.call_policy.reaches_token_cap(row.completion_tokens)
        u = nan if row.u is None or is_capped or row.gate_reason in _DEFECT_REASONS else row.u
        self._records += _pack_record(request_hash, timestamp, cost, size, u, flags, stage_index)

    def _append_excess(self, request_hash: int, timestamp: float, flags: int, cost: float) -> None:
        flags, stage_index = flags & IS_OLD | HAS_ROW, self._get_stage_index(_EXCESS_STAGE)
        self._records += _pack_record(request_hash, timestamp, cost, nan, nan, flags, stage_index)

    def _register_stage(self, logged_stage: str) -> _StageInfo:
        stage, flags, router = logged_stage, 0, self._router_by_stage.get(logged_stage)
        if tier_name := get_usage_tier_name(logged_stage):
            stage, flags = STAGE_BY_TIER.get(tier_name, build_candidate_stage(tier_name)), IS_USAGE
        prices = self._prices_by_stage.get(stage)
        info = _StageInfo(stage, self._get_stage_index(stage), flags | HAS_ROW, prices, router)
        return self._info_by_stage.setdefault(logged_stage, info)

    def _get_stage_index(self, stage: str) -> int:
        stage_index = self.stage_indices.setdefault(stage, len(self.stage_indices))
        if stage_index > _MAX_STAGE_INDEX:
            raise InputError(
                f"{self._source}: the rows have more than {_MAX_STAGE_INDEX} different stages. "
                "Name only the gate's own log."
            )
        return stage_index

    def _is_other_service(self, stage: str, row: Observation) -> bool:
        """Return whether a usage row is of dollar routing, or of a model that is not a tier's."""
        if row.gate_reason != Reason.FORWARDED:
            return stage == _AUTO_STAGE
        names = (self._fit.models[-1], *(tier.model for tier in self._config.tiers[-1:]))
        return all(is_other_model(row.requested_model, name) for name in names if name)

    def _record_model(self, stage: str, row: Observation, timestamp: float) -> None:
        if isnan(timestamp):
            timestamp = -inf
        if timestamp >= self._latest_answers.get(stage, (-inf,))[0]:
            self._latest_answers[stage] = timestamp, row.model_id
        if timestamp < self._first_answers.get((stage, row.model_id), (inf,))[0]:
            self._first_answers[stage, row.model_id] = timestamp, row.time

    def _get_decision_flags(self, router: Router, row: Observation, is_old: bool) -> int:
        """Return what the gate did with the answer of a gated tier, and whether `router` would."""
        if is_old:
            return 0
        # The router on u has the id of the router that it accompanies.
        is_own_decision = row.router_id == self._fit.fit_id and not router.metadata.is_companion
        if row.dry_run and not (is_own_decision and row.gate_reason):
            return IS_UNDECIDED
        if row.escalated:
            is_skipped = row.shadow or row.gate_reason in _SKIP_REASONS
            is_uncovered = row.gate_reason == Reason.OUT_OF_SCOPE
            return (IS_SKIPPED if is_skipped else 0) | (IS_OUT_OF_SCOPE if is_uncovered else 0)
        # A tier without a router keeps every answer, and its rows have no `escalated`.
        if (is_own_decision and row.escalated is not None) or _is_kept_by_router(router, row):
            return IS_KEPT
        return IS_KEPT | IS_KEPT_AGAINST_ROUTER

    def _create_demo_error(self) -> InputError:
        inputs = self._fit.provenance.router_paths[0], self._source
        demo_input, user_input = inputs if self._fit.provenance.is_demo else inputs[::-1]
        return InputError(
            f"{demo_input} has the demo's data, and {user_input} has yours, so they cannot be "
            "compared. Name your own log and the router that was fitted on your own pairs."
        )


def _is_collected(row: Observation) -> bool:
    """Return whether `collect` or `import` wrote a row that has no `sampled`.

    DuDuClaw's gate logs none of Cascade's keys, and Cascade's logs a decision.
    """
    has_decision = row.escalated is not None or row.gate_reason or row.dry_run or row.shadow
    return bool(row.requested_model or row.imported_from) and not has_decision


def _is_kept_by_router(router: Router, row: Observation) -> bool:
    """Return whether `router` keeps an answer that was served without naming it."""
    if not is_in_scope(router, row):
        return False
    # A learned score takes longer than reading the row. Version 0.1.0 logs no `router_id`.
    if router.signal.name != "u" and row.p_hat is not None and row.router_id is None:
        return is_within_threshold(row.p_hat, router.theta)
    if router.verifier:  # its answer is in another row, if there is one
        return row.escalated is not None
    return is_answer_kept(router, row)
