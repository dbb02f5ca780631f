"""Plan the looks at the validation set for a label budget, and suggest a budget.

Of the validation set, only its size is read. A size that depended on its labels, answers or scores
would invalidate the guarantee.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cascade.config.fit import FitOptions
from cascade.data.splits import CAL, VAL
from cascade.fitting.candidates import CandidateThresholds, build_candidates
from cascade.fitting.dataset import UNUSED, FitDataset
from cascade.fitting.label_budget.simulation import BudgetForecast, BudgetSimulation
from cascade.fitting.val_sample import compute_min_val_sample
from cascade.stats.looks import FIRST_LOOK_ALPHA, Look, create_first_look, create_next_look
from cascade.utils.array_types import IntArray

_SIZE_RATIO = 1.25  # between consecutive candidate sizes
_SIZE_INCREMENT = 10
_MAX_SAMPLE_SHARE = 0.8  # a larger sample does not justify the first look's lower level
_MIN_FORECAST_SAVING = 0.005
_SUGGESTED_BUDGETS = (50, 100, 200, 400)
_SUFFICIENT_SAVING_SHARE = 0.85  # of the saving with the largest suggested budget


def plan_looks(
    dataset: FitDataset,
    options: FitOptions,
    recorded: Sequence[Look] = (),
    candidates: CandidateThresholds | None = None,
) -> tuple[Look, ...]:
    """Return the looks to take. An empty result means one look at the whole level.

    Parameters
    ----------
    dataset : FitDataset
    options : FitOptions
        Its `val_sample`, if set, is final and takes precedence over its `label_budget`.
    recorded : sequence of Look
        The looks that labelling has started. They always remain. Further looks follow them only
        if `label_budget` has been raised, and a larger sample suits it.
    candidates : CandidateThresholds, optional
        The result of `build_candidates`, if it is at hand.
    """
    if options.method == "ucci" or options.val_sample or not options.target.requires_labels:
        return ()
    looks, label_budget = tuple(recorded), options.label_budget
    if label_budget is None or not (dataset.split == CAL).any():
        return looks
    val_count = count_val_prompts(dataset)
    plans: list[tuple[Look, ...]] = [looks]
    if not looks:
        plans = [(look,) for look in _list_first_looks(options, val_count, label_budget)]
    elif label_budget > (looks[-1].label_budget or 0):
        while next_look := create_next_look(plans[-1], val_count, label_budget):
            plans.append((*plans[-1], next_look))
    if len(plans) == 1:
        return plans[0]

    simulation = BudgetSimulation(
        dataset, options, candidates or build_candidates(dataset, options)
    )
    last_looks = [plan[-1] for plan in plans]
    # If the budget is too small for any size, plan for the smallest multiple that is enough, as
    # the user can go on labelling the same sample.
    while True:
        forecasts = [
            simulation.forecast_budgets(look.size or val_count, look.alpha, (label_budget,))[0]
            for look in last_looks
        ]
        best_index = int(np.argmax([forecast.utility for forecast in forecasts]))
        if forecasts[best_index].saving >= _MIN_FORECAST_SAVING:
            return plans[best_index]
        if not 0 < label_budget < val_count:
            return plans[0]
        label_budget *= 2


def suggest_label_budget(
    dataset: FitDataset, options: FitOptions, candidates: CandidateThresholds | None = None
) -> BudgetForecast:
    """Return the smallest round budget that gives most of the saving that labels can give."""
    val_count = count_val_prompts(dataset)
    if not val_count or not (dataset.split == CAL).any():
        return BudgetForecast(_SUGGESTED_BUDGETS[0], val_count, 0.0, 0.0)
    simulation = BudgetSimulation(
        dataset, options, candidates or build_candidates(dataset, options)
    )
    forecasts_by_look = [
        simulation.forecast_budgets(look.size or val_count, look.alpha, _SUGGESTED_BUDGETS)
        for look in _list_first_looks(options, val_count)
    ]
    best_forecasts = [
        max(forecasts, key=lambda forecast: forecast.utility)
        for forecasts in zip(*forecasts_by_look, strict=True)
    ]
    min_saving = _SUFFICIENT_SAVING_SHARE * best_forecasts[-1].saving
    return next(forecast for forecast in best_forecasts if forecast.saving >= min_saving)


def _list_first_looks(
    options: FitOptions, val_count: int, label_budget: int | None = None
) -> list[Look]:
    """Return the candidates for the first look. The first is at all prompts, and wins a tie."""
    looks = [create_first_look(None, label_budget)]
    size = float(compute_min_val_sample(options.target, FIRST_LOOK_ALPHA))
    while (rounded := int(size // _SIZE_INCREMENT + 1) * _SIZE_INCREMENT) <= (
        _MAX_SAMPLE_SHARE * val_count
    ):
        looks.append(create_first_look(rounded, label_budget))
        size = _SIZE_RATIO * rounded
    return looks


def extend_looks(dataset: FitDataset, label_budget: int | None = None) -> Look | None:
    """Return the look that can follow those of `dataset`, or None if there is none."""
    return create_next_look(dataset.looks, count_val_prompts(dataset), label_budget)


def apply_looks(dataset: FitDataset, looks: Sequence[Look]) -> FitDataset:
    """Return a copy of `dataset` with `looks`, whose validation set is the last look's sample."""
    if not looks:
        return dataset
    prompts = _get_val_prompts(dataset)
    split = dataset.split.copy()
    split[prompts] = UNUSED
    split[prompts[: looks[-1].size]] = VAL
    return replace(dataset, split=split, looks=tuple(looks))


def count_val_prompts(dataset: FitDataset) -> int:
    """Return the number of validation prompts, including those beyond the sample."""
    return len(_get_val_prompts(dataset))


def _get_val_prompts(dataset: FitDataset) -> IntArray:
    return np.flatnonzero((dataset.split == VAL) | (dataset.split == UNUSED))
