"""What a gate injects into the components of one application."""

from dataclasses import dataclass, field

import httpx

from cascade.gate.metrics import ApplicationMetrics
from cascade.gate.worker_state import SharedCounter, WorkerState


@dataclass(frozen=True)
class GateResources:
    metrics: ApplicationMetrics
    transport: httpx.AsyncBaseTransport | None = None
    worker_state: WorkerState = field(default_factory=WorkerState)

    @property
    def log_prefix(self) -> str:
        """The text that precedes a log message about this application."""
        return f"[{self.metrics.application}] " if self.metrics.application else ""

    def open_counter(self, name: str) -> SharedCounter:
        """Return this application's counter `name`, which all workers share."""
        return self.worker_state.open_counter(f"{self.metrics.application}/{name}")
