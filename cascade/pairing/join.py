"""Join the observations of a log by `request_id` into pairs."""

import copy
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Self

from cascade.comparison.extractor import AnswerExtractor
from cascade.config.loader import ProjectConfig
from cascade.config.stages import (
    BOTH_STAGES,
    CLOUD_API,
    LOCAL_FAST,
    LOCAL_STRONG,
    STAGES,
    StageName,
)
from cascade.data.row_selection import is_application_row
from cascade.errors import InputError
from cascade.io.files import PathLike
from cascade.io.spill_file import SpillFile
from cascade.pairing.diagnostics import (
    CandidatePromoted,
    EmptySmallAnswer,
    FailedGatedCall,
    IncompleteSampledRequest,
    KeptByFastTier,
    MissingUncertainty,
    OtherApplicationRow,
    QuietPeriodRequest,
    ShadowLimitReached,
    ThinnedRequest,
    UnpairedRequest,
    UnsampledRequest,
)
from cascade.pairing.log_index import NO_ROW, LoggedRequest, LogIndex, RowFilter, SpilledObservation
from cascade.pairing.model_roles import FAST_TIER_NAME, apply_configured_roles, promote_candidate
from cascade.pairing.pair_rows import UserColumns, build_pair, encode_candidate_answers
from cascade.pairing.subsampling import (
    EscalationPath,
    PairingRates,
    select_surplus_requests,
    should_retain_request,
)
from cascade.schemas.observation import Observation, find_reference
from cascade.schemas.pair import Pair
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.messages import truncate_repr
from cascade.utils.progress import DelayedProgressBar


