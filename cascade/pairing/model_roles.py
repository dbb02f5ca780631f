"""Exchange the roles of the fast tier's row and a candidate's row of one request."""

import copy

from cascade.config.loader import ProjectConfig
from cascade.config.stages import LOCAL_FAST
from cascade.data.row_selection import select_tier_row
from cascade.pairing.log_index import NO_ROW, LoggedRequest, LogIndex

FAST_TIER_NAME = "fast"


def promote_candidate(
    index: LogIndex, request: LoggedRequest, name: str, demoted_name: str | None
) -> LoggedRequest:
    """Return `request` with the row of the candidate `name`, if any, as its local_fast row.

    The previous local_fast row becomes the candidate `demoted_name`, unless that is None.
    """
    promoted = copy.copy(request)
    promoted.candidates = dict(request.candidates or {})
    promoted.local_fast = handle = promoted.candidates.pop(name, NO_ROW)
    if demoted_name and request.local_fast:
        promoted.candidates[demoted_name] = request.local_fast
    promoted.failed_stages = tuple(each for each in request.failed_stages if each != LOCAL_FAST)
    if handle and index.read_row(handle).observation.is_unfinished:
        promoted.failed_stages += (LOCAL_FAST,)
    return promoted


def apply_configured_roles(index: LogIndex, config: ProjectConfig) -> int:
    """Promote each candidate's row whose model is now the fast tier's. Return their number."""
    fast_tier = next((tier for tier in config.tiers if tier.stage == LOCAL_FAST), None)
    promoted_count = 0
    for request_id, request in index.requests.items():
        if fast_tier is None or not request.candidates:
            continue
        fast_rows = [index.read_row(request.local_fast).observation] if request.local_fast else []
        candidate_rows = {
            name: index.read_row(handle).observation for name, handle in request.candidates.items()
        }
        selected_row = select_tier_row([*fast_rows, *candidate_rows.values()], fast_tier)
        name = next((name for name, row in candidate_rows.items() if row is selected_row), None)
        if name is None:
            continue
        demoted_names = (
            candidate.name
            for candidate in config.candidates.values()
            if select_tier_row(fast_rows, candidate)
            and (candidate.name == name or candidate.name not in candidate_rows)
        )
        demoted_name = next(demoted_names, None)
        index.requests[request_id] = promote_candidate(index, request, name, demoted_name)
        index.logged_stages.add(LOCAL_FAST)
        promoted_count += 1
    return promoted_count
