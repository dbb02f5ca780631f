"""Refuse a sample that pools periods which clearly differ.

A certificate for the average of old and new traffic does not hold for the new traffic. Test rows
take no part in this check.
"""

from collections.abc import Iterator

import numpy as np

from cascade.config.fit import DatasetOptions
from cascade.data.pair_table import PairTable
from cascade.data.splits import CAL, TEST
from cascade.data.timestamps import format_timestamp
from cascade.errors import InputError
from cascade.fitting.dataset import UNKNOWN, FitDataset
from cascade.fitting.preprocessing.contexts import has_single_context, sort_by_time
from cascade.fitting.preprocessing.diagnostics import EarlierPairs
from cascade.fitting.preprocessing.gate_replay import find_out_of_scope_rows, learn_row_scope
from cascade.fitting.traffic.change_points import BinarySeries, ChangePoint, find_change_point
from cascade.utils.array_types import BoolArray, FloatArray, IntArray

FALSE_REFUSAL_PROBABILITY = 0.005
_SCORE_QUANTILES = (0.25, 0.5, 0.75, 1.0)
_MIN_LOSS_SHIFT = 0.0025  # as a share of all requests
_MIN_SCORE_SHIFT = 0.05
_MIN_SETUP_DIFFERENCE = 0.5
_MIN_LABELLED_SHARE = 0.98
_REPEAT_BLOCK_COUNT = 20
_TAIL_SIZE = 2
_MIN_PAUSE_RATIO = 30  # to the median pause
_MAX_SCOPE_ROWS = 1000
_MAX_RUN_PAUSE_SECONDS = 3600
_MAX_RUN_IDLE_SECONDS = 5
_LATENCY_SAMPLE_SIZE = 25


class MixedPeriodsError(InputError):
    """The pairs span periods that clearly differ.

    Attributes
    ----------
    since : str
        The value of `since` that selects the latest period.
    """

    def __init__(self, message: str, since: str) -> None:
        super().__init__(message)
        self.since = since


def require_single_period(dataset: FitDataset, options: DatasetOptions) -> None:
    """Raise `MixedPeriodsError` if the traffic, the answers or the setup changed over time."""
    rows = dataset.tier_pairs[0]
    times = rows.columns.time
    if np.isnan(times).all():
        _require_single_server(dataset)
        return
    # A `since` that excludes nothing states that the collection runs belong to one sample.
    pool_runs = options.since is not None and not any(
        isinstance(diagnostic, EarlierPairs) for diagnostic in dataset.diagnostics
    )
    is_collected = _find_collected_rows(rows)
    all_requests = np.flatnonzero(dataset.split[dataset.prompt_by_request] != TEST)
    requests, latest_change = sort_by_time(rows, all_requests), None
    while found := _find_change(dataset, requests, is_collected, pool_runs=pool_runs):
        latest_change, since = found
        requests = requests[times[requests] >= since]
    if latest_change is None:
        return
    start = format_timestamp(since)
    message = (
        f"{dataset.source}: the pairs span periods that clearly differ, so a guarantee for all of "
        f"them would not hold now. At {start}, {latest_change.description} went "
        f"from {latest_change.earlier_rate:.1%} to {latest_change.recent_rate:.1%}. To fit on the "
        f"{int((times >= since).sum()):,} pairs from then on, set since='{start}'."
    )
    if is_collected.all() and not pool_runs:
        message += (
            " If these are parts of one sample that was collected in several runs, set "
            "`since` to a time before the first run instead."
        )
    raise MixedPeriodsError(message, start)


def _require_single_server(dataset: FitDataset) -> None:
    for settings in dataset.settings:
        if len(settings["server"]) > 1:
            raise InputError(
                f"{dataset.source}: the pairs come from {len(settings['server'])} servers and have "
                "no time, so it is unknown which one serves now. Keep only that server's rows."
            )


