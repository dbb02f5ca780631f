"""`compare_candidates`: rank the small models by the saving that a fit is expected to certify.

Every choice here is made on the calibration set. Of the validation set, only its size is read, so
the fit of the chosen model keeps its guarantee.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from cascade.config.fit import DEFAULT_MAX_LOSS, FitOptions
from cascade.config.fit_prices import VERIFIER_ROLE
from cascade.config.models import TierConfig
from cascade.config.stages import LOCAL_FAST
from cascade.data.log_files import LogPaths
from cascade.data.pair_table import PairTable
from cascade.errors import CascadeError, InputError
from cascade.fitting.candidates import require_u
from cascade.fitting.checker import apply_checker
from cascade.fitting.costs.priced_calls import PricedCalls
from cascade.fitting.dataset import FitDataset
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.preprocessing.contexts import compute_request_hashes
from cascade.fitting.savings.forecast import LABEL_COUNT
from cascade.fitting.savings.selection import choose_signal
from cascade.model_selection import diagnostics
from cascade.model_selection.result import CandidateRanking, RankedModel
from cascade.pairing.candidate_pairs import read_candidate_pairs
from cascade.pairing.model_roles import FAST_TIER_NAME
from cascade.stats.latency import compute_latency_percentiles
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.progress import DelayedProgressBar
from cascade.workspace.prices import find_role_prices
from cascade.workspace.settings import Workspace, load_workspace

MIN_CAL_COUNT = 50


class _Trial(NamedTuple):
    """The forecast for one small model. `verifier` is None if the fit would not use one."""

    saving: float
    verifier: str | None
    dataset: FitDataset
    options: FitOptions


def compare_candidates(
    workspace: Workspace | None = None, *, observations: LogPaths | None = None
) -> CandidateRanking:
    """Rank the fast tier and the `[candidates]` as the small model, each with its best verifier.

    For each model and verifier, this makes a fit's choices on the calibration set, and forecasts
    what 100 validation labels would certify. It needs no label and writes no file. Gold answers
    and a checker are used if `accept_labels` counts them.

    Parameters
    ----------
    workspace : Workspace, optional
        The models, prices and fit options. The default is `load_workspace()`. The target is its
        `max_loss`, or else 0.02.
    observations : str or Path, or a list of them, optional
        Logs or glob patterns that replace the workspace's log.

    Returns
    -------
    CandidateRanking

    Raises
    ------
    InputError
        If the log is invalid, or no model can be ranked.
    """
    workspace = workspace or load_workspace()
    options = _build_options(workspace)
    config = workspace.config
    models = {tier.name: tier for tier in config.tiers if tier.name == FAST_TIER_NAME}
    models |= config.candidates
    tables = read_candidate_pairs(
        observations or workspace.require_input("observations"),
        config,
        extractor=options.extractor,
        pairs_path=workspace.pairs_path,
        skip_strong=workspace.options["stage"] != LOCAL_FAST,
    )
    if options.since_time:
        since = options.since_time.timestamp()
        tables = {
            name: table.select_rows(np.flatnonzero(table.columns.time >= since))
            for name, table in tables.items()
        }
    notes: list[Diagnostic] = [] if config.candidates else [diagnostics.NoCandidates()]
    cal_tables = _select_common_cal_rows(tables, [*models], notes)
    val_count = min(_count_val_prompts(tables[name]) for name in cal_tables)

    trials: dict[str, list[_Trial]] = {}
    with DelayedProgressBar("Comparing", len(cal_tables) ** 2, "fit") as progress:
        for name, table in cal_tables.items():
            try:
                table = apply_checker(table, options)
                alone = _run_trial(table, _set_models(options, workspace, models, name), val_count)
            except CascadeError as error:
                if name == next(reversed(cal_tables)) and not trials:
                    raise
                notes.append(diagnostics.UnusableModel(name, str(error)))
                progress.add_progress(len(cal_tables))
                continue
            trials[name] = [alone]
            progress.add_progress()
            for verifier in (other for other in cal_tables if other != name):
                verified_options = _set_models(options, workspace, models, name, verifier)
                with suppress(CascadeError):  # such as a verifier without a price
                    trials[name].append(_run_trial(table, verified_options, val_count))
                progress.add_progress()
    return _build_ranking(trials, workspace, options, notes)


def _build_options(workspace: Workspace) -> FitOptions:
    """Return the options of a certified two-tier fit against the workspace's large model."""
    values = workspace.options
    overrides = {
        "stage": LOCAL_FAST,
        "method": "certified",
        "max_loss": values.get("max_loss", DEFAULT_MAX_LOSS),
    }
    unset_keys = ("tau", "budget", "c_middle", "val_sample", "verifier", "small_model")
    return FitOptions.from_mapping({**values, **overrides, **dict.fromkeys(unset_keys)})


