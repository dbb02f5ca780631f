"""The stored runs and their statistics, for reports."""

from dataclasses import dataclass
from typing import NamedTuple

from cascade.dollars.oracle.aggregates import RunAggregate
from cascade.dollars.router import DollarRouter
from cascade.dollars.runs import Run
from cascade.dollars.savings import Savings, compute_savings
from cascade.io.files import PathLike
from cascade.utils.time_range import TimeLike, TimeRange

_RECENT_RUN_COUNT = 5000


class ModelStatistics(NamedTuple):
    """One model in one category, over its runs within `memory_days`."""

    model: str
    category: str
    aggregate: RunAggregate
    min_success: float

    @property
    def is_dropped(self) -> bool:
        return self.aggregate.outcomes.is_significantly_below(self.min_success)


@dataclass(frozen=True, repr=False)
class History:
    """The result of `read_history`.

    Attributes
    ----------
    recent_runs : list of Run
        The last 5,000 runs in the date range, oldest first.
    savings : Savings
        The cost of all runs in the date range, compared with the baseline.
    model_statistics : list of ModelStatistics
        One item for each model and category with runs within `memory_days`.
    """

    recent_runs: list[Run]
    savings: Savings
    model_statistics: list[ModelStatistics]


def read_history(
    config: PathLike | None = None,
    *,
    oracle: PathLike | None = None,
    baseline: str | None = None,
    since: TimeLike | None = None,
    until: TimeLike | None = None,
) -> History:
    """Read the stored runs, and compute their savings and success rates.

    Parameters
    ----------
    config : str or Path, optional
        The config. The default is the nearest `inference.toml` in the working directory or its
        parents, if there is one.
    oracle : str or Path, optional
        The path of the SQLite database of runs. Overrides `[dollars] oracle`.
    baseline : str, optional
        The model to compare costs with. Overrides `[dollars] baseline`.
    since, until : str, date or datetime, optional
        Cover only the runs that were routed in this range. Each is an ISO 8601 date or time, in
        UTC by default. A date includes its whole day. `model_statistics` ignores the range.

    Returns
    -------
    History
        It has no runs if the database does not exist.
    """
    time_range = TimeRange.from_options(since, until)
    with DollarRouter(config, oracle=oracle) as router:
        model_statistics = [
            ModelStatistics(model, category, aggregate, router.catalog.get_min_success(category))
            for category in router.run_store.list_categories()
            for model, aggregate in router.read_aggregates(category).items()
            if any(aggregate)  # all zeros if corrections moved its runs to another model
        ]
        runs = router.run_store.list_runs(*time_range, limit=_RECENT_RUN_COUNT)
        return History(runs, compute_savings(router, baseline, time_range), model_statistics)
