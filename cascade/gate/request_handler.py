"""Answer one request: call the planned tiers in order until an answer is served."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from cascade.config.loader import ProjectConfig
from cascade.errors import ServerError
from cascade.gate.chat_request import ChatRequest
from cascade.gate.metrics import Purpose
from cascade.gate.recording.request_log import RequestLog
from cascade.gate.request_planner import RoutingPlan
from cascade.gate.response_builder import build_client_chunk, build_client_completion
from cascade.gate.tier_caller import TierCaller, build_tier_call
from cascade.gate.tiers.client import get_billed_tokens
from cascade.gate.trace import GateResult, Reason, RoutingTrace
from cascade.llm.client import TimedResponse
from cascade.llm.pricing import Tokens
from cascade.llm.request_body import (
    RequestBody,
    build_passthrough_body,
    build_top_tier_body,
)
from cascade.llm.streaming import Chunk, convert_to_chunks

# With these reasons, a tier escalates every request. A joint fit certifies the next tier's router
# only on the requests that a working tier escalates, so that router does not apply either.
_TIER_OUTAGE_REASONS = frozenset(
    {Reason.CIRCUIT_OPEN, Reason.OTHER_MODEL, Reason.OTHER_SERVER, Reason.OTHER_STOP_TOKEN}
)


@dataclass(slots=True)
class RequestHandler:
    """Executes `plan` for `request`. Call either `complete_request` or `start_stream`, once."""

    config: ProjectConfig
    request: ChatRequest
    plan: RoutingPlan
    caller: TierCaller
    log: RequestLog | None
    request_id: str
    completed_trace: RoutingTrace | None = None  # set once the whole answer has arrived

    async def complete_request(self) -> GateResult:
        """Return the answer. Raise `ServerError` if the final tier fails."""
        trace, response = await self._call_gated_tiers()
        if response is None:
            body = self._build_final_body(trace, stream=False)
            try:
                response = await self.plan.final_client.request_completion(body, Purpose.SERVING)
            except ServerError as error:
                self._record_final_usage(trace, get_billed_tokens(error))
                raise
            except asyncio.CancelledError:
                self._record_final_usage(trace, None)
                raise
            self._record_final_response(trace, body, response)
        completion = build_client_completion(response, self.request, trace)
        return GateResult(response.completion.answer, completion, trace)

    async def start_stream(self) -> tuple[RoutingTrace, AsyncGenerator[Chunk]]:
        """Return the trace and the answer's chunks. The final tier is called on first iteration."""
        trace, response = await self._call_gated_tiers()
        if response is None:
            return trace, self._stream_final_tier(trace)
        return trace, self._replay_response(trace, response)

    async def _call_gated_tiers(self) -> tuple[RoutingTrace, TimedResponse | None]:
        """Return the trace, and the first served response (None if the final tier must answer)."""
        plan, caller = self.plan, self.caller
        escalations: dict[str, Reason] = {}
        reason, option = plan.bypass or (None, None)
        tier_name, served_response = plan.final_client.name, None
        for tier in plan.gated_tiers:
            is_uncertified = reason in _TIER_OUTAGE_REASONS and tier.is_joint
            if tier_reason := reason if is_uncertified else tier.policy.check_prompt(self.request):
                caller.skip_tier(tier, tier_reason)
            else:
                tier_reason, response = await caller.call_gated_tier(tier, Purpose.SERVING)
                if tier_reason.is_served:
                    # The trace reports the last escalation, if there was one.
                    reason = reason or tier_reason
                    tier_name, served_response = tier.config.name, response
                    break
            reason = escalations[tier.config.name] = tier_reason
            caller.metrics.escalations(tier.config.name, reason).inc()
        assert reason is not None, "a plan has gated tiers or a bypass"
        for tier in plan.uncovered_tiers:
            escalations[tier.config.name] = reason
            caller.metrics.escalations(tier.config.name, reason).inc()
            caller.skip_tier(tier, reason)
        trace = RoutingTrace(
            self.request_id,
            tier_name,
            reason,
            option,
            caller.is_sampled,
            caller.steps,
            escalations,
            plan.router_id,
            application=caller.metrics.application,
        )
        if served_response is not None:
            self.completed_trace = trace
            self._record_temperature(trace, caller.gated_temperature)
        return trace, served_response

    def _record_temperature(self, trace: RoutingTrace, temperature: float | None) -> None:
        """Note in `trace` if the serving tier gets a `temperature` other than the client's."""
        client_temperature = self.request.options.temperature
        if client_temperature is not None and temperature != client_temperature:
            trace.replaced_temperature = "default" if temperature is None else str(temperature)

    async def _replay_response(
        self, trace: RoutingTrace, response: TimedResponse
    ) -> AsyncGenerator[Chunk]:
        for chunk in convert_to_chunks(build_client_completion(response, self.request, trace)):
            if chunk["choices"] or self.request.includes_usage_chunk:
                yield chunk

    async def _stream_final_tier(self, trace: RoutingTrace) -> AsyncGenerator[Chunk]:
        client = self.plan.final_client
        body = self._build_final_body(trace, stream=True)
        if self.config.serving.stream_usage:  # without token counts, the call is unpriced
            body["stream_options"] = body.get("stream_options", {}) | {"include_usage": True}
        on_complete = partial(self._record_final_response, trace, body)
        on_incomplete = partial(self._record_final_usage, trace)
        request, model = self.request, client.server.model
        async with aclosing(client.stream_completion(body, on_complete, on_incomplete)) as chunks:
            async for chunk in chunks:
                if client_chunk := build_client_chunk(chunk, request, trace, model):
                    yield client_chunk

    def _build_final_body(self, trace: RoutingTrace, *, stream: bool) -> RequestBody:
        server = self.plan.final_client.server
        body: RequestBody
        if self.plan.is_eligible:
            body = build_top_tier_body(self.request.body, server, self.config, stream=stream)
        else:
            body = build_passthrough_body(self.request.body, server, stream=stream)
        self._record_temperature(trace, body.get("temperature"))
        return body

    def _record_final_response(
        self, trace: RoutingTrace, body: RequestBody, response: TimedResponse
    ) -> None:
        trace.steps.append(build_tier_call(self.plan.final_client, response, Reason.TOP_TIER))
        self.completed_trace = trace
        client, top_tier = self.plan.final_client, self.config.tiers[-1]
        if trace.reason is Reason.LARGE_MODEL_UNCONFIRMED and client.served_model.is_unresolved:
            # The stream only echoed the alias. An unstreamed response may name the model.
            probe_body = build_top_tier_body(self.request.body, top_tier, self.config)
            self.caller.start_probe(client, probe_body)
        if not self.plan.is_eligible:
            self._record_final_usage(trace, get_billed_tokens(response))
        elif self.log:
            self.log.record_response(top_tier, body, response, is_shadow=False)

    def _record_final_usage(self, trace: RoutingTrace, tokens: Tokens | None) -> None:
        """Log the cost of a final call whose answer is missing, or is not to be logged."""
        if self.log:
            server = self.plan.final_client.server
            self.log.record_usage(server, Purpose.SERVING, trace.reason, tokens)
