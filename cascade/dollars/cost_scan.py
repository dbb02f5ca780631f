"""Sum the costs of the stored runs in SQLite, one batch of consecutive IDs at a time.

Memory does not grow with the number of runs, and no query keeps the database locked for long.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache
from math import ceil
from typing import Literal, NamedTuple

import msgspec

from cascade.dollars.cost_estimator import PriceSchedule
from cascade.dollars.oracle.run_store import RunStore
from cascade.dollars.runs import Call
from cascade.utils.progress import DelayedProgressBar
from cascade.utils.time_range import TimeRange

_MIN_BATCH_COUNT = 200  # each batch is a point in the plot of spending
_MAX_BATCH_SIZE = 5000  # SQLite sorts small batches faster

# A run with a cost has its token source as its state.
type RunState = Literal[
    "measured", "split", "estimated", "open", "error", "without_tokens", "without_price"
]
type _Bounds = tuple[float, float, int, int]  # the parameters of _IN_BATCH

_IN_TIME_RANGE = "created >= ?1 AND created < ?2"
_IN_BATCH = f"{_IN_TIME_RANGE} AND id BETWEEN ?3 AND ?4"
_SELECT_ID_RANGE_SQL = f"""SELECT
    (SELECT id FROM runs WHERE {_IN_TIME_RANGE} ORDER BY id LIMIT 1),
    (SELECT id FROM runs WHERE {_IN_TIME_RANGE} ORDER BY id DESC LIMIT 1)"""
_SELECT_END_TIME_SQL = f"SELECT created FROM runs WHERE {_IN_BATCH} ORDER BY id DESC LIMIT 1"
# Sorting dominates the time, so it gets four columns, and LIMIT keeps SQLite from adding the inputs
# of the subquery. The key is the model if a run has the most common baseline (?5) and token source
# (?6), and all its calls are priced. Otherwise it is a BLOB with the first fields of `RunGroup`.
# A run that schema version 1 closed has no `unpriced_calls`: without a cost, it counts as one.
_SELECT_GROUPS_SQL = f"""
    SELECT key, count(*), total(cost), total(baseline_cost), count(*) FILTER (WHERE success = 0)
    FROM (
        SELECT
            CASE
                WHEN baseline = ?5 AND token_source = ?6 AND cost IS NOT NULL
                    AND unpriced_calls IS NOT TRUE THEN model
                ELSE CAST(json_array(
                    model,
                    baseline,
                    CASE
                        WHEN cost IS NOT NULL THEN token_source
                        WHEN status != 'finished' THEN status
                        WHEN calls = '[]' OR instr(calls, ',null]') THEN 'without_tokens'
                        ELSE 'without_price'
                    END,
                    coalesce(cost, partial_cost) IS NOT NULL,
                    coalesce(unpriced_calls, cost IS NULL AND status != 'open')
                ) AS BLOB)
            END AS key,
            coalesce(cost, partial_cost) AS cost, baseline_cost, success
        FROM runs WHERE {_IN_BATCH} LIMIT {_MAX_BATCH_SIZE} OFFSET 0
    )
    GROUP BY key"""
_SELECT_CALLS_SQL = f"""
    SELECT model, token_source, created, calls
    FROM runs WHERE {_IN_BATCH} AND cost IS NOT NULL AND baseline IS ?5"""


class RunGroup(NamedTuple):
    """The sums over the runs of one batch that agree in the first five fields."""

    model: str
    baseline: str | None
    state: RunState
    has_cost: bool  # whether each run has a priced call
    unpriced_call_count: int  # of each run
    run_count: int
    cost: float
    baseline_cost: float  # valid only if `has_priced_answers`
    failure_count: int

    @property
    def has_priced_answers(self) -> bool:
        return self.state in ("measured", "split", "estimated")


class RunBatch(NamedTuple):
    end_time: float  # when its last run was routed
    groups: list[RunGroup]


def scan_costs(
    run_store: RunStore,
    time_range: TimeRange,
    baseline: str,
    *,
    keeps_other_baselines: bool,
    create_baseline_schedule: Callable[[], PriceSchedule],
) -> Iterator[RunBatch]:
    """Yield the sums over the runs in `time_range`, oldest first.

    A run that was stored without a baseline cost is priced at `baseline`. So is a run with another
    baseline, unless `keeps_other_baselines` is true. `create_baseline_schedule` is called only if
    there is such a run.
    """
    first_id, last_id = next(iter(run_store.fetch_rows(_SELECT_ID_RANGE_SQL, *time_range)), (0, 0))
    if not first_id:
        return
    id_count = last_id - first_id + 1
    batch_size = min(ceil(id_count / _MIN_BATCH_COUNT), _MAX_BATCH_SIZE)
    get_baseline_schedule = cache(create_baseline_schedule)
    common_values: tuple[str | None, RunState] = baseline, "measured"
    with DelayedProgressBar("Pricing", ceil(id_count / batch_size), "batch") as progress:
        for start_id in range(first_id, last_id + 1, batch_size):
            progress.add_progress()
            bounds = (*time_range, start_id, start_id + batch_size - 1)
            if not (groups := _read_groups(run_store, bounds, *common_values)):
                continue
            largest_group = max(groups, key=lambda group: group.run_count)
            common_values = largest_group.baseline, largest_group.state
            replaced_baselines = {
                group.baseline
                for group in groups
                if group.has_priced_answers
                and group.baseline != baseline
                and not (group.baseline and keeps_other_baselines)
            }
            for stored_baseline in replaced_baselines:
                costs = _price_answers(run_store, bounds, stored_baseline, get_baseline_schedule())
                # If several groups have the same model and state, the first takes their sum.
                groups = [
                    group._replace(
                        baseline=baseline, baseline_cost=costs.pop((group.model, group.state), 0)
                    )
                    if group.baseline == stored_baseline
                    else group
                    for group in groups
                ]
            yield RunBatch(run_store.fetch_rows(_SELECT_END_TIME_SQL, *bounds)[0][0], groups)


def _read_groups(
    run_store: RunStore, bounds: _Bounds, common_baseline: str | None, common_state: RunState
) -> list[RunGroup]:
    query = _SELECT_GROUPS_SQL
    if bounds[:2] == TimeRange():  # without a range, this saves a tenth of the time
        query = query.replace(_IN_TIME_RANGE, "TRUE")
    rows = run_store.fetch_rows(query, *bounds, common_baseline, common_state)
    return [
        RunGroup(key, common_baseline, common_state, True, 0, *sums)
        if isinstance(key, str)
        else RunGroup(*msgspec.json.decode(key), *sums)
        for key, *sums in rows
    ]


def _price_answers(
    run_store: RunStore, bounds: _Bounds, stored_baseline: str | None, get_prices: PriceSchedule
) -> dict[tuple[str, str], float]:
    """Return by model and state the cost of the served answers' tokens at `get_prices`."""
    costs: dict[tuple[str, str], float] = defaultdict(float)
    rows = run_store.fetch_rows(_SELECT_CALLS_SQL, *bounds, stored_baseline)
    decoder = msgspec.json.Decoder(list[Call])
    with run_store.translate_row_errors():
        for model, token_source, created_at, calls in rows:
            if tokens := decoder.decode(calls)[-1].tokens:
                costs[model, token_source] += get_prices(created_at).compute_cost(*tokens)
    return costs
