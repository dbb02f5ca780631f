"""Check `ucci_drop_stop_token` against a gated tier's responses in a dry run."""

from cascade.config.loader import ProjectConfig
from cascade.config.models import TierConfig
from cascade.gate.worker_state import SharedCounter
from cascade.llm.client import TimedResponse
from cascade.llm.logprobs_check import (
    LogprobLevel,
    check_stop_token,
    detect_logprob_level,
)
from cascade.llm.request_body import RequestBody
from cascade.utils.rate_limited_logger import RateLimitedLogger

_MAX_CHECKED_RESPONSES = 100


class StopTokenCheck:
    """Examines the first responses of `tier`. `has_failed` once one contradicts the config.

    `collect` stops in that case. A dry run must keep serving, so its rows are marked as not
    sampled instead: they stay in the log, and no fit uses their u.
    """

    def __init__(
        self, config: ProjectConfig, tier: TierConfig, failure_count: SharedCounter
    ) -> None:
        self._failure_count = failure_count
        self._config = config
        self._tier = tier
        self._remaining_count = _MAX_CHECKED_RESPONSES
        self._message = ""
        self._logger = RateLimitedLogger()

    @property
    def has_failed(self) -> bool:
        """Whether any worker has found a contradiction."""
        return self._failure_count.total > 0

    def check_response(self, response: TimedResponse, body: RequestBody) -> None:
        if self._remaining_count and not self._message:
            self._remaining_count -= 1
            # The setting only affects u, which requires top-2 logprobs.
            if detect_logprob_level([response]) is LogprobLevel.TOP2 and (
                mismatch := check_stop_token(self._config, self._tier, [response], body)
            ):
                self._failure_count.set_value(1)
                self._message = mismatch.format_message()
        if self._message:
            self._logger.log_warning(
                "mismatch",
                f"This dry run is collecting NOTHING for a fit: {self._message} Then restart it. "
                "To skip this check, set check_stop_token = false under [serving].",
            )
