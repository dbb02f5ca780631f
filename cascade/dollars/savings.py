"""Compare the cost of the runs with the cost of the same tokens at the baseline model."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import fsum
from typing import Any, NamedTuple, Self

from cascade.dollars.cost_estimator import create_price_schedule
from cascade.dollars.cost_scan import RunBatch, RunGroup, scan_costs
from cascade.dollars.formatting import format_dollars
from cascade.dollars.router import DollarRouter
from cascade.utils.diagnostics import Diagnostic, format_diagnostic_counts
from cascade.utils.time_range import TimeRange


class OpenRun(Diagnostic):
    def format_message(self) -> str:
        return "task(s) are still open. Close them with `cascade learn` or `cascade record`."


class UnansweredRun(Diagnostic):
    def format_message(self) -> str:
        return "task(s) received no answer. Their priced calls are included, with no baseline cost."


class MissingTokenCounts(Diagnostic):
    def format_message(self) -> str:
        return (
            "task(s) have an answer without token counts, which is excluded. Set the counts with "
            "`cascade record`."
        )


@dataclass(frozen=True)
class UnpricedModel(Diagnostic):
    model: str

    def format_message(self) -> str:
        return (
            f"task(s) were answered by {self.model}, which has no price, so those answers "
            "are excluded. Add the model under [dollars.models], and run `cascade learn`."
        )


class EstimatedTokenCounts(Diagnostic):
    def format_message(self) -> str:
        return "task(s) are priced with token counts that the server estimated."


class SplitTokenCounts(Diagnostic):
    def format_message(self) -> str:
        return (
            "task(s) have only a total token count, which is split into input and output in the "
            "predicted ratio."
        )


class FailedOutcome(Diagnostic):
    def format_message(self) -> str:
        return "task(s) failed. Their cost is included, but the cost of repeating them is not."


class UnpricedCall(Diagnostic):
    def format_message(self) -> str:
        return (
            "call(s) may have been billed, but have no token counts or no price. The true cost is "
            "higher by what they cost."
        )


@dataclass(frozen=True)
class OtherBaseline(Diagnostic):
    baseline: str

    def format_message(self) -> str:
        return f"task(s) are compared with {self.baseline}, the baseline when they were routed."


_DIAGNOSTIC_BY_STATE = {
    "open": OpenRun(),
    "error": UnansweredRun(),
    "without_tokens": MissingTokenCounts(),
    "estimated": EstimatedTokenCounts(),
    "split": SplitTokenCounts(),
}


class CostTotals(NamedTuple):
    run_count: int  # the runs with at least one priced call
    cost: float
    baseline_cost: float

    @classmethod
    def from_groups(cls, groups: list[RunGroup]) -> Self:
        return cls(
            run_count=sum(group.run_count for group in groups if group.has_cost),
            cost=fsum(group.cost for group in groups),
            baseline_cost=fsum(group.baseline_cost for group in groups if group.has_priced_answers),
        )

    def to_dict(self) -> dict[str, float]:
        return {"tasks": self.run_count, "cost": self.cost, "baseline_cost": self.baseline_cost}


@dataclass(frozen=True, repr=False)
class Savings:
    """The cost of the runs, compared with the baseline. Its `repr` is the savings report.

    Attributes
    ----------
    baseline : str
        The name of the baseline model.
    totals : CostTotals
        The cost of all priced calls, and the baseline cost of all priced answers.
    totals_by_model : dict of str to CostTotals
        The same, by the candidate that answered.
    totals_by_period : list of (float, CostTotals)
        The same for consecutive groups of runs, each with the Unix time of its last run.
    diagnostics : Counter of Diagnostic
        The number of runs or calls that are excluded from the totals or qualify them, by cause.
    """

    baseline: str
    totals: CostTotals
    totals_by_model: dict[str, CostTotals]
    totals_by_period: list[tuple[float, CostTotals]]
    diagnostics: Counter[Diagnostic]

    @property
    def saved(self) -> float:
        """The saving in dollars. It is negative if the baseline would have cost less."""
        totals = self.totals
        return totals.baseline_cost - totals.cost

    @property
    def saved_share(self) -> float | None:
        """`saved` as a fraction of the baseline cost, or None if that cost is zero."""
        baseline_cost = self.totals.baseline_cost
        return self.saved / baseline_cost if baseline_cost else None

    def to_dict(self) -> dict[str, Any]:
        """Return the document that `cascade savings --json` prints."""
        document: dict[str, Any] = {"baseline": self.baseline, "tasks": self.totals.run_count}
        if self.totals.run_count:
            document.update(
                models={model: totals.to_dict() for model, totals in self.totals_by_model.items()},
                **self.totals.to_dict(),
                saved=self.saved,
                saved_share=self.saved_share,
            )
        return document | {
            "unpriced_calls": self.diagnostics[UnpricedCall()],
            "notes": format_diagnostic_counts(self.diagnostics),
        }

    def __repr__(self) -> str:
        return "\n".join([*self._format_table(), *format_diagnostic_counts(self.diagnostics)])

    def _format_table(self) -> Iterator[str]:
        if not self.totals.run_count:
            yield "No routed task has finished with a known cost yet."
            return
        yield f"Routing cost (USD), baseline: always {self.baseline}"
        rows = [*self.totals_by_model.items(), ("total", self.totals)]
        name_width = max(len(name) for name, _ in rows)
        count_width = max(6, len(f"{self.totals.run_count:,}"))
        cost_width = max(10, len(format_dollars(max(self.totals.cost, self.totals.baseline_cost))))
        for name, totals in rows:
            yield (
                f"  {name:<{name_width}} : {totals.run_count:>{count_width},} task(s)"
                f"  {format_dollars(totals.cost):>{cost_width}} chosen"
                f"  vs {format_dollars(totals.baseline_cost):>{cost_width}} baseline"
            )
        saved, saved_share = self.saved, self.saved_share
        line = f"  {'saved' if saved >= 0 else 'overspent'} {format_dollars(abs(saved))}"
        yield line if saved_share is None else f"{line} ({abs(saved_share):.1%} of baseline spend)"


def compute_savings(router: DollarRouter, baseline: str | None, time_range: TimeRange) -> Savings:
    """Compare the runs of `router` that were routed in `time_range` with a baseline.

    Stored costs are used as they are. So are stored baseline costs, unless `baseline` or the
    config names another model. A change in the default baseline therefore affects only later runs.
    """
    catalog = router.catalog
    is_baseline_named = bool(baseline or catalog.dollars_config.baseline)
    baseline = baseline or catalog.baseline
    baseline_model = catalog.resolve_model(baseline)
    batches = list(
        scan_costs(
            router.run_store,
            time_range,
            baseline,
            keeps_other_baselines=not is_baseline_named,
            create_baseline_schedule=lambda: create_price_schedule(baseline_model),
        )
    )
    return _summarize_batches(batches, baseline)


def _summarize_batches(batches: list[RunBatch], default_baseline: str) -> Savings:
    groups = [group for batch in batches for group in batch.groups]
    baselines = [group.baseline for group in groups if group.has_priced_answers and group.baseline]
    baseline = (
        baselines[-1] if baselines and default_baseline not in baselines else default_baseline
    )
    groups_by_model = defaultdict(list)
    diagnostics: Counter[Diagnostic] = Counter()
    for group in groups:
        if group.has_cost:
            groups_by_model[group.model].append(group)
        diagnostics.update(_count_diagnostics(group, baseline))
    return Savings(
        baseline=baseline,
        totals=CostTotals.from_groups(groups),
        totals_by_model={
            model: CostTotals.from_groups(groups_by_model[model])
            for model in sorted(groups_by_model)
        },
        totals_by_period=[
            (batch.end_time, CostTotals.from_groups(batch.groups)) for batch in batches
        ],
        diagnostics=+diagnostics,  # without the counts of 0
    )


def _count_diagnostics(group: RunGroup, baseline: str) -> Counter[Diagnostic]:
    counts: Counter[Diagnostic] = Counter()
    if group.state == "without_price":
        counts[UnpricedModel(group.model)] = group.run_count
    elif diagnostic := _DIAGNOSTIC_BY_STATE.get(group.state):
        counts[diagnostic] = group.run_count
    if group.has_priced_answers:
        counts[FailedOutcome()] = group.failure_count
        if group.baseline and group.baseline != baseline:
            counts[OtherBaseline(group.baseline)] = group.run_count
    counts[UnpricedCall()] = group.unpriced_call_count * group.run_count
    return counts
