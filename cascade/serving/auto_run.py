"""Record the attempts of one `auto` request in the oracle and in the metrics."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from enum import StrEnum

from cascade.dollars.attempts import Attempt, record_extra_calls, record_last_attempt
from cascade.dollars.candidates import Candidate
from cascade.dollars.oracle.background_writer import BackgroundWriter
from cascade.dollars.router import DollarRouter, PendingRun
from cascade.dollars.runs import BilledCall
from cascade.gate.call_observer import CallRecord, call_observer
from cascade.gate.metrics import Metrics

logger = logging.getLogger(__name__)


class AttemptOutcome(StrEnum):
    """The label `outcome` of the metric `auto_requests`."""

    ANSWERED = "answered"
    FAILED_OVER = "failed_over"
    ERROR = "error"
    HUNG_UP = "hung_up"


class AutoRun:
    """The run of one request. Every method only queues its writes.

    `run_id` is done once the run is stored, which precedes all other writes for it.
    """

    def __init__(
        self,
        router: DollarRouter,
        pending_run: PendingRun,
        writer: BackgroundWriter,
        metrics: Metrics,
    ) -> None:
        self._router = router
        self._writer = writer
        self._metrics = metrics
        self._candidate_name = pending_run.decision.model
        self._open_attempt: Attempt | None = None
        self.run_id = writer.submit_write(lambda: router.insert_run(pending_run))

    @contextmanager
    def observe_attempt(self, candidate: Candidate) -> Iterator[Attempt]:
        """Collect the calls that the gate starts within the block, including its shadow calls."""
        if candidate.name != self._candidate_name:
            self._candidate_name = candidate.name
            self._submit_update(lambda run_id: self._router.record_fallback(run_id, candidate.name))
        attempt = self._open_attempt = Attempt(candidate)

        def add_record(record: CallRecord) -> None:
            if attempt is self._open_attempt:
                attempt.records.append(record)
            else:  # a shadow call or a probe outlived the request
                self._submit_extra_calls(candidate, [record])

        with call_observer.set(add_record):
            yield attempt

    def close_attempt(self, attempt: Attempt, outcome: AttemptOutcome) -> None:
        """Record `attempt`. Unless it failed over, this closes the run."""
        self._open_attempt = None
        self._metrics.auto_requests(attempt.candidate.name, outcome).inc()
        if outcome is not AttemptOutcome.FAILED_OVER:
            self._submit_update(lambda run_id: record_last_attempt(self._router, run_id, attempt))
        else:
            self._submit_extra_calls(attempt.candidate, attempt.records)

    def _submit_extra_calls(self, candidate: Candidate, records: list[CallRecord]) -> None:
        self._submit_update(
            lambda run_id: record_extra_calls(self._router, run_id, candidate, records)
        )

    def _submit_update(self, update: Callable[[int], list[BilledCall] | None]) -> None:
        future = self._writer.submit_write(lambda: update(self.run_id.result()))
        future.add_done_callback(self._count_calls)

    def _count_calls(self, future: Future[list[BilledCall] | None]) -> None:
        """The response may have been sent, so a failed update is only logged."""
        if future.cancelled():
            return
        if error := future.exception():
            logger.warning("The result of an `auto` request was not recorded. %s", error)
            return
        metrics = self._metrics
        for call in future.result() or ():
            if call.tokens:
                metrics.auto_tokens(call.candidate, "prompt").inc(call.tokens.input)
                metrics.auto_tokens(call.candidate, "completion").inc(call.tokens.output)
            if call.cost is None:
                metrics.auto_unpriced_calls(call.candidate).inc()
            else:
                metrics.auto_dollars(call.candidate).inc(call.cost)
