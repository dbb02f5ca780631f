"""Decide which rows of a log belong to a config's application, and to each of its models."""

from collections.abc import Iterable

from cascade.config.loader import ProjectConfig
from cascade.config.models import TierConfig
from cascade.config.stages import CLOUD_API
from cascade.llm.request_settings import extract_request_settings
from cascade.schemas.observation import Observation


def is_application_row(config: ProjectConfig, row: Observation) -> bool:
    """Return whether `row` may belong to a request of `config.application`."""
    # A cloud row for DuDuClaw's log needs only an answer. The other rows of its request decide.
    if row.stage == CLOUD_API and row.system_prompt is None and row.application is None:
        return True
    return config.owns_request(row.system_prompt, row.application)


def select_tier_row(rows: Iterable[Observation], tier: TierConfig) -> Observation | None:
    """Return the row of one request that has the model and the `extra_body` of `tier`, if any.

    It need not have the stage of `tier`, because a model can move between `[candidates]` and
    `[tiers.fast]`. Of several such rows, the result is the one that differs least from `tier`.
    """
    tier_settings = extract_request_settings(tier.extra_body, tier).items()
    matches = [
        row
        for row in rows
        if row.requested_model == tier.model
        and (row.request_settings is None or tier_settings <= row.request_settings.items())
    ]
    # The client's settings are in every row, so any further one is from another `extra_body`.
    return min(
        matches,
        key=lambda row: (
            row.server != tier.address,
            len(row.request_settings or ()),
            row.stage != tier.stage,
        ),
        default=None,
    )