class JoinedLog:
    """The requests of one or more observation logs, indexed by `request_id`.

    Parameters
    ----------
    paths : sequence of str or Path
        The logs, as for `LogIndex`.
    stage : {"local_fast", "local_strong", "both"}
        The stage whose answers are paired with those of the next tier.
    spill_file : SpillFile
        Holds the observations, and must stay open while this object is used.
    skip_strong : bool
        Pair local_fast with cloud_api. This is also done if the logs have only those two stages.
    config : ProjectConfig, optional
        Selects the rows of its application. If its fast tier has a model that answered a request as
        a candidate, that answer is the small one.
    row_filter : callable, optional
        As for `LogIndex`. It receives only the rows of the application.

    Attributes
    ----------
    shadow_skipped_count : int
        The number of requests that the gate did not sample because it was at its shadow cap.
    diagnostics : Counter of Diagnostic
        Updated by `iter_pairs`, and complete once that iterator is exhausted.
    """

    def __init__(
        self,
        paths: Sequence[PathLike],
        stage: str,
        spill_file: SpillFile,
        *,
        skip_strong: bool = False,
        config: ProjectConfig | None = None,
        row_filter: RowFilter | None = None,
    ) -> None:
        self.diagnostics: Counter[Diagnostic] = Counter()
        self._stage = stage
        self._reference_column = config.columns.get("reference") if config else None
        if config and config.application_names:
            row_filter = partial(self._filter_application_row, config, row_filter)
        self._index = LogIndex(paths, spill_file, row_filter)
        if config and stage != LOCAL_STRONG:
            self.diagnostics[CandidatePromoted()] += apply_configured_roles(self._index, config)
        self._requests = self._index.requests
        self.shadow_skipped_count = sum(each.is_shadow_skipped for each in self._requests.values())
        self._tier_stages = self._select_tier_stages(skip_strong)

    def _filter_application_row(
        self, config: ProjectConfig, row_filter: RowFilter | None, row: Observation
    ) -> bool:
        if is_application_row(config, row):
            return row_filter is None or row_filter(row)
        self.diagnostics[OtherApplicationRow()] += 1
        return False

    def select_candidate(self, name: str) -> Self:
        """Return a log in which the candidate `name` and the fast tier have exchanged rows."""
        log = copy.copy(self)
        log.diagnostics = Counter()
        log._requests = {
            request_id: promote_candidate(self._index, request, name, FAST_TIER_NAME)
            for request_id, request in self._requests.items()
        }
        return log

    def _select_tier_stages(self, skip_strong: bool) -> tuple[StageName, ...]:
        """Return the stages to join, from the lowest tier to the top one."""
        if self._stage == BOTH_STAGES:
            return STAGES
        fast_and_cloud: tuple[StageName, ...] = (LOCAL_FAST, CLOUD_API)
        if self._stage == LOCAL_FAST and (
            skip_strong or self._index.logged_stages == set(fast_and_cloud)
        ):
            return fast_and_cloud
        start = STAGES.index(self._stage)
        return STAGES[start : start + 2]

    def _get_escalation_path(self, request: LoggedRequest) -> EscalationPath:
        if self._stage == LOCAL_STRONG:
            return (request.strong_escalated,)
        if self._stage == BOTH_STAGES and request.fast_escalated:
            return True, bool(request.strong_escalated)
        return (request.fast_escalated,)

    def _iter_eligible_requests(self) -> Iterator[tuple[str, LoggedRequest, tuple[int, ...]]]:
        """Yield (request_id, request, handle per tier) for the requests that reached the stage."""
        get_handles = attrgetter(*self._tier_stages)
        requires_escalation = self._stage == LOCAL_STRONG
        for request_id, request in self._requests.items():
            handles = get_handles(request)
            if handles[0] and not (requires_escalation and request.fast_escalated is False):
                yield request_id, request, handles

    def iter_pairs(
        self, extractor: AnswerExtractor, *, for_fit: bool = False
    ) -> Iterator[tuple[Pair, UserColumns]]:
        """Yield the pairs in log order. `extractor` compares answers with their reference.

        With `for_fit`, the requests in `_find_unrepresentative_requests` are not sampled either.
        Raises `BiasedSampleError` if no subsample of the pairs represents the traffic.
        """
        rates = PairingRates()
        eligible_count = 0
        for _, request, handles in self._iter_eligible_requests():
            eligible_count += 1
            if request.sampled is None:
                rates.add_request(self._get_escalation_path(request), all(handles))
        rates.require_pairs_on_every_path(str(self._index.paths[0]))
        retention_probabilities = rates.compute_retention_probabilities()
        self._count_excluded_requests(eligible_count)
        exclusions = self._find_unrepresentative_requests() if for_fit else {}

        # Most requests of a live log can take one of these branches, so the instances are reused.
        unpaired = [UnpairedRequest(stage) for stage in self._tier_stages]
        unsampled, thinned = UnsampledRequest(), ThinnedRequest()
        with DelayedProgressBar("Pairing", eligible_count, "request") as progress:
            for request_id, request, handles in self._iter_eligible_requests():
                progress.add_progress()
                is_thinned = False
                if request_id in exclusions:
                    is_thinned = True
                    self.diagnostics[exclusions[request_id]] += 1
                elif not all(handles):
                    missing_tier = handles.index(NO_ROW)
                    if not request.sampled:
                        self.diagnostics[unpaired[missing_tier]] += 1
                        continue
                    self.diagnostics[IncompleteSampledRequest(self._tier_stages[missing_tier])] += 1
                elif request.sampled is False:
                    self.diagnostics[unsampled] += 1
                elif request.sampled is None and not should_retain_request(
                    request_id, retention_probabilities.get(self._get_escalation_path(request), 1)
                ):
                    is_thinned = True
                    self.diagnostics[thinned] += 1
                first, observations = self._read_request(handles)
                for small, large in pairwise(observations):
                    if large.is_unfinished and large.id and request.sampled and not is_thinned:
                        self.diagnostics[IncompleteSampledRequest(str(large.stage))] += 1
                    if small.u is None and request.sampled is not False and not is_thinned:
                        self.diagnostics[MissingUncertainty(small.u_reason or None)] += 1
                    elif small.u is not None and not (small.answer or "").strip():
                        self.diagnostics[EmptySmallAnswer()] += 1
                    pair = build_pair(observations[0], small, large, extractor)
                    pair.sampled = request.sampled
                    if request.candidates:
                        pair.candidates = encode_candidate_answers(
                            (name, self._read_other_row(first, handle))
                            for name, handle in request.candidates.items()
                        )
                    if is_thinned:
                        pair.sampled = False
                        pair.thinned = True
                    yield pair, first.user_columns

    def _find_unrepresentative_requests(self) -> dict[str, Diagnostic]:
        """Return the sampled requests that would bias a fit, each with the reason."""
        exclusions: dict[str, Diagnostic] = {}
        if self.shadow_skipped_count:
            draws = (
                (request_id, not request.is_shadow_skipped)
                for request_id, request in self._requests.items()
                if request.sampled or request.is_shadow_skipped
            )
            exclusions = dict.fromkeys(select_surplus_requests(draws), QuietPeriodRequest())
        # Counted as escalated, the requests of an outage would lower the loss that a fit measures.
        failed_ids = (
            request_id
            for request_id, request in self._requests.items()
            if request.failed_stages and request.sampled
        )
        return exclusions | dict.fromkeys(failed_ids, FailedGatedCall())

    def _count_excluded_requests(self, eligible_count: int) -> None:
        first_stage = self._tier_stages[0]
        # The gate does not call a tier for an unsampled request that is pre-routed or bypasses it.
        sampled_flags = Counter(
            request.sampled
            for request in self._requests.values()
            if not getattr(request, first_stage)
        )
        missing_count = sampled_flags.total()
        self.diagnostics[UnsampledRequest()] += sampled_flags[False]
        self.diagnostics[ShadowLimitReached()] += self.shadow_skipped_count
        self.diagnostics[UnpairedRequest(first_stage)] += missing_count - sampled_flags[False]
        self.diagnostics[KeptByFastTier()] += len(self._requests) - eligible_count - missing_count

    def _read_request(
        self, handles: tuple[int, ...]
    ) -> tuple[SpilledObservation, list[Observation]]:
        """Return the first tier's row, and each tier's observation.

        A tier without a row gets an observation without an answer.
        """
        first = self._index.read_row(handles[0])
        observations = [first.observation]
        if first.observation.reference is None:
            first.observation.reference = find_reference(first.user_columns, self._reference_column)
        if first.observation.stage != self._tier_stages[0]:  # it was logged as a candidate's
            first.observation.stage, first.observation.id = self._tier_stages[0], None
        for tier, handle in enumerate(handles[1:], 1):
            if handle:
                observations.append(self._read_other_row(first, handle))
            else:
                observations.append(Observation(stage=self._tier_stages[tier]))
        return first, observations

    def _read_other_row(self, first: SpilledObservation, handle: int) -> Observation:
        """Return the observation at `handle`, which must have the prompt of `first`."""
        other = self._index.read_row(handle)
        prompt, other_prompt = first.observation.prompt, other.observation.prompt
        if prompt and other_prompt and prompt.strip() != other_prompt.strip():
            raise InputError(
                f"{self._index.format_location(other)}: request "
                f"{truncate_repr(first.observation.request_id)} has a different prompt at "
                f"{self._index.format_location(first)}. Delete the wrong row, or give it another "
                "request_id."
            )
        return other.observation
