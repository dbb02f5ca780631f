"""The probability with which a request is sampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from time import time
from typing import Self

from cascade.config.loader import ProjectConfig
from cascade.gate.sampling.budget import ShadowBudget
from cascade.gate.tiers.chain import GatedTier, Tier
from cascade.gate.trace import Reason

DEFAULT_SAMPLE_RATE = 0.05
INITIAL_REQUEST_COUNT = 10
WARM_UP_SAMPLE_SIZE = 100
# Only a recent file gets a warm-up. Otherwise a short-lived process would sample every request.
_MAX_WARM_UP_AGE_SECONDS = 3600


@dataclass(slots=True)
class SamplingSchedule:
    """Samples a share `sample_rate` of the requests, or less if `budget` cannot pay for that.

    The first `initial_count` requests are all sampled. The next `warm_up_size` samples are taken at
    the highest rate that the budget allows.
    """

    sample_rate: float
    budget: ShadowBudget | None = None
    initial_count: int = 0
    warm_up_size: float = 0

    @classmethod
    def from_config(
        cls,
        config: ProjectConfig,
        gated_tiers: Sequence[GatedTier],
        sampled_tiers: Sequence[Tier],
        top_tier: Tier,
    ) -> Self:
        """Return the schedule for the current routers of `gated_tiers`, outside a dry run.

        `sampled_tiers` are all tiers and verifiers that answer a sampled request.
        """
        if config.serving.sample_rate is not None:
            return cls(config.serving.sample_rate)
        reasons = {tier.policy.forced_reason for tier in gated_tiers}
        if not reasons & {None, Reason.NO_ROUTER}:
            return cls(1.0)  # every request reaches every tier, so a sample needs no shadow call
        budget = ShadowBudget(config, gated_tiers, sampled_tiers, top_tier, DEFAULT_SAMPLE_RATE)
        paths = [tier.config.router_path for tier in gated_tiers if not tier.policy.forced_reason]
        # Without a router, the pairs are for the first fit, which needs as many as possible.
        schedule = cls(DEFAULT_SAMPLE_RATE if paths else 1.0, budget)
        if any(path and _is_recent_file(path) for path in paths or [config.path]):
            schedule.initial_count = INITIAL_REQUEST_COUNT
            schedule.warm_up_size = WARM_UP_SAMPLE_SIZE - INITIAL_REQUEST_COUNT
        return schedule

    def take_sample_rate(self) -> float:
        """Return the probability with which the next request is sampled."""
        if self.initial_count:
            self.initial_count -= 1
            return 1.0
        if self.budget is None:
            return self.sample_rate
        sample_rate = self.budget.compute_max_sample_rate()
        if self.warm_up_size > 0:
            self.warm_up_size -= sample_rate
            return sample_rate
        return min(sample_rate, self.sample_rate)


def _is_recent_file(path: Path) -> bool:
    try:
        return time() - path.stat().st_mtime < _MAX_WARM_UP_AGE_SECONDS
    except OSError:  # it was deleted after it was loaded
        return False
