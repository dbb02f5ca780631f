"""A model client that records every call in the metrics and logs every failure."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Mapping
from contextlib import aclosing
from math import inf
from time import monotonic, perf_counter
from typing import Any

from cascade.config.models import ServerConfig
from cascade.errors import ServerError, ServerTimeout
from cascade.gate.call_observer import CallRecord, call_observer
from cascade.gate.file_limit import is_file_limit_error
from cascade.gate.metrics import Purpose
from cascade.gate.policies.served_model import ServedModel
from cascade.gate.resources import GateResources
from cascade.gate.tiers.circuit_breaker import FAILURE_THRESHOLD, CircuitBreaker
from cascade.gate.tiers.deadline import LatencyHistory
from cascade.llm.client import ModelClient, TimedResponse, get_elapsed_milliseconds
from cascade.llm.completion import ParsedCompletion, parse_completion
from cascade.llm.error_classification import get_safe_message
from cascade.llm.price_lookup import find_price_quote
from cascade.llm.pricing import Tokens, TokenUsage
from cascade.llm.streaming import Chunk, CompletionAccumulator
from cascade.utils.rate_limited_logger import RateLimitedLogger

logger = logging.getLogger(__name__)

type CallResult = TimedResponse | ServerError
type TokenCallback = Callable[[Tokens | None], None]

PROBE_INTERVAL_SECONDS = 5.0
NO_TOKENS = Tokens(0, 0)  # of a call that was not made or not billed
_FILE_LIMIT_MESSAGE = (
    "The gate cannot open a connection, because its process has reached the limit on open files. "
    "Retry later, or raise the limit (ulimit -n, or LimitNOFILE)."
)


def get_billed_tokens(result: CallResult) -> Tokens | None:
    """Return the tokens that a call was billed for, or None if they are unknown."""
    if isinstance(result, ServerError):
        return None if result.may_be_billed else NO_TOKENS
    return Tokens.from_usage(result.completion.usage)


class TierClient:
    """Calls `server`, and reports under the tier label `name`.

    Every call updates `circuit_breaker`, `latency_history` and `served_model`. Every call that may
    have been billed is in the dollars or counted as unpriced.
    """

    def __init__(
        self, name: str, server: ServerConfig, resources: GateResources, *, drop_stop_token: bool
    ) -> None:
        self.name = name
        self.server = server
        failure_count = resources.open_counter(f"failures/{name}/{server.display_name}")
        self.circuit_breaker = CircuitBreaker(failure_count)
        self.latency_history = LatencyHistory()
        self.served_model = ServedModel(server.model)
        quote = find_price_quote(server)
        self.prices = quote.token_prices if quote else None
        self.model_client = ModelClient(server, transport=resources.transport)
        self._metrics = resources.metrics
        self._log_name = f"{resources.log_prefix}{name} tier"
        self._drop_stop_token = drop_stop_token
        self._logger = RateLimitedLogger()
        self._probe_task: asyncio.Task[None] | None = None
        self._failure_time = -inf

    async def aclose(self) -> None:
        if self._probe_task and self._probe_task.cancel():
            await asyncio.wait([self._probe_task])
        await self.model_client.aclose()

    async def request_completion(
        self, body: Mapping[str, Any], purpose: Purpose, timeout_seconds: float | None = None
    ) -> TimedResponse:
        """Return the response to an unstreamed call. Raise `ServerError` without retrying.

        `timeout_seconds` replaces the server's setting for this call.
        """
        try:
            response = await self.model_client.request_completion(
                body, drop_stop_token=self._drop_stop_token, timeout_seconds=timeout_seconds
            )
        except ServerError as error:
            if timeout_seconds is not None and isinstance(error, ServerTimeout):
                self.latency_history.record_timeout(timeout_seconds)
            self._record_failure(error, purpose)
            raise
        except asyncio.CancelledError:
            self._record_usage(purpose, None)
            raise
        self._record_success(response, purpose)
        return response

    async def stream_completion(
        self,
        body: Mapping[str, Any],
        on_complete: Callable[[TimedResponse], None],
        on_incomplete: TokenCallback,
    ) -> AsyncGenerator[Chunk]:
        """Yield the chunks of a streamed call, and then call one of the two callbacks.

        `on_complete` is called if the finish reason arrived and the stream did not fail, even if
        the consumer closes this generator before the last chunk.
        """
        start_time = perf_counter()
        accumulator = CompletionAccumulator()
        has_failed = False
        try:
            async with aclosing(self.model_client.stream_completion(body, accumulator)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except ServerError as error:
            has_failed = True
            on_incomplete(get_billed_tokens(error))
            self._record_failure(error, Purpose.SERVING)
            raise
        finally:
            if not has_failed:
                try:
                    completion = parse_completion(
                        accumulator.build_completion(), drop_stop_token=self._drop_stop_token
                    )
                except ServerError:  # the stream was cancelled before the end of the answer
                    self._record_usage(Purpose.SERVING, None)
                    on_incomplete(None)
                else:
                    response = TimedResponse(completion, b"", get_elapsed_milliseconds(start_time))
                    self._record_success(response, Purpose.SERVING, is_streamed=True)
                    on_complete(response)

    def start_probe(
        self, body: Mapping[str, Any], timeout_seconds: float | None, on_end: TokenCallback | None
    ) -> None:
        """Send `body` in the background, to update `circuit_breaker` and `served_model`.

        Does nothing while a probe is running, or within `PROBE_INTERVAL_SECONDS` of a failure.
        """
        is_running = self._probe_task is not None and not self._probe_task.done()
        if not is_running and monotonic() - self._failure_time >= PROBE_INTERVAL_SECONDS:
            self._probe_task = asyncio.create_task(self._run_probe(body, timeout_seconds, on_end))

    async def _run_probe(
        self, body: Mapping[str, Any], timeout_seconds: float | None, on_end: TokenCallback | None
    ) -> None:
        tokens = None
        try:
            response = await self.request_completion(body, Purpose.PROBE, timeout_seconds)
            tokens = get_billed_tokens(response)
        except ServerError as error:
            tokens = get_billed_tokens(error)
        finally:
            if on_end:
                on_end(tokens)

    def _record_success(
        self, response: TimedResponse, purpose: Purpose, *, is_streamed: bool = False
    ) -> None:
        completion = response.completion
        if self.circuit_breaker.is_open:
            logger.info("%s: the server responds again.", self._log_name)
        self.circuit_breaker.record_success()
        self.latency_history.record_latency(response.latency_ms / 1000)
        self.served_model.record_name(completion.model, is_streamed=is_streamed)
        self._metrics.call_seconds(self.name).observe(response.latency_ms / 1000)
        self._record_usage(purpose, completion)

    def _record_usage(self, purpose: Purpose, completion: ParsedCompletion | None) -> None:
        """Record a call that may have been billed. `completion` is None if it did not finish."""
        usage = completion.usage if completion else TokenUsage()
        self._metrics.record_usage(self.name, purpose, usage, self.prices)
        if observe_call := call_observer.get():
            model = (completion and completion.model) or self.server.model
            observe_call(CallRecord(self.name, self.server, model, purpose, usage))

    def _record_failure(self, error: ServerError, purpose: Purpose) -> None:
        """Record `error`. If the server is not its cause, raise an error with the true cause."""
        self._metrics.call_failures(self.name, purpose).inc()
        if error.may_be_billed:
            self._record_usage(purpose, None)
        if is_file_limit_error(error):
            self._logger.log_warning("file_limit", _FILE_LIMIT_MESSAGE)
            raise ServerError(
                _FILE_LIMIT_MESSAGE, status=503, retryable=True, retry_after=1
            ) from error
        self._failure_time = monotonic()
        self.circuit_breaker.record_failure(error)
        message = f"{self._log_name}: {get_safe_message(error)}"  # str() may quote a prompt
        if self.circuit_breaker.is_open:
            message += f" At least {FAILURE_THRESHOLD} calls in a row have failed."
        self._logger.log_warning(f"{error.status}, {self.circuit_breaker.is_open}", message)
