"""Select a threshold as ucci-router does: by point estimates on a grid, without a guarantee."""

from dataclasses import dataclass

import numpy as np

from cascade.config.fit import FitOptions
from cascade.config.targets import Budget, MinAccuracy
from cascade.data.splits import VAL
from cascade.errors import TargetUnreachable
from cascade.fitting.costs.priced_calls import PricedCalls
from cascade.fitting.dataset import FitDataset
from cascade.fitting.threshold_sweep import ThresholdSweep
from cascade.stats.isotonic import CalibrationCurve
from cascade.utils.array_types import IntArray
from cascade.utils.diagnostics import Diagnostic

GRID_STEP = 0.005
_THETA_GRID = np.round(np.linspace(0.0, 1.0, round(1 / GRID_STEP) + 1), 12)
_MIN_VAL_LABELS = 50
_MIN_PLATEAU_SHARE = 0.1
_LOSS_COUNT_TOLERANCE = 1e-9


@dataclass(frozen=True)
class TooFewValLabels(Diagnostic):
    labelled_count: int

    def format_message(self) -> str:
        return f"{self.labelled_count} labelled val rows are too few to trust this threshold."


@dataclass(frozen=True)
class RouterCostsMore(Diagnostic):
    cost: float
    baseline_cost: float

    def format_message(self) -> str:
        return (
            f"This router costs {self.cost:.4g}, and the large model alone "
            f"{self.baseline_cost:g}: the small tier saves no money, so skip it."
        )


@dataclass(frozen=True)
class CalibrationPlateau(Diagnostic):
    """Many rows have the same error probability, so that theta keeps all of them or none."""

    row_count: int
    cost: float
    next_cost: float

    def format_message(self) -> str:
        return (
            f"The next threshold crosses a plateau of {self.row_count:,} val rows, and the cost "
            f"jumps from {self.cost:.4g} to {self.next_cost:.4g}. method='certified' can place "
            "the threshold inside a plateau."
        )


def check_val_label_count(dataset: FitDataset) -> list[Diagnostic]:
    """Return a warning if `select_theta` would rely on few validation labels."""
    labelled_count = len(_get_labelled_val_indices(dataset))
    return [TooFewValLabels(labelled_count)] if 0 < labelled_count < _MIN_VAL_LABELS else []


def select_theta(
    dataset: FitDataset, curve: CalibrationCurve, options: FitOptions
) -> tuple[float, list[Diagnostic]]:
    """Return the best theta that meets the target on the labelled validation rows, and warnings.

    The best is the most accurate one for a budget, and the cheapest one for the other targets.
    Ties go to the other criterion, and then to the highest theta. Raises `TargetUnreachable` if no
    theta meets the target.
    """
    val_indices = _get_labelled_val_indices(dataset)
    val_count = len(val_indices)
    if not val_count:
        raise TargetUnreachable(
            f"{dataset.source}: no val row has both labels. Label some val rows."
        )
    sweep = ThresholdSweep(_THETA_GRID[:, None], curve(dataset.u[:, val_indices]))
    correct = dataset.correct[:, val_indices]
    correct_counts, large_correct_count = sweep.sum_by_step(correct), correct[-1].sum()
    accuracies = correct_counts / val_count
    # This is the expression of ucci-router, so a cost that equals the budget compares as there.
    small_cost, large_cost = PricedCalls(dataset, options).mean_costs
    costs = small_cost + large_cost * sweep.served_shares[-1]

    target = options.target
    sort_keys = (-_THETA_GRID, -accuracies, costs)  # the last key is the primary one
    if isinstance(target, Budget):
        is_feasible = costs <= target.value
        sort_keys = (-_THETA_GRID, costs, -accuracies)
    elif isinstance(target, MinAccuracy):
        is_feasible = accuracies >= target.value
    else:
        max_loss_count = target.limit * val_count + _LOSS_COUNT_TOLERANCE
        is_feasible = large_correct_count - correct_counts <= max_loss_count
    if not is_feasible.any():
        raise TargetUnreachable(
            f"{dataset.source}: no threshold gives {target.describe_guarantee()} on val. The best "
            f"accuracy is {accuracies.max():.1%} and the lowest cost {costs.min():.4g}; always "
            f"calling the large model gives {large_correct_count / val_count:.1%} at "
            f"{large_cost:g}. Use the large model alone, or relax {target.key}."
        )
    ranked_steps = np.lexsort(sort_keys)
    step = ranked_steps[is_feasible[ranked_steps]][0]

    diagnostics: list[Diagnostic] = []
    cost = float(costs[step])
    if cost >= large_cost:
        diagnostics.append(RouterCostsMore(cost, large_cost))
    if len(cheaper_steps := np.flatnonzero(costs < cost)):
        next_step = cheaper_steps[0]
        plateau_share = sweep.kept_share[next_step] - sweep.kept_share[step]
        if plateau_share >= _MIN_PLATEAU_SHARE:
            row_count = round(plateau_share * val_count)
            diagnostics.append(CalibrationPlateau(row_count, cost, float(costs[next_step])))
    return float(_THETA_GRID[step]), diagnostics


def _get_labelled_val_indices(dataset: FitDataset) -> IntArray:
    return np.flatnonzero((dataset.split == VAL) & dataset.get_labelled_mask())
