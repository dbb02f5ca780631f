"""Route a task and run it: on a model server, through the gate, or through odysseus."""

import logging
from asyncio import CancelledError
from contextlib import nullcontext, suppress
from functools import cached_property
from typing import NamedTuple

from cascade.config.dollars import ModelConfig
from cascade.dollars.attempts import (
    Attempt,
    record_extra_calls,
    record_last_attempt,
    should_fail_over,
)
from cascade.dollars.candidates import Candidate
from cascade.dollars.odysseus_client import (
    MAX_TASK_LENGTH,
    Endpoint,
    ModelUnavailableError,
    OdysseusClient,
    RunFailedError,
    find_deployment,
)
from cascade.dollars.router import DollarRouter
from cascade.dollars.runs import Run
from cascade.dollars.selection import Decision
from cascade.errors import CascadeError, ServerError
from cascade.gate.call_observer import AUTO_TIER_NAME, CallRecord, call_observer
from cascade.gate.metrics import Purpose
from cascade.llm.client import ModelClient
from cascade.llm.pricing import TokenUsage
from cascade.llm.request_body import AdaptableBody, build_request_body
from cascade.utils.event_loop_thread import EventLoopThread
lazy from cascade.gate.blocking_gate import BlockingGate

logger = logging.getLogger(__name__)

_RETRY_COUNT = 2


class ExecutionResult(NamedTuple):
    decision: Decision
    answer: str | None
    run: Run


def execute_task(
    router: DollarRouter, task: str, *, category: str | None = None, wait: bool = True
) -> ExecutionResult:
    """Select among the candidates that can be reached, run `task`, and record the result.

    If a model's server fails, the task goes to the next eligible candidate, in the same run.

    Parameters
    ----------
    router : DollarRouter
        The router that selects the candidate and stores the run.
    task : str
        The text to send, as one user message.
    category : str, optional
        The task's category. By default it is derived from examples and keywords.
    wait : bool, default=True
        If false, a task on odysseus is only started, and `reconcile_runs` closes its run later.
        Tasks on other servers are always awaited.

    Returns
    -------
    ExecutionResult
        The decision, the answer (None if it was not awaited) and the stored run.
    """
    odysseus_config = router.catalog.dollars_config.odysseus
    with OdysseusClient(odysseus_config) if odysseus_config else nullcontext() as odysseus:
        executor = _TaskExecutor(router, task, odysseus)
        decision = router.route(
            task, category=category, get_exclusion_reason=executor.get_exclusion_reason
        )
        answer = executor.run_candidates(decision, wait=wait)
    return ExecutionResult(decision, answer, router.run_store.get_run(decision.number))


class _TaskExecutor:
    """Runs one task. A candidate that has no `base_url` runs on odysseus."""

    def __init__(self, router: DollarRouter, task: str, odysseus: OdysseusClient | None) -> None:
        self._router = router
        self._task = task
        self._odysseus = odysseus

    def get_exclusion_reason(self, candidate: Candidate) -> str | None:
        if candidate.model.base_url:
            return None
        if self._odysseus is None:
            return "to run a task, a model needs a base_url, or the config needs [dollars.odysseus]"
        if len(self._task) > MAX_TASK_LENGTH:
            return f"odysseus accepts at most {MAX_TASK_LENGTH:,} characters"
        try:
            find_deployment(candidate.model, self._endpoints)
        except ModelUnavailableError as error:
            return str(error)
        return None

    def run_candidates(self, decision: Decision, *, wait: bool) -> str | None:
        """Return the answer of the first candidate that gives one, or raise the last error."""
        router, run_id = self._router, decision.number
        candidate, fallbacks = decision.chosen.candidate, iter(decision.fallbacks)
        while self._odysseus is None or candidate.model.base_url:
            attempt = Attempt(candidate)
            try:
                answer = _call_candidate(attempt, self._task)
            except (CascadeError, KeyboardInterrupt) as error:
                is_outage = isinstance(error, ServerError) and should_fail_over(error)
                if not (is_outage and (fallback := next(fallbacks, None))):
                    attempt.error_message = str(error) or "interrupted"
                    record_last_attempt(router, run_id, attempt)
                    raise
                logger.warning("%s Failing over to %s.", error, fallback.name)
                record_extra_calls(router, run_id, candidate, attempt.records)
                router.record_fallback(run_id, fallback.name)
                candidate = fallback
            else:
                record_last_attempt(router, run_id, attempt)
                return answer
        # odysseus does its own failover.
        return self._call_odysseus(self._odysseus, candidate.model, run_id, wait=wait)

    @cached_property
    def _endpoints(self) -> list[Endpoint]:
        return self._odysseus.list_endpoints() if self._odysseus else []

    def _call_odysseus(
        self, odysseus: OdysseusClient, model: ModelConfig, run_id: int, *, wait: bool
    ) -> str | None:
        try:
            deployment = find_deployment(model, self._endpoints)
            session = odysseus.create_session(f"cascade-{run_id}", deployment)
        except (CascadeError, KeyboardInterrupt) as error:
            self._router.record_error(run_id, str(error) or "interrupted", calls=())
            raise
        self._router.attach_session(run_id, odysseus.gateway_url, session.id)
        try:
            if not wait:
                odysseus.start_task(session, self._task)
                return None
            answer, usage = odysseus.run_task(session, self._task)
        except KeyboardInterrupt:
            # Disconnecting does not stop the run, which would go on incurring cost.
            with suppress(ServerError):
                odysseus.stop_task(session)
            raise
        except RunFailedError as error:
            self._router.record_error(run_id, str(error), error.billed_calls)
            raise
        except ServerError as error:
            raise ServerError(
                f"{error} The run may continue on odysseus: `cascade learn` will close #{run_id}."
            ) from error
        self._router.finish(run_id, [usage.call], token_source=usage.token_source)
        return answer


def _call_candidate(attempt: Attempt, task: str) -> str | None:
    """Return the answer to `task`. Add each call that may be billed to `attempt.records`."""
    candidate = attempt.candidate
    if candidate.gate_config is None:
        with EventLoopThread() as loop:
            return loop.run_coroutine(_call_server(candidate.model, task, attempt.records))
    # Closing the gate waits for its shadow calls.
    with call_observer.set(attempt.records.append), BlockingGate(candidate.gate_config) as gate:
        return gate.complete(task).text


async def _call_server(model: ModelConfig, task: str, records: list[CallRecord]) -> str | None:
    def add_record(name: str, usage: TokenUsage) -> None:
        records.append(CallRecord(AUTO_TIER_NAME, model, name, Purpose.SERVING, usage))

    def record_failure(error: BaseException) -> None:
        if not isinstance(error, ServerError) or error.may_be_billed:
            add_record(model.model, TokenUsage())

    server = model.disable_logprobs()
    body = AdaptableBody(build_request_body(server, [{"role": "user", "content": task}]))
    body.default_options = frozenset({"temperature"}).difference(server.extra_body)
    async with ModelClient(server) as client:
        try:
            response = await client.request_completion(
                body, retries=_RETRY_COUNT, on_retry=record_failure
            )
        except (ServerError, CancelledError) as error:
            record_failure(error)
            raise
    completion = response.completion
    add_record(completion.model or model.model, completion.usage)
    return completion.answer
