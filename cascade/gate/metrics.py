"""The gate's Prometheus metrics."""

from collections.abc import Callable
from enum import StrEnum
from functools import cache, partial
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram
lazy from prometheus_client.multiprocess import MultiProcessCollector

from cascade.llm.pricing import TokenPrices, Tokens, TokenUsage

# prometheus_client stores its values in this directory if the variable is set when it is imported.
METRICS_DIRECTORY_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"
_LATENCY_BUCKETS_SECONDS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300)
# The help text and the labels of each metric that has one time series for each application.
_APPLICATION_COUNTERS = frozendict(
    requests=("Requests answered.", "tier", "reason"),
    unanswered=("Requests that got no answer.", "cause"),
    escalations=("Requests escalated.", "tier", "reason"),
    call_failures=("Calls that failed.", "tier", "purpose"),
    tokens=("Tokens used.", "tier", "purpose", "kind"),
    dollars=("Dollars spent.", "tier", "purpose"),
    unpriced_calls=("Calls with no price or no token count.", "tier", "purpose"),
    shadows=("Shadow calls, by outcome.", "outcome"),
)
_APPLICATION_HISTOGRAMS = frozendict(
    request_seconds=("Latency of a whole request, by the tier that answered it.", "tier"),
    call_seconds=("Latency of one call to a tier.", "tier"),
)


class Purpose(StrEnum):
    """Why a tier is called: the value of the `purpose` label."""

    SERVING = "serving"
    SHADOW = "shadow"
    PROBE = "probe"


class Metrics:
    """The counters and histograms of one gate.

    Parameters
    ----------
    has_applications : bool, default=False
        Whether the metrics of requests have the label `application`.
    worker_directory : Path, optional
        The directory in which all workers of `cascade serve` store their values.

    Attributes
    ----------
    registry : prometheus_client.CollectorRegistry
        The registry that holds all metrics of this gate, summed over all workers.
    """

    def __init__(
        self, *, has_applications: bool = False, worker_directory: Path | None = None
    ) -> None:
        self.registry = CollectorRegistry()
        self._own_registry = self.registry
        if worker_directory is not None:
            self._own_registry = CollectorRegistry()
            MultiProcessCollector(self.registry, str(worker_directory))  # type: ignore[no-untyped-call]
        first_labels = ["application"] if has_applications else []
        self._counters = {
            name: self._create_counter(name, help_text, *first_labels, *labels)
            for name, (help_text, *labels) in _APPLICATION_COUNTERS.items()
        }
        self._histograms = {
            name: Histogram(
                f"cascade_{name}",
                help_text,
                [*first_labels, *labels],
                registry=self._own_registry,
                buckets=_LATENCY_BUCKETS_SECONDS,
            )
            for name, (help_text, *labels) in _APPLICATION_HISTOGRAMS.items()
        }
        add_counter = self._add_counter
        self.log_rows = add_counter("log_rows", "Observation rows written or lost.", "outcome")
        self.auto_requests = add_counter("auto_requests", "Runs of `auto`.", "model", "outcome")
        self.auto_tokens = add_counter("auto_tokens", "Tokens used by `auto`.", "model", "kind")
        self.auto_dollars = add_counter("auto_dollars", "Dollars spent by `auto`.", "model")
        self.auto_unpriced_calls = add_counter(
            "auto_unpriced_calls", "Calls of `auto` with no price or no token count.", "model"
        )

    def total(self, name: str, **labels: str) -> float:
        """Return the sum of a counter over all time series that match `labels`.

        Parameters
        ----------
        name : str
            The counter's name without the prefix ``cascade_`` and the suffix ``_total``.
        **labels : str
            Required label values, as in ``total("escalations", tier="fast")``.

        Returns
        -------
        float
            The sum. 0 if no time series matches.
        """
        families = {family.name: family for family in self.registry.collect()}
        return sum(
            sample.value
            for sample in families[f"cascade_{name}"].samples
            if sample.name.endswith("_total") and labels.items() <= sample.labels.items()
        )

    def select_application(self, application: str | None = None) -> ApplicationMetrics:
        """Return the metrics of `application`, which is None unless `has_applications` is set."""
        return ApplicationMetrics(application, self._counters, self._histograms)

    def _create_counter(self, name: str, help_text: str, *label_names: str) -> Counter:
        return Counter(f"cascade_{name}", help_text, label_names, registry=self._own_registry)

    def _add_counter(self, name: str, help_text: str, *label_names: str) -> Callable[..., Counter]:
        return cache(self._create_counter(name, help_text, *label_names).labels)


class ApplicationMetrics:
    """The metrics of one application's requests.

    Each metric is a function from label values to a time series, as in
    ``metrics.requests("fast", "confident").inc()``. The functions are cached because
    prometheus_client's `labels()` validates its arguments and takes a lock on every call.
    """

    def __init__(
        self,
        application: str | None,
        counters: dict[str, Counter],
        histograms: dict[str, Histogram],
    ) -> None:
        self.application = application

        def bind_application[T](get_series: Callable[..., T]) -> Callable[..., T]:
            return cache(partial(get_series, application) if application else get_series)

        self.requests = bind_application(counters["requests"].labels)
        self.unanswered = bind_application(counters["unanswered"].labels)
        self.escalations = bind_application(counters["escalations"].labels)
        self.call_failures = bind_application(counters["call_failures"].labels)
        self.tokens = bind_application(counters["tokens"].labels)
        self.dollars = bind_application(counters["dollars"].labels)
        self.unpriced_calls = bind_application(counters["unpriced_calls"].labels)
        self.shadows = bind_application(counters["shadows"].labels)
        self.request_seconds = bind_application(histograms["request_seconds"].labels)
        self.call_seconds = bind_application(histograms["call_seconds"].labels)

    def record_usage(
        self, tier_name: str, purpose: Purpose, usage: TokenUsage, prices: TokenPrices | None
    ) -> None:
        """Record the tokens and the cost of one call that may have been billed."""
        # A counter rejects a negative increment, and the token counts come from the server.
        self.tokens(tier_name, purpose, "prompt").inc(max(usage.prompt_tokens or 0, 0))
        self.tokens(tier_name, purpose, "completion").inc(max(usage.completion_tokens or 0, 0))
        if prices is None or (tokens := Tokens.from_usage(usage)) is None:
            self.unpriced_calls(tier_name, purpose).inc()
        else:
            self.dollars(tier_name, purpose).inc(prices.compute_cost(*tokens))
