"""Stage names, which identify a tier in observations, pairs and router files."""

from typing import Final, Literal

type StageName = Literal["local_fast", "local_strong", "cloud_api"]

LOCAL_FAST: Final = "local_fast"
LOCAL_STRONG: Final = "local_strong"
CLOUD_API: Final = "cloud_api"

# In ascending order of cost. The keys are the names of the `[tiers.NAME]` tables.
STAGE_BY_TIER = frozendict[str, StageName](fast=LOCAL_FAST, strong=LOCAL_STRONG, cloud=CLOUD_API)
STAGES: tuple[StageName, ...] = tuple(STAGE_BY_TIER.values())
GATED_STAGES = STAGES[:-1]  # the stages that can have a router
BOTH_STAGES: Final = "both"  # the value of the `stage` option that selects all of GATED_STAGES

# A `[candidates.NAME]` model's rows have the stage "candidate:NAME", which DuDuClaw ignores.
CANDIDATE_STAGE_PREFIX: Final = "candidate:"


def build_candidate_stage(candidate_name: str) -> str:
    """Return the `stage` of the observations of `[candidates.<candidate_name>]`."""
    return CANDIDATE_STAGE_PREFIX + candidate_name


def get_candidate_name(stage: str | None) -> str | None:
    """Return the candidate that `stage` names, or None if it is a tier's stage."""
    is_candidate = stage is not None and stage.startswith(CANDIDATE_STAGE_PREFIX)
    return str(stage).removeprefix(CANDIDATE_STAGE_PREFIX) if is_candidate else None


# A row that records only the token counts of a call, and no text, has the stage "usage:<tier>".
USAGE_STAGE_PREFIX: Final = "usage:"


def build_usage_stage(tier_name: str) -> str:
    """Return the `stage` of a row with the usage of a call to the tier or candidate `tier_name`."""
    return USAGE_STAGE_PREFIX + tier_name


def get_usage_tier_name(stage: str | None) -> str | None:
    """Return the tier or candidate that a usage row names, or None for any other `stage`."""
    is_usage = stage is not None and stage.startswith(USAGE_STAGE_PREFIX)
    return str(stage).removeprefix(USAGE_STAGE_PREFIX) if is_usage else None
