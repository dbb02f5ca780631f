"""Track whether a tier's server is failing, so that requests do not wait for it."""

from cascade.errors import ServerError
from cascade.gate.worker_state import SharedCounter

FAILURE_THRESHOLD = 3


class CircuitBreaker:
    """Opens after `FAILURE_THRESHOLD` consecutive failures, and closes on any success.

    `failure_count` is shared, so the circuit is open for all workers or for none.
    """

    def __init__(self, failure_count: SharedCounter) -> None:
        self._failure_count = failure_count

    @property
    def is_open(self) -> bool:
        return self._failure_count.total >= FAILURE_THRESHOLD

    def record_success(self) -> None:
        if self._failure_count.total:
            self._failure_count.clear_values()

    def record_failure(self, error: ServerError) -> None:
        """Count `error`, unless it is specific to one request, such as too long a prompt."""
        if error.retryable or error.fatal:
            self._failure_count.add_value(1)
