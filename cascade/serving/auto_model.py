"""The proxy's model `auto`: dollar routing selects who answers, and fails over to the next."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from urllib.parse import unquote

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from cascade.config.applications import DEFAULT_APPLICATION
from cascade.config.loader import ProjectConfig
from cascade.errors import InputError, ServerError, ServerTimeout, UsageError
from cascade.gate.chat_request import ChatRequest, RoutingOptions
from cascade.gate.metrics import Metrics
from cascade.llm.pricing import UnknownPriceError
from cascade.serving.responder import Responder
from cascade.serving.response_headers import escape_header_value
lazy from cascade.dollars.attempts import should_fail_over
lazy from cascade.dollars.candidates import Candidate
lazy from cascade.dollars.catalog import UnroutableTaskError
lazy from cascade.dollars.cooldowns import Cooldowns
lazy from cascade.dollars.oracle.background_writer import BackgroundWriter
lazy from cascade.dollars.oracle.database import OracleError
lazy from cascade.dollars.oracle.run_store import RunNotFoundError
lazy from cascade.dollars.router import DollarRouter
lazy from cascade.serving.auto_run import AttemptOutcome, AutoRun

AUTO_MODEL = "auto"
_CATEGORY_HEADER = "x-cascade-category"
_SLOW_FAILURE_SECONDS = 5.0


class OutcomeBody(msgspec.Struct, forbid_unknown_fields=True):
    """The request and response body of `POST /v1/outcomes`."""

    run_id: int = msgspec.field(name="prediction")
    success: bool


def is_auto_request(request: ChatRequest) -> bool:
    """Return whether `request` names `auto`, and neither opts out nor names an application."""
    routing = request.routing
    return (
        request.options.model == AUTO_MODEL
        and not routing.bypass
        and routing.application in (None, DEFAULT_APPLICATION)
    )


class AutoModel:
    """An asynchronous interface to a `DollarRouter`, which is created on first use.

    The router blocks on SQLite, so it is called only in worker threads. Close the gate first,
    because its last shadow calls add to the cost of their runs.
    """

    def __init__(self, config: ProjectConfig, metrics: Metrics) -> None:
        self._config = config
        self._metrics = metrics
        self._router: DollarRouter | None = None
        self._router_lock = asyncio.Lock()

    async def send_answer(
        self, responder: Responder, request: ChatRequest, headers: Mapping[str, str]
    ) -> None:
        """Send the answer of the first eligible candidate that gives one, or the last error."""
        router = await self._get_router()
        category = unquote(headers.get(_CATEGORY_HEADER, ""))
        with _translate_routing_errors():
            pending_run = await asyncio.to_thread(
                router.plan_run, request.prompt_texts.prompt, category, self._get_exclusion_reason
            )
        run = AutoRun(router, pending_run, self._writer, self._metrics)
        # While the oracle is locked, the run has no number yet. The request does not wait for it.
        if await self._writer.wait_for_write(run.run_id):
            with _translate_oracle_errors():
                responder.extra_headers["x-cascade-prediction"] = str(run.run_id.result())
        decision = pending_run.decision
        responder.extra_headers[_CATEGORY_HEADER] = escape_header_value(decision.category)
        # The candidate `cascade` has the default application's tiers, whatever the system prompt.
        request.routing = RoutingOptions(DEFAULT_APPLICATION)
        candidates = [decision.chosen.candidate, *decision.fallbacks]
        failed_names = []
        for count, candidate in enumerate(self._cooldowns.order_candidates(candidates), 1):
            if await self._try_candidate(responder, run, candidate, count < len(candidates)):
                return
            failed_names.append(escape_header_value(candidate.name))
            responder.extra_headers["x-cascade-failovers"] = ", ".join(failed_names)

    async def record_outcome(self, body: bytes) -> OutcomeBody:
        """Decode the body of `POST /v1/outcomes`, store the outcome, and return it."""
        try:
            outcome = msgspec.json.decode(body, type=OutcomeBody)
        except ValueError as error:
            raise UsageError(
                f"The request body is not a valid outcome: {error}. Send "
                '{"prediction": 1, "success": true}, with the number from the header '
                "x-cascade-prediction."
            ) from error
        router = await self._get_router()
        write = self._writer.submit_write(
            lambda: router.record_outcome(outcome.run_id, outcome.success)
        )
        if not await self._writer.wait_for_write(write):
            write.cancel()
            raise HTTPException(503, "Another program has locked the oracle. Retry later.")
        with _translate_oracle_errors():
            write.result()
        return outcome

    async def aclose(self) -> None:
        """Finish the queued writes, and close the oracle."""
        if self._router:
            await self._writer.aclose()
            self._router.close()

    async def _try_candidate(
        self, responder: Responder, run: AutoRun, candidate: Candidate, has_fallback: bool
    ) -> bool:
        """Return true after sending an answer or an error, and false to fail over."""
        responder.extra_headers["x-cascade-model"] = escape_header_value(candidate.name)
        server = None if candidate.gate_config else candidate.model.disable_logprobs()
        start_time = monotonic()
        with run.observe_attempt(candidate) as attempt:
            try:
                await responder.send_answer(server)
            except ServerError as error:
                is_outage = should_fail_over(error)
                is_slow = monotonic() - start_time > _SLOW_FAILURE_SECONDS
                if is_outage and (is_slow or isinstance(error, ServerTimeout)):
                    self._cooldowns.start_cooldown(candidate)
                if is_outage and has_fallback and not responder.has_sent_headers:
                    run.close_attempt(attempt, AttemptOutcome.FAILED_OVER)
                    return False
                attempt.error_message = str(error)
                run.close_attempt(attempt, AttemptOutcome.ERROR)
                await responder.send_error(error)
            except BaseException as error:
                attempt.error_message = "the answer was not delivered"
                is_disconnected = isinstance(error, ClientDisconnect | asyncio.CancelledError)
                run.close_attempt(
                    attempt, AttemptOutcome.HUNG_UP if is_disconnected else AttemptOutcome.ERROR
                )
                raise
            else:
                self._cooldowns.end_cooldown(candidate)
                run.close_attempt(attempt, AttemptOutcome.ANSWERED)
        return True

    async def _get_router(self) -> DollarRouter:
        async with self._router_lock:
            if self._router is None:
                with _translate_routing_errors():
                    # The lambda moves the lazy import of DollarRouter into the worker thread too.
                    self._router = await asyncio.to_thread(
                        lambda: DollarRouter(self._config, use_tiers=True)
                    )
                self._writer = BackgroundWriter()
                self._cooldowns = Cooldowns()
            return self._router

    def _get_exclusion_reason(self, candidate: Candidate) -> str | None:
        if candidate.gate_config is None:
            return None if candidate.model.base_url else "the proxy needs a base_url for it"
        if candidate.gate_config.path.resolve() != self._config.path.resolve():
            return "the proxy serves only the cascade of its own config"
        return None


@contextmanager
def _translate_routing_errors() -> Iterator[None]:
    """Respond with 400 if a retry cannot help, and with 503 if the oracle cannot be read."""
    try:
        yield
    except (UnknownPriceError, UnroutableTaskError) as error:
        raise UsageError(f"The model `auto` cannot route this request. {error}") from error
    except OracleError as error:
        raise HTTPException(503, str(error)) from error


@contextmanager
def _translate_oracle_errors() -> Iterator[None]:
    try:
        yield
    except RunNotFoundError as error:
        raise HTTPException(404, str(error)) from error
    except InputError as error:  # the disk is full or the file is damaged, so clients retry
        raise HTTPException(503, str(error)) from error
