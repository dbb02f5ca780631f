"""Find the prompts that each tier and candidate has yet to answer in an observation log."""

import logging
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from cascade.collection.cost_estimate import TokenEstimator
from cascade.collection.log_rows import build_log_row, read_logged_rows
from cascade.collection.prompts import Prompt
from cascade.collection.setting_changes import describe_changed_setting, is_other_model
from cascade.config.loader import ProjectConfig
from cascade.config.models import CandidateConfig, TierConfig
from cascade.config.stages import LOCAL_FAST, get_candidate_name
from cascade.errors import InputError
from cascade.schemas.observation import Observation, build_row_id, find_reference, get_user_columns

logger = logging.getLogger(__name__)


class ChangedSettingError(InputError):
    """The log has an answer to a prompt that was given with another model or setting."""


class PendingCalls(NamedTuple):
    """The prompts to send to one tier or candidate."""

    tier: TierConfig
    prompts: list[Prompt]
    has_earlier_answers: bool


class LogCoverage:
    """Which of `prompts` the log at `log_path` answers, for each tier and candidate.

    No model is asked twice. An answer that is logged under another stage, as after a candidate was
    renamed or a tier became a candidate, is copied. If the fast tier's rows are those of an earlier
    model and a candidate's rows have its current one, that candidate's rows stand in for them.

    Raises `InputError` if a prompt was answered with other settings, because one log must not mix
    answers that are not comparable.

    Attributes
    ----------
    existing_count : int
        The number of answers that need no call.
    token_estimator : TokenEstimator
        Has the token counts of the logged answers.
    """

    def __init__(self, config: ProjectConfig, prompts: Sequence[Prompt], log_path: Path) -> None:
        self.token_estimator = TokenEstimator()
        self._config = config
        self._log_path = log_path
        self._tiers = [*config.tiers, *config.candidates.values()]
        self._prompt_by_id = {prompt.request_id: prompt for prompt in prompts}
        self._logged_ids: defaultdict[str, set[str]] = defaultdict(set)  # by stage
        # The stage of the row to copy, by (target stage, request ID).
        self._source_stages: dict[tuple[str, str], str] = {}
        # The requests whose local_fast row has another model, and those that a candidate's row with
        # the fast tier's model answers.
        self._superseded_ids: set[str] = set()
        self._promoted_ids: set[str] = set()
        # The candidates' rows that have the fast tier's model, as after the two were exchanged.
        self._exchange_errors: dict[tuple[str, str], InputError] = {}
        self._superseded_error: InputError | None = None
        self._promoted_error: InputError | None = None
        self._read_log()
        if self._superseded_error and (self._promoted_error or not self._promoted_ids):
            raise self._promoted_error or self._superseded_error
        for key, error in self._exchange_errors.items():
            if self._source_stages.get(key) != LOCAL_FAST:
                raise error
        self.existing_count = sum(
            len(prompts) - len(self._list_unanswered(tier)) for tier in self._tiers
        )

    def list_pending_calls(self) -> list[PendingCalls]:
        """Return the calls that are needed, for each tier or candidate that needs any."""
        pending_calls = []
        for tier in self._tiers:
            prompts = self._list_unanswered(tier)
            has_answers = len(prompts) < len(self._prompt_by_id)
            if tier.stage == LOCAL_FAST and self._superseded_ids:
                superseded = [each for each in prompts if each.request_id in self._superseded_ids]
                prompts = [each for each in prompts if each.request_id not in self._superseded_ids]
                candidate = self._create_promoted_candidate(tier)
                pending_calls.append(PendingCalls(candidate, superseded, has_answers))
            pending_calls.append(PendingCalls(tier, prompts, has_answers))
        return [calls for calls in pending_calls if calls.prompts]

    def iter_copied_rows(self) -> Iterator[dict[str, Any]]:
        """Yield the rows to append for the answers that are logged under another stage."""
        source_stages = {
            (stage, request_id): source_stage
            for (stage, request_id), source_stage in self._source_stages.items()
            if request_id not in self._logged_ids[stage]
        }
        if not source_stages:
            return
        for _, row, prompt in self._iter_prompt_rows():
            for stage in (tier.stage for tier in self._tiers):
                if source_stages.get((stage, prompt.request_id)) == row.stage:
                    del source_stages[stage, prompt.request_id]
                    copy = Observation(*map(row.__getattribute__, Observation.__struct_fields__))
                    copy.id, copy.stage = build_row_id(prompt.request_id, stage), stage
                    yield build_log_row(copy, prompt)

    def _iter_prompt_rows(self) -> Iterator[tuple[str, Observation, Prompt]]:
        for location, row in read_logged_rows(self._config, self._log_path):
            if prompt := self._prompt_by_id.get(str(row.request_id)):
                yield location, row, prompt

    def _read_log(self) -> None:
        changed_reference_locations = set()
        reference_column = self._config.columns.get("reference")
        for location, row, prompt in self._iter_prompt_rows():
            self._logged_ids[str(row.stage)].add(prompt.request_id)
            self.token_estimator.add_row(row)
            for tier in self._tiers:
                if tier.stage == row.stage:
                    self._validate_row(tier, prompt, row, location)
                elif tier.model == row.requested_model:
                    self._add_other_stage_row(tier, prompt, row, location)
            # A pair takes its reference from the small model's row, which is never imported.
            reference = row.reference or find_reference(get_user_columns(row), reference_column)
            if reference != prompt.columns.get("reference") and not row.imported_from:
                changed_reference_locations.add(prompt.location)
        if changed_reference_locations:
            logger.warning(
                "%s: reference differs from the value in %s (prompts affected: %d). Pairs take "
                "theirs from the log, even if it has none. Set `reference` in the pairs file and "
                "run `cascade pair` again, or collect into a new log.",
                min(changed_reference_locations),
                self._log_path,
                len(changed_reference_locations),
            )

    def _validate_row(
        self, tier: TierConfig, prompt: Prompt, row: Observation, location: str
    ) -> None:
        if not (error := self._find_setting_error(tier, prompt, row, location)):
            return
        if not is_other_model(self._config, tier, prompt, row):
            raise error
        if tier.stage == LOCAL_FAST:
            self._superseded_ids.add(prompt.request_id)
            self._superseded_error = self._superseded_error or error
        elif self._is_promoted(prompt, row):
            self._exchange_errors[tier.stage, prompt.request_id] = error
        else:
            raise error

    def _is_promoted(self, prompt: Prompt, row: Observation) -> bool:
        """Return whether `row` is a candidate's, with the model that the fast tier has now."""
        is_candidate_row = get_candidate_name(row.stage) is not None
        return is_candidate_row and not is_other_model(
            self._config, self._config.tiers[0], prompt, row
        )

    def _add_other_stage_row(
        self, tier: TierConfig, prompt: Prompt, row: Observation, location: str
    ) -> None:
        error = self._find_setting_error(tier, prompt, row, location)
        if tier.stage == LOCAL_FAST and self._is_promoted(prompt, row):
            self._promoted_error = self._promoted_error or error
            self._promoted_ids.add(prompt.request_id)
        # The top tier is not asked for logprobs, and another server may run other weights.
        if not error and row.server == tier.address and row.stage != self._config.tiers[-1].stage:
            self._source_stages[tier.stage, prompt.request_id] = str(row.stage)

    def _find_setting_error(
        self, tier: TierConfig, prompt: Prompt, row: Observation, location: str
    ) -> InputError | None:
        if not (change := describe_changed_setting(self._config, tier, prompt, row)):
            return None
        other_fix = ", give the candidate a new name" if tier.candidate_name else ""
        return ChangedSettingError(
            f"{location}: {prompt.location} was answered with another {change}. "
            f"Restore the setting{other_fix}, or name a new log: set "
            f"[{self._config.table_prefix}router] ucci_observations, or `out` for one run."
        )

    def _list_unanswered(self, tier: TierConfig) -> list[Prompt]:
        def is_answered(request_id: str) -> bool:
            if tier.stage == LOCAL_FAST and request_id in self._superseded_ids:
                return request_id in self._promoted_ids
            is_copied = (tier.stage, request_id) in self._source_stages
            return is_copied or request_id in self._logged_ids[tier.stage]

        return [prompt for key, prompt in self._prompt_by_id.items() if not is_answered(key)]

    def _create_promoted_candidate(self, fast_tier: TierConfig) -> CandidateConfig:
        """Return the fast tier as a candidate, for requests that have a local_fast row already."""
        checksum = zlib.crc32(msgspec.json.encode([fast_tier.model, fast_tier.extra_body]))
        settings = msgspec.structs.asdict(fast_tier)
        settings["name"] = f"{fast_tier.name}-{checksum:08x}"
        return CandidateConfig(
            **settings, drop_stop_token=self._config.get_drop_stop_token(fast_tier)
        )


def find_pending_prompts(
    config: ProjectConfig, prompts: Sequence[Prompt], log_path: Path
) -> dict[str, list[Prompt]]:
    """Return the prompts that need a call, by the name of the tier or candidate."""
    pending_calls = LogCoverage(config, prompts, log_path).list_pending_calls()
    return {calls.tier.name: calls.prompts for calls in pending_calls}
