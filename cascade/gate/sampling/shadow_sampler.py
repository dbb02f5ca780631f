"""Sample requests for shadow calls, and limit how many sampled requests are in flight."""

import asyncio
from collections.abc import Coroutine
from enum import Enum, auto
from random import Random
from typing import Any, Self

from cascade.config.loader import ProjectConfig
from cascade.gate.resources import GateResources
from cascade.utils.rate_limited_logger import RateLimitedLogger


class SamplingOutcome(Enum):
    NOT_SAMPLED = auto()
    SAMPLED = auto()  # the request holds a slot
    SKIPPED = auto()  # the request was drawn, but no slot was free


class ShadowSampler:
    """A sampled request holds one of `max_inflight` slots until its last shadow call ends.

    The slot is reserved on arrival. If it were reserved after the decision, reaching
    `max_inflight` would leave sampled requests without a large-model answer, which `fit` counts
    as losses. All workers share the slots.

    `overload_fix` is appended to the warning that no slot is free.
    """

    def __init__(self, max_inflight: int, resources: GateResources, *, overload_fix: str) -> None:
        self._max_inflight = max_inflight
        self._used_slot_count = resources.open_counter("shadow_slots")
        self._overload_fix = overload_fix
        self._metrics = resources.metrics
        self._logger = RateLimitedLogger()
        self._random = Random()  # not the global generator, which the application may seed
        self._tasks: set[asyncio.Task[None]] = set()

    @classmethod
    def from_config(cls, config: ProjectConfig, resources: GateResources, *, dry_run: bool) -> Self:
        if dry_run:
            return cls(
                config.serving.dry_run_max_inflight,
                resources,
                overload_fix="Raise dry_run_max_inflight under [serving].",
            )
        return cls(
            max(1, config.router.ucci_shadow_max_inflight),
            resources,
            overload_fix=(
                "Raise ucci_shadow_max_inflight under [router], "
                "or lower sample_rate under [serving]."
            ),
        )

    def sample_request(self, sample_rate: float) -> SamplingOutcome:
        """Draw one request. After SAMPLED, call either `release_slot` or `start_task` once."""
        if self._random.random() >= sample_rate:
            return SamplingOutcome.NOT_SAMPLED
        # Take the slot before counting. Then two workers cannot both take the last one.
        self._used_slot_count.add_value(1)
        if self._used_slot_count.total <= self._max_inflight:
            return SamplingOutcome.SAMPLED
        self.release_slot()
        self._metrics.shadows("skipped").inc()
        self._logger.log_warning(
            "skipped",
            "Shadow calls are being skipped because no slot is free, so busy periods are "
            f"underrepresented in the sample. {self._overload_fix}",
        )
        return SamplingOutcome.SKIPPED

    def release_slot(self) -> None:
        self._used_slot_count.add_value(-1)

    def start_task(self, shadow_calls: Coroutine[Any, Any, None]) -> None:
        """Run `shadow_calls` in the background, and release the request's slot when they end."""
        task = asyncio.create_task(shadow_calls)
        self._tasks.add(task)
        task.add_done_callback(self._on_task_done)

    async def wait_for_tasks(self, timeout_seconds: float | None = None) -> None:
        """Wait for the running shadow calls, and cancel those that exceed `timeout_seconds`."""
        if not self._tasks:
            return
        _, pending_tasks = await asyncio.wait(self._tasks, timeout=timeout_seconds)
        if pending_tasks:
            for task in pending_tasks:
                task.cancel()
            await asyncio.wait(pending_tasks)
            self._metrics.shadows("cancelled").inc(len(pending_tasks))
            self._logger.log_warning(
                "cancelled",
                f"Cancelled the shadow calls of {len(pending_tasks):,} requests, which were still "
                f"running {timeout_seconds:g} s after shutdown began.",
            )

    def _on_task_done(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self.release_slot()