def _find_collected_rows(rows: PairTable) -> BoolArray:
    """Return the rows of `cascade collect`, whose times follow the order of a prompts file.

    No gate marked them, and each call started when an earlier one ended.
    """
    is_unmarked: BoolArray = rows.map_metadata(lambda metadata: metadata.sampled is None)
    indices = np.flatnonzero(is_unmarked & ~np.isnan(rows.columns.time))
    if len(indices) < 2:
        return is_unmarked
    sample = rows.select_rows(indices[:: max(len(indices) // _LATENCY_SAMPLE_SIZE, 1)])
    latency = np.median([pair.small_latency_ms or 0 for pair in sample]) / 1000
    interval = np.median(np.diff(np.sort(rows.columns.time[indices])))
    return is_unmarked & bool(interval <= 2 * latency + _MAX_RUN_IDLE_SECONDS)


def _find_change(
    dataset: FitDataset, requests: IntArray, is_collected: BoolArray, *, pool_runs: bool
) -> tuple[ChangePoint, float] | None:
    """Return the most significant change in the time-ordered `requests`, and its time."""
    requests = _remove_bursts(dataset, requests)
    times = np.nan_to_num(dataset.tier_pairs[0].columns.time[requests], nan=0)
    pauses = np.diff(times)
    is_same_run = is_collected[requests[:-1]] & is_collected[requests[1:]]
    is_same_run &= pool_runs | _is_same_prompts_file(dataset.tier_pairs[0], requests, pauses)
    is_cut = (pauses > 0) & ~is_same_run
    is_serving_start = is_cut & is_collected[requests[:-1]] & ~is_collected[requests[1:]]

    # The order of a prompts file cannot explain a change of server.
    tests = [(series, pauses > 0) for series in _iter_server_series(dataset, requests)]
    if is_cut.any():
        # Within a run, hash order replaces file order, which may be by topic.
        order_keys = np.append(0, is_cut.cumsum()) * len(dataset)
        order_keys += dataset.prompt_by_request[requests]
        requests = requests[np.argsort(order_keys, kind="stable")]
        for tier in range(len(dataset.tier_pairs)):
            tests += [(series, is_cut) for series in _iter_scope_series(dataset, tier, requests)]
            tests += [(series, is_cut) for series in _iter_answer_series(dataset, tier, requests)]
    alpha = FALSE_REFUSAL_PROBABILITY / max(len(tests), 1)
    # A change is most likely at the start of serving, or after an unusually long pause.
    long_pause = max(pauses.max(initial=0), _MIN_PAUSE_RATIO * np.median(np.append(pauses, 0)))
    likely_cuts = np.flatnonzero(is_serving_start | (is_cut & (pauses >= long_pause))) + 1
    changes = [
        find_change_point(series, np.flatnonzero(is_allowed) + 1, alpha, likely_cuts=likely_cuts)
        for series, is_allowed in tests
    ]
    change = min(filter(None, changes), key=lambda change: change.p_value, default=None)
    if change is None:
        return None
    # Rows that the test left out may lie at the cut, which is then their longest pause.
    all_times = dataset.tier_pairs[0].columns.time
    before, after = times[change.position - 1 : change.position + 1]
    between = np.unique(np.append(all_times[(all_times > before) & (all_times <= after)], before))
    return change, float(between[np.diff(between).argmax() + 1])


def _is_same_prompts_file(rows: PairTable, requests: IntArray, pauses: FloatArray) -> BoolArray:
    """Return, for each two consecutive `requests`, whether they came from one prompts file.

    Rows that record no `prompts_digest` are judged by the pause between them.
    """
    digests = rows.map_metadata(lambda metadata: hash(metadata.prompts_digest or ""), np.int64)
    earlier, later = digests[requests[:-1]], digests[requests[1:]]
    is_known = earlier != hash("")
    is_same: BoolArray = (earlier == later) & (is_known | (pauses <= _MAX_RUN_PAUSE_SECONDS))
    return is_same


def _remove_bursts(dataset: FitDataset, requests: IntArray) -> IntArray:
    """Keep one random request of each prompt in each of a few consecutive blocks.

    Repeats in quick succession are not independent evidence. A later answer to a known prompt is.
    """
    if len(dataset) == len(dataset.prompt_by_request):
        return requests
    blocks = np.arange(len(requests)) * _REPEAT_BLOCK_COUNT // max(len(requests), 1)
    keys = blocks * len(dataset) + dataset.prompt_by_request[requests]
    permutation = np.random.default_rng(0).permutation(len(requests))
    _, first_positions = np.unique(keys[permutation], return_index=True)
    return requests[np.sort(permutation[first_positions])]


def _iter_server_series(dataset: FitDataset, requests: IntArray) -> Iterator[BinarySeries]:
    for rows, settings in zip(dataset.tier_pairs, dataset.settings, strict=True):
        if len(settings["server"]) > 1:
            servers = rows.map_metadata(lambda metadata: metadata.server, object)[requests]
            positions = np.flatnonzero(servers.astype(bool))
            for server in sorted(settings["server"]):
                yield BinarySeries(
                    description="the share of one small model's server",
                    positions=positions,
                    values=servers[positions] == server,
                    min_difference=_MIN_SETUP_DIFFERENCE,
                )


def _iter_scope_series(
    dataset: FitDataset, tier: int, requests: IntArray
) -> Iterator[BinarySeries]:
    """Yield whether each request is in the scope of the latest, and of the earliest ones."""
    rows = dataset.tier_pairs[tier]
    if has_single_context(rows):
        return
    cal_positions = np.flatnonzero(dataset.split[dataset.prompt_by_request[requests]] == CAL)
    stride = max(len(requests) // _MAX_SCOPE_ROWS, 1)
    all_positions = np.arange(len(requests))
    sample = np.union1d(all_positions[::stride], all_positions[-_MAX_SCOPE_ROWS:])
    size = max(min(len(cal_positions) // 4, _MAX_SCOPE_ROWS), 1)
    windows = {"latest": cal_positions[-size:]}
    # A few new requests matter only if the pooled sample would bring them into the router's scope.
    pooled_scope = dataset.scopes[tier]
    if (
        pooled_scope
        and not find_out_of_scope_rows(rows, requests[-_TAIL_SIZE:], pooled_scope).all()
    ):
        windows["earliest"] = cal_positions[:size]
    for name, window in windows.items():
        scope = learn_row_scope(rows, requests[window])
        positions = np.setdiff1d(sample, window)
        yield BinarySeries(
            description=f"the share of requests with the {name} system prompts and settings",
            positions=positions,
            values=~find_out_of_scope_rows(rows, requests[positions], scope),
            min_difference=_MIN_SETUP_DIFFERENCE,
        )


def _iter_answer_series(
    dataset: FitDataset, tier: int, requests: IntArray
) -> Iterator[BinarySeries]:
    """Yield the score, the disagreement and the loss of ever less confident answers."""
    u = dataset.tier_pairs[tier].columns.u[requests]
    has_u = not np.isnan(u).all()
    if not has_u:  # all answers then form one group
        u = np.zeros_like(u)
    all_positions = np.arange(len(requests))
    is_different = ~dataset.request_agreement[tier, requests]
    # A label belongs to the request that represents its prompt.
    prompts = dataset.prompt_by_request[requests]
    is_reviewable = is_different & (dataset.representative_indices[prompts] == requests)
    is_labelled = (dataset.correct[[tier, -1]] != UNKNOWN).all(axis=0)[prompts]
    is_no_worse = (dataset.correct[tier] >= dataset.correct[-1]) & ~dataset.answers_equal[tier, -1]
    is_harmless = is_labelled & is_no_worse[prompts]
    is_cal = (dataset.split == CAL)[prompts]
    for threshold in np.unique(np.nanquantile(u, _SCORE_QUANTILES, method="lower")):
        is_confident = u <= threshold
        condition = f"with u up to {threshold:.3g}" if has_u else "of the small model"
        yield BinarySeries(
            description=f"the share of answers {condition}",
            positions=all_positions,
            values=is_confident,
            min_shift=_MIN_SCORE_SHIFT,
        )
        positions = np.flatnonzero(is_confident)
        yield BinarySeries(
            description=f"the share of answers {condition} that differ from the large model's",
            positions=positions,
            values=is_different[positions],
            min_shift=_MIN_LOSS_SHIFT * len(requests) / len(positions),
        )
        is_candidate = is_confident & is_reviewable
        candidate_count = max(is_candidate.sum(), 1)
        if (is_candidate & is_labelled).sum() >= _MIN_LABELLED_SHARE * candidate_count:
            yield BinarySeries(
                description=f"the share of answers {condition} that lose accuracy",
                positions=positions,
                values=(is_different & ~is_harmless)[positions],
                min_shift=_MIN_LOSS_SHIFT * len(requests) / len(positions),
            )
            continue
        # Validation labels are chosen by score, so only the calibration labels are a random sample.
        positions = np.flatnonzero(is_candidate & is_labelled & is_cal)
        yield BinarySeries(
            description=f"the share of differing answers {condition} that lose accuracy",
            positions=positions,
            values=~is_harmless[positions],
            min_shift=_MIN_LOSS_SHIFT * len(requests) / candidate_count,
        )
