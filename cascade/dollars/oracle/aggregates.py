"""Sums over the runs of one model in one category, which are all that routing reads."""

from collections.abc import Iterable
from typing import NamedTuple, Self

from cascade.dollars.runs import Run
from cascade.stats.binomial import OutcomeCounts


class RunAggregate(NamedTuple):
    """Additive statistics of a set of runs. `run_store` maps the fields to SQL columns."""

    run_count: int = 0  # closed runs, including those that ended in an error
    success_count: int = 0
    failure_count: int = 0
    gated_count: int = 0  # runs that a cascade served
    escalated_count: int = 0
    # The remaining fields cover only the runs that have `measured_tokens`.
    measured_count: int = 0
    split_count: int = 0  # runs of which only the total token count was reported
    input_token_sum: int = 0
    output_token_sum: int = 0
    cached_token_sum: int = 0
    # Sufficient statistics for the regression of input tokens on task length.
    length_sum: int = 0
    squared_length_sum: float = 0.0
    length_input_product_sum: float = 0.0

    @property
    def outcomes(self) -> OutcomeCounts:
        return OutcomeCounts(self.success_count, self.failure_count)

    @property
    def mean_token_count(self) -> float | None:
        if not self.measured_count:
            return None
        return (self.input_token_sum + self.output_token_sum) / self.measured_count

    @classmethod
    def from_run(cls, run: Run) -> Self:
        aggregate = cls(
            run_count=run.status != "open",
            success_count=run.success is True,
            failure_count=run.success is False,
            gated_count=run.is_escalated is not None,
            escalated_count=run.is_escalated is True,
        )
        if (tokens := run.measured_tokens) is None:
            return aggregate
        return aggregate._replace(
            measured_count=1,
            split_count=run.token_source == "split",
            input_token_sum=tokens.input,
            output_token_sum=tokens.output,
            cached_token_sum=tokens.cached,
            length_sum=run.task_length,
            squared_length_sum=float(run.task_length) ** 2,
            length_input_product_sum=float(run.task_length) * tokens.input,
        )


def sum_aggregates(aggregates: Iterable[RunAggregate]) -> RunAggregate:
    """Add `aggregates` field by field."""
    return RunAggregate(*map(sum, zip(*aggregates, strict=True)))
