"""Make the calls of one request to the gated tiers, verifiers and shadow tiers, and log them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from cascade.config.loader import ProjectConfig
from cascade.errors import ServerError, ServerTimeout
from cascade.gate.chat_request import ChatRequest
from cascade.gate.metrics import ApplicationMetrics, Purpose
from cascade.gate.policies.escalation_policy import EscalationDecision
from cascade.gate.recording.request_log import RequestLog
from cascade.gate.tiers.chain import GatedTier, Tier, VerifierTier
from cascade.gate.tiers.client import NO_TOKENS, CallResult, TierClient, get_billed_tokens
from cascade.gate.trace import Reason, TierCall
from cascade.llm.answer_defects import AnswerDefect
from cascade.llm.client import TimedResponse
from cascade.llm.completion import ParsedCompletion
from cascade.llm.pricing import TokenUsage
from cascade.llm.request_body import (
    RequestBody,
    build_gated_body,
    build_top_tier_body,
    get_token_limit,
)


@dataclass(slots=True)
class TierCaller:
    """The calls whose failure does not fail the request. No method raises `ServerError`."""

    config: ProjectConfig
    request: ChatRequest
    metrics: ApplicationMetrics
    log: RequestLog | None
    dry_run: bool
    is_sampled: bool
    steps: list[TierCall] = field(default_factory=list)  # the calls that the client waited for
    # The tiers that a sampled request skipped. Shadow calls record their answers.
    deferred_tiers: list[tuple[GatedTier, Reason]] = field(default_factory=list)
    # The answer of each verifier that was called, by candidate name. None if its call failed.
    verifier_answers: dict[str, ParsedCompletion | None] = field(default_factory=dict)
    gated_temperature: float | None = None  # as sent in the latest call to a gated tier

    async def call_gated_tier(
        self, tier: GatedTier, purpose: Purpose, forced_reason: Reason | None = None
    ) -> tuple[Reason, TimedResponse | None]:
        """Call `tier` and its verifier, and apply its policy or else `forced_reason`.

        A failed call escalates with no response. There is no call while a circuit is open.
        """
        body = build_gated_body(self.request.body, tier.config, self.config.generation)
        if tier.is_circuit_open and self._start_probes(tier, purpose):
            self._log_skipped_tier(tier, forced_reason or Reason.CIRCUIT_OPEN)
            return forced_reason or Reason.CIRCUIT_OPEN, None
        self.gated_temperature = body.get("temperature")
        # A refit needs the whole answer of a sampled request, to choose the cap anew.
        sent_body = body if self.is_sampled else tier.apply_token_cap(body)
        verifier, verifier_answer = tier.verifier, None
        if verifier is None or forced_reason:
            result = await self._request_completion(tier, sent_body, purpose)
        else:
            result = await self._request_with_verifier(tier, verifier, sent_body, purpose)
            verifier_answer = self.verifier_answers[verifier.config.name]
        if isinstance(result, ServerError):
            reason = forced_reason or _get_failure_reason(result)
            self._record_failure(tier, body, purpose, result, reason)
            return reason, None
        if forced_reason:
            decision = EscalationDecision(forced_reason)
        else:
            decision = tier.policy.evaluate_response(
                result.completion, self.request, get_token_limit(body), verifier_answer
            )
        if purpose is Purpose.SERVING:
            self.steps.append(
                build_tier_call(tier.client, result, decision.reason, decision.error_probability)
            )
        if self.log:
            self._log_decision(
                self.log, tier, body, result, decision, purpose, sent_body is not body
            )
        return decision.reason, result

    def skip_tier(self, tier: GatedTier, reason: Reason) -> None:
        """Escalate from `tier` without waiting for a call."""
        if self.is_sampled:
            self.deferred_tiers.append((tier, reason))
        else:
            self._log_skipped_tier(tier, reason)

    async def run_shadow_calls(
        self,
        tiers: Sequence[Tier],
        verifiers: Sequence[VerifierTier],
        uncovered_reason: Reason | None,
    ) -> None:
        """Call the deferred tiers, `tiers` and `verifiers`, only to log their answers.

        In a dry run, the policies are applied up to the first tier whose answer would be served.
        `uncovered_reason` then replaces them if no router covers the request.
        """
        for gated_tier, reason in self.deferred_tiers:
            _, response = await self.call_gated_tier(gated_tier, Purpose.SHADOW, reason)
            self._count_shadow_call(response)
        has_decision = self.dry_run
        for tier in tiers:
            if has_decision and isinstance(tier, GatedTier):
                forced_reason = uncovered_reason or tier.policy.check_prompt(self.request)
                reason, response = await self.call_gated_tier(tier, Purpose.SHADOW, forced_reason)
                if has_decision := not reason.is_served:
                    self.metrics.escalations(tier.config.name, reason).inc()
            else:
                response = await self._call_shadow_tier(tier)
            self._count_shadow_call(response)
        for verifier in verifiers:
            await self._call_verifier(verifier, Purpose.SHADOW)

    def start_probe(
        self, client: TierClient, body: RequestBody, timeout_seconds: float | None = None
    ) -> None:
        """Do as `TierClient.start_probe`, and log what the probe cost."""
        log = self.log
        record_tokens = (
            partial(log.record_usage, client.server, Purpose.PROBE, None) if log else None
        )
        client.start_probe(body, timeout_seconds, record_tokens)

    def _start_probes(self, tier: GatedTier, purpose: Purpose) -> bool:
        """Probe those of `tier` and its verifier whose circuits are open. Return whether any is."""
        # A shadow call records the small model's answer, whatever the state of its verifier.
        candidates = [tier, tier.verifier] if purpose is Purpose.SERVING else [tier]
        open_tiers = [each for each in candidates if each and each.client.circuit_breaker.is_open]
        for open_tier in open_tiers:
            self.start_probe(open_tier.client, self._build_body(open_tier), tier.timeout_seconds)
        return bool(open_tiers)

    async def _request_completion(
        self, tier: Tier, body: RequestBody, purpose: Purpose, timeout_seconds: float | None = None
    ) -> CallResult:
        """Return the response or the error. Log a call that is cancelled."""
        # No client waits for a shadow call, and a refit needs its answer.
        if purpose is Purpose.SHADOW:
            timeout_seconds = None
        elif isinstance(tier, GatedTier):
            timeout_seconds = tier.timeout_seconds
        try:
            return await tier.client.request_completion(body, purpose, timeout_seconds)
        except ServerError as error:
            return error
        except asyncio.CancelledError:
            if self.log:
                self.log.record_usage(tier.config, purpose, None, None)
            raise

    async def _request_with_verifier(
        self, tier: GatedTier, verifier: VerifierTier, body: RequestBody, purpose: Purpose
    ) -> CallResult:
        """Call `tier` and `verifier` at the same time, and return the result of `tier`."""
        result = None
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._call_verifier(verifier, purpose, tier.timeout_seconds))
                result = await self._request_completion(tier, body, purpose)
        except asyncio.CancelledError:
            if result is not None and self.log:  # only the verifier's call was still running
                self.log.record_usage(tier.config, purpose, None, get_billed_tokens(result))
            raise
        return result

    async def _call_verifier(
        self, verifier: VerifierTier, purpose: Purpose, default_timeout_seconds: float | None = None
    ) -> None:
        """Add the verifier's answer to `verifier_answers`, unless it was already called."""
        if verifier.config.name in self.verifier_answers:
            return
        body = self._build_body(verifier)
        timeout_seconds = verifier.compute_timeout_seconds(default_timeout_seconds)
        result = await self._request_completion(verifier, body, purpose, timeout_seconds)
        is_shadow = purpose is Purpose.SHADOW
        if isinstance(result, ServerError):
            response = None
            self._record_failure(verifier, body, purpose, result, _get_failure_reason(result))
        else:
            response = result
            if not is_shadow:
                self.steps.append(build_tier_call(verifier.client, result, Reason.VERIFIER))
            if self.log:
                self.log.record_response(verifier.config, body, result, is_shadow=is_shadow)
        self.verifier_answers[verifier.config.name] = response.completion if response else None
        if is_shadow:
            self._count_shadow_call(response)

    async def _call_shadow_tier(self, tier: Tier) -> TimedResponse | None:
        """Send `tier` the body that an escalation would send."""
        body = self._build_body(tier)
        result = await self._request_completion(tier, body, Purpose.SHADOW)
        assert self.log, "shadow calls require a log"
        if isinstance(result, ServerError):
            self.log.record_usage(tier.config, Purpose.SHADOW, None, get_billed_tokens(result))
            return None
        if self.dry_run and isinstance(tier, GatedTier):
            self._check_stop_token(tier, body, result, self.log)
        self.log.record_response(tier.config, body, result, is_shadow=True)
        return result

    def _count_shadow_call(self, response: TimedResponse | None) -> None:
        self.metrics.shadows("failed" if response is None else "done").inc()

    def _record_failure(
        self, tier: Tier, body: RequestBody, purpose: Purpose, error: ServerError, reason: Reason
    ) -> None:
        if purpose is Purpose.SERVING:
            self.steps.append(TierCall(tier.client.name, tier.config.model, reason, TokenUsage()))
        if self.log:
            is_gated = isinstance(tier, GatedTier)
            self.log.record_missing_answer(
                tier.config,
                body,
                str(error),
                get_billed_tokens(error),
                is_shadow=purpose is Purpose.SHADOW and not (self.dry_run and is_gated),
                reason=reason if is_gated else None,
            )

    def _log_decision(
        self,
        log: RequestLog,
        tier: GatedTier,
        body: RequestBody,
        response: TimedResponse,
        decision: EscalationDecision,
        purpose: Purpose,
        is_capped: bool,
    ) -> None:
        reason, completion = decision.reason, response.completion
        if is_capped and completion.defect is AnswerDefect.TRUNCATED:
            tokens, cause = get_billed_tokens(response), "the token cap cut the answer"
            log.record_missing_answer(
                tier.config, body, cause, tokens, is_shadow=False, reason=reason
            )
            return
        if self.dry_run:
            self._check_stop_token(tier, body, response, log)
        log.record_response(
            tier.config,
            body,
            response,
            is_shadow=purpose is Purpose.SHADOW and not self.dry_run,
            reason=reason,
            error_probability=decision.error_probability,
        )

    def _log_skipped_tier(self, tier: GatedTier, reason: Reason) -> None:
        if self.log:
            body, cause = self._build_body(tier), f"the tier was not called ({reason})"
            self.log.record_missing_answer(
                tier.config, body, cause, NO_TOKENS, is_shadow=False, reason=reason
            )

    def _check_stop_token(
        self, tier: GatedTier, body: RequestBody, response: TimedResponse, log: RequestLog
    ) -> None:
        if self.config.serving.check_stop_token:
            tier.stop_token_check.check_response(response, body)
            if tier.stop_token_check.has_failed:
                log.exclude_from_sample()

    def _build_body(self, tier: Tier) -> RequestBody:
        if isinstance(tier, GatedTier | VerifierTier):
            return build_gated_body(self.request.body, tier.config, self.config.generation)
        return build_top_tier_body(self.request.body, tier.config, self.config)


def _get_failure_reason(error: ServerError) -> Reason:
    return Reason.TIMED_OUT if isinstance(error, ServerTimeout) else Reason.FAILED


def build_tier_call(
    client: TierClient,
    response: TimedResponse,
    reason: Reason,
    error_probability: float | None = None,
) -> TierCall:
    """Return the trace entry for a successful call."""
    completion = response.completion
    model = completion.model or client.server.model
    return TierCall(client.name, model, reason, completion.usage, completion.u, error_probability)