def _set_models(
    options: FitOptions,
    workspace: Workspace,
    models: Mapping[str, TierConfig],
    name: str,
    verifier: str | None = None,
) -> FitOptions:
    """Return `options` with `verifier`, and with the prices of the model `name` and of it."""
    model_by_role = {"small": models.get(name), VERIFIER_ROLE: models.get(verifier or "")}
    prices = find_role_prices({role: model for role, model in model_by_role.items() if model})
    if large_prices := workspace.priced_options.get("prices", {}).get("large"):
        prices["large"] = large_prices
    return replace(options, verifier=verifier, prices=prices or None)  # type: ignore[arg-type]


def _select_common_cal_rows(
    tables: Mapping[str, PairTable], expected_names: list[str], notes: list[Diagnostic]
) -> dict[str, PairTable]:
    """Return each model's calibration rows of the requests that all models answered.

    A model with too few rows is omitted. `notes` is extended with what was left out.
    """
    cal_tables = {}
    for name in dict.fromkeys([*expected_names, *tables]):
        table = tables.get(name)
        rows = table.filter_rows(lambda metadata: metadata.split == "cal") if table else None
        if rows and len(rows) >= MIN_CAL_COUNT:
            cal_tables[name] = rows
        else:
            notes.append(diagnostics.TooFewAnswers(name, len(rows or ()), MIN_CAL_COUNT))
    request_hashes = [table.columns.request_hash for table in cal_tables.values()]
    common_hashes = reduce(np.intersect1d, request_hashes) if cal_tables else np.empty(0)
    if len(common_hashes) < MIN_CAL_COUNT:
        raise InputError(
            f"The comparison needs {MIN_CAL_COUNT} cal rows that every small model and the large "
            f"one answered; got {len(common_hashes)}. A quarter of the requests are cal rows. "
            "Collect more answers, with 01_collect or `cascade collect`."
        )
    if omitted_count := len(reduce(np.union1d, request_hashes)) - len(common_hashes):
        notes.append(diagnostics.UnansweredRequests(omitted_count))
    return {
        name: table.select_rows(np.flatnonzero(np.isin(table.columns.request_hash, common_hashes)))
        for name, table in cal_tables.items()
    }


def _count_val_prompts(table: PairTable) -> int:
    rows = table.filter_rows(lambda metadata: metadata.split == "val")
    return len(np.unique(compute_request_hashes(rows))) if rows else 0


def _run_trial(cal_rows: PairTable, options: FitOptions, val_count: int) -> _Trial:
    dataset = replace(build_dataset(cal_rows, options), withheld_val_count=val_count)
    if options.signal == "u":
        require_u(dataset, options)
    choice = choose_signal(dataset, 0, options)
    if np.isnan(choice.expected_saving):
        raise InputError(
            f"{dataset.source}: too few cal answers can be kept. The others are empty, truncated "
            "or invalid, or lack the part that extract names. Check max_tokens and extract."
        )
    verifier = options.verifier if choice.signal.call_policy.verifier else None
    return _Trial(choice.expected_saving, verifier, dataset, options)


def _build_ranking(
    trials: Mapping[str, list[_Trial]],
    workspace: Workspace,
    options: FitOptions,
    notes: list[Diagnostic],
) -> CandidateRanking:
    """Summarize `trials`, in which the first trial of each model has no verifier."""
    ranked_models = []
    large_dollars = None
    for name, (alone, *others) in trials.items():
        best = max([alone, *(item for item in others if item.verifier)], key=attrgetter("saving"))
        dataset = alone.dataset
        calls = PricedCalls(dataset, alone.options)
        dollars = None
        if calls.is_in_dollars:
            dollars, large_dollars = (1000 * cost for cost in calls.mean_costs)
        ranked_models.append(
            RankedModel(
                name=name,
                model=dataset.models[0] or "(unnamed)",
                saving=best.saving,
                saving_alone=alone.saving,
                verifier=best.verifier,
                agreement=float(dataset.answers_equal[0, -1].mean()),
                dollars_per_thousand=dollars,
                latency=compute_latency_percentiles(dataset.tier_pairs[0].columns.small_latency_ms),
            )
        )
    unpriced_names = [item.name for item in ranked_models if item.dollars_per_thousand is None]
    if unpriced_names and len(ranked_models) > 1:
        notes = [*notes, diagnostics.AssumedCost(tuple(unpriced_names))]
    if len(ranked_models) > 1 and not dataset.get_labelled_mask().any():
        notes = [*notes, diagnostics.NoLabels()]
    return CandidateRanking(
        models=sorted(ranked_models, key=lambda item: (-item.saving, -item.agreement)),
        large_model=dataset.models[-1] or "(unnamed)",
        large_dollars_per_thousand=large_dollars,
        large_latency=compute_latency_percentiles(dataset.tier_pairs[0].columns.large_latency_ms),
        cal_count=len(dataset.tier_pairs[0]),
        max_loss=options.target.limit,
        label_count=LABEL_COUNT,
        diagnostics=notes,
        table_prefix=workspace.config.table_prefix,
    )
