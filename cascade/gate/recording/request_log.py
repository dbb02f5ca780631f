"""Build the log rows of one request: one for each call, and one for each skipped tier.

A row's token counts are those that were billed. They are 0 for a call that was not made or not
billed, and None if they are unknown.
"""

from dataclasses import dataclass

from cascade.config.loader import ProjectConfig
from cascade.config.models import ServerConfig, TierConfig
from cascade.gate.chat_request import ChatRequest
from cascade.gate.metrics import Purpose
from cascade.gate.recording.observation_writer import ObservationWriter
from cascade.gate.sampling.shadow_sampler import SamplingOutcome
from cascade.gate.trace import Reason
from cascade.llm.client import TimedResponse
from cascade.llm.pricing import Tokens
from cascade.llm.request_body import RequestBody
from cascade.schemas.observation import Observation

_PROBE_SUFFIX = "-probe"


@dataclass(slots=True)
class UsageLog:
    """Writes the rows that hold only what a call cost, and no prompt or answer."""

    writer: ObservationWriter
    application: str | None
    request_id: str
    sampling: SamplingOutcome = SamplingOutcome.NOT_SAMPLED
    dry_run: bool = False
    router_id: str | None = None

    def record_usage(
        self, server: ServerConfig, purpose: Purpose, reason: Reason | None, tokens: Tokens | None
    ) -> None:
        """Log a call that has no answer to pair. `reason` is why the request reached `server`."""
        name = server.name if isinstance(server, TierConfig) else Reason.AUTO
        is_probe = purpose is Purpose.PROBE
        # A request may also have its own call to the probed server, and a stage must not repeat.
        request_id = self.request_id + _PROBE_SUFFIX if is_probe else self.request_id
        row = Observation.from_usage(name, server, request_id, tokens)
        row.gate_reason = purpose if is_probe else reason
        self._enqueue_row(row, purpose is not Purpose.SERVING)

    def _enqueue_row(self, row: Observation, is_shadow: bool) -> None:
        row.application = self.application
        row.router_id = self.router_id
        row.sampled = self.sampling is SamplingOutcome.SAMPLED
        # The log omits these keys unless they are true.
        if is_shadow:
            row.shadow = True
        if self.dry_run:
            row.dry_run = True
        if self.sampling is SamplingOutcome.SKIPPED:
            row.shadow_skipped = True
        self.writer.enqueue_row(row)


@dataclass(slots=True, kw_only=True)
class RequestLog(UsageLog):
    """Also writes the rows with a prompt. `body` is the tier's request, before any token cap."""

    config: ProjectConfig
    request: ChatRequest

    def exclude_from_sample(self) -> None:
        """Mark the request's remaining rows as not sampled, so that no fit uses their pairs."""
        self.sampling = SamplingOutcome.NOT_SAMPLED

    def record_response(
        self,
        tier: TierConfig,
        body: RequestBody,
        response: TimedResponse,
        *,
        is_shadow: bool,
        reason: Reason | None = None,
        error_probability: float | None = None,
    ) -> None:
        """Log a response. `reason` is the gate's decision on it, if a policy evaluated it."""
        row = Observation.from_response(
            self.config, tier, self.request_id, self.request.prompt_texts, response
        )
        row.p_hat = error_probability
        self._enqueue_call_row(row, tier, body, reason, is_shadow)

    def record_missing_answer(
        self,
        tier: TierConfig,
        body: RequestBody,
        cause: str,
        tokens: Tokens | None,
        *,
        is_shadow: bool,
        reason: Reason | None = None,
    ) -> None:
        """Log a call that failed, was skipped or was cut by the token cap."""
        row = Observation.from_failure(
            self.config, tier, self.request_id, self.request.prompt_texts, cause
        )
        row.record_tokens(tokens)
        self._enqueue_call_row(row, tier, body, reason, is_shadow)

    def _enqueue_call_row(
        self,
        row: Observation,
        tier: TierConfig,
        body: RequestBody,
        reason: Reason | None,
        is_shadow: bool,
    ) -> None:
        if reason is not None:
            row.escalated = None if reason is Reason.NO_ROUTER else not reason.is_served
            row.gate_reason = reason
        row.record_request_body(tier, body)
        row.record_request_options(self.request.body)
        self._enqueue_row(row, is_shadow)
