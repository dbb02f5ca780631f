"""Index the observations of logs by `request_id`.

The observations are held in a spill file, so memory use does not grow with their texts.
"""

from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from cascade.config.stages import (
    LOCAL_FAST,
    LOCAL_STRONG,
    STAGES,
    get_candidate_name,
    get_usage_tier_name,
)
from cascade.data.observations import read_observations
from cascade.errors import InputError
from cascade.io.files import PathLike
from cascade.io.spill_file import SpillFile
from cascade.schemas.observation import Observation, get_user_columns
from cascade.utils.messages import truncate_repr

type RowFilter = Callable[[Observation], bool]

NO_ROW = 0  # Never a valid spill file handle.
_TOP_TIER_REASON = "top_tier"
_FIELD_COUNT = len(Observation.__struct_fields__)


class SpilledObservation(msgspec.Struct, array_like=True, gc=False):
    """An observation as stored in the spill file."""

    observation: Observation
    user_columns: dict[str, Any]
    path_index: int
    line_number: int


_decode_spilled_observation = msgspec.json.Decoder(SpilledObservation).decode


class LoggedRequest(msgspec.Struct, gc=False):
    """What stays in memory per request: the rows' handles, and the flags for subsampling."""

    # Spill file handles. These fields are accessed by stage name.
    local_fast: int = NO_ROW
    local_strong: int = NO_ROW
    cloud_api: int = NO_ROW
    candidates: dict[str, int] | None = None  # handles by candidate name
    fast_escalated: bool | None = None
    strong_escalated: bool | None = None
    sampled: bool | None = None
    is_shadow_skipped: bool = False
    failed_stages: tuple[str, ...] = ()  # the gated tiers that failed or were skipped

    def get_handle(self, stage: str) -> int:
        """Return the handle of the row of a tier or a candidate, or `NO_ROW`."""
        if stage in STAGES:
            return getattr(self, stage)
        return (self.candidates or {}).get(str(get_candidate_name(stage)), NO_ROW)

    def record_row(self, stage: str, observation: Observation, handle: int) -> None:
        """Make `observation`, which is stored at `handle`, the row of `stage`."""
        if observation.sampled is not None and self.sampled is not False:
            self.sampled = observation.sampled
        if stage not in STAGES:
            self.candidates = (self.candidates or {}) | {str(get_candidate_name(stage)): handle}
            return
        setattr(self, stage, handle)
        if stage == LOCAL_FAST:
            self.fast_escalated = observation.escalated
        elif stage == LOCAL_STRONG:
            self.strong_escalated = observation.escalated
        if self.failed_stages:
            self.failed_stages = tuple(each for each in self.failed_stages if each != stage)
        if observation.is_unfinished and observation.gate_reason not in (None, _TOP_TIER_REASON):
            self.failed_stages += (stage,)


class LogIndex:
    """The requests of one or more observation logs.

    Parameters
    ----------
    paths : sequence of str or Path
        The logs. A request's observations may be in different files, in any order. A row that
        is in several files counts once, and an answer replaces a call that did not finish.
    spill_file : SpillFile
        Holds the observations, and must stay open while this object is used.
    row_filter : callable, optional
        Is called once for each row, in log order. A row for which it is false takes no space.

    Attributes
    ----------
    requests : dict of str to LoggedRequest
        By `request_id`, in log order.
    logged_stages : set of str
        The stages of the tiers that have a row.
    """

    def __init__(
        self, paths: Sequence[PathLike], spill_file: SpillFile, row_filter: RowFilter | None = None
    ) -> None:
        self.paths = paths
        self.requests: dict[str, LoggedRequest] = {}
        self.logged_stages: set[str] = set()
        self._spill_file = spill_file
        for path_index, path in enumerate(paths):
            for line_number, observation in read_observations(path):
                if row_filter is None or row_filter(observation):
                    self._add_row(observation, path_index, line_number)

    def _add_row(self, observation: Observation, path_index: int, line_number: int) -> None:
        request_id, stage = observation.request_id, observation.stage
        assert request_id and stage
        if stage in STAGES:
            self.logged_stages.add(stage)
        elif get_usage_tier_name(stage):
            return
        user_columns = {}
        if type(observation) is not Observation:
            # The reader appended the user's columns as fields of a subclass. They are stored
            # separately, so that a single decoder can read every spilled observation.
            user_columns = get_user_columns(observation)
            observation = Observation(*msgspec.structs.astuple(observation)[:_FIELD_COUNT])
        spilled = SpilledObservation(observation, user_columns, path_index, line_number)
        request = self.requests.get(request_id)
        if request is None:
            request = self.requests[request_id] = LoggedRequest()
            request.is_shadow_skipped = bool(observation.shadow_skipped)
        elif (handle := request.get_handle(stage)) and not self._is_replacement(spilled, handle):
            return
        request.record_row(stage, observation, self._spill_file.write_value(spilled))

    def _is_replacement(self, new: SpilledObservation, existing_handle: int) -> bool:
        """Return whether `new` replaces a row. Raise `InputError` if they are two answers."""
        existing = self.read_row(existing_handle)
        if existing.observation.is_unfinished or new.observation.is_unfinished:
            return not new.observation.is_unfinished
        is_other_file = existing.path_index != new.path_index
        if is_other_file and existing.observation == new.observation:
            return False
        fix = (
            "Pair these logs one at a time, under names that do not look like a rotation."
            if is_other_file
            else "Delete one of the two rows."
        )
        raise InputError(
            f"{self.format_location(new)}: request "
            f"{truncate_repr(new.observation.request_id)} already has a {new.observation.stage} "
            f"row at {self.format_location(existing)}. {fix}"
        )

    def read_row(self, handle: int) -> SpilledObservation:
        """Return the row that is stored at `handle`."""
        return _decode_spilled_observation(self._spill_file.read_value(handle))

    def format_location(self, row: SpilledObservation) -> str:
        """Return the file and line number of `row`, for an error message."""
        return f"{self.paths[row.path_index]}, line {row.line_number}"
