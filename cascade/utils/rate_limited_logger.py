"""Log warnings about conditions that may recur on every request."""

import logging
from time import monotonic

from cascade.utils.terminal import replace_control_characters

logger = logging.getLogger(__name__)
MIN_INTERVAL_SECONDS = 60.0


class RateLimitedLogger:
    """Logs at most one warning per key every `MIN_INTERVAL_SECONDS`.

    Suppressed warnings are discarded, so callers count every occurrence in their metrics.
    """

    def __init__(self) -> None:
        self._next_log_times: dict[str, float] = {}

    def log_warning(self, key: str, message: str) -> None:
        """Log `message`, unless a warning with the same `key` was logged recently."""
        now = monotonic()
        if now >= self._next_log_times.get(key, now):
            self._next_log_times[key] = now + MIN_INTERVAL_SECONDS
            # A message can quote a server's response, which is untrusted.
            logger.warning(replace_control_characters(message, ""))
