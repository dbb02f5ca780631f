"""The bookkeeping at the start and the end of one request: sampling, metrics and shadow calls."""

from time import perf_counter
from types import TracebackType
from uuid import uuid4

from cascade.config.loader import ProjectConfig
from cascade.gate.chat_request import ChatRequest
from cascade.gate.metrics import ApplicationMetrics
from cascade.gate.recording.observation_writer import ObservationWriter
from cascade.gate.recording.request_log import RequestLog
from cascade.gate.request_handler import RequestHandler
from cascade.gate.request_planner import RoutingPlan
from cascade.gate.sampling.shadow_sampler import SamplingOutcome, ShadowSampler
from cascade.gate.tier_caller import TierCaller
from cascade.gate.trace import RoutingTrace


class RequestLifecycle:
    """A context manager that yields the request's `RequestHandler`.

    Entering decides whether the request is sampled. Exiting records the outcome in the metrics
    and starts the shadow calls. This is a class because `contextlib.contextmanager` would add a
    generator to every request.
    """

    def __init__(
        self,
        config: ProjectConfig,
        request: ChatRequest,
        plan: RoutingPlan,
        metrics: ApplicationMetrics,
        sampler: ShadowSampler,
        writer: ObservationWriter | None,
        *,
        dry_run: bool,
    ) -> None:
        self._config = config
        self._request = request
        self._plan = plan
        self._metrics = metrics
        self._sampler = sampler
        self._writer = writer
        self._dry_run = dry_run

    def __enter__(self) -> RequestHandler:
        self._start_time = perf_counter()
        config, request, plan = self._config, self._request, self._plan
        request_id = str(uuid4())
        sampling = SamplingOutcome.NOT_SAMPLED
        if plan.sampling_schedule:
            sampling = self._sampler.sample_request(plan.sampling_schedule.take_sample_rate())
        self._is_sampled = sampling is SamplingOutcome.SAMPLED
        application, log = self._metrics.application, None
        if self._writer:
            log = RequestLog(
                self._writer,
                application,
                request_id,
                sampling,
                self._dry_run,
                plan.router_id,
                config=config,
                request=request,
            )
        self._caller = TierCaller(
            config, request, self._metrics, log, self._dry_run, self._is_sampled
        )
        self._handler = RequestHandler(config, request, plan, self._caller, log, request_id)
        return self._handler

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        trace = self._handler.completed_trace
        if trace is not None:
            self._metrics.requests(trace.tier, trace.reason).inc()
            self._metrics.request_seconds(trace.tier).observe(perf_counter() - self._start_time)
            if (schedule := self._plan.sampling_schedule) and schedule.budget:
                schedule.budget.record_request(trace)
        else:
            # A disconnect exits with CancelledError, which is not an Exception, or with no error.
            self._metrics.unanswered("error" if isinstance(error, Exception) else "hung_up").inc()
        if self._is_sampled:
            self._start_shadow_calls(trace)

    def _start_shadow_calls(self, trace: RoutingTrace | None) -> None:
        """Make the calls that an answered request still lacks, or release its slot."""
        if trace is not None:
            plan, caller = self._plan, self._caller
            # A tier that escalated has a row already, or is deferred.
            tiers = [
                tier
                for tier in plan.shadow_tiers
                if tier.config.name != trace.tier and tier.config.name not in trace.escalations
            ]
            if tiers or caller.deferred_tiers or len(caller.verifier_answers) < len(plan.verifiers):
                self._sampler.start_task(
                    caller.run_shadow_calls(tiers, plan.verifiers, plan.uncovered_reason)
                )
                return
        self._sampler.release_slot()
