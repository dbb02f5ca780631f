"""Choose the size of the validation sample for a number of labels, on the calibration set."""

from cascade.fitting.label_budget.planning import (
    apply_looks,
    count_val_prompts,
    extend_looks,
    plan_looks,
    suggest_label_budget,
)
from cascade.fitting.label_budget.simulation import BudgetForecast

__all__ = [
    "BudgetForecast",
    "apply_looks",
    "count_val_prompts",
    "extend_looks",
    "plan_looks",
    "suggest_label_budget",
]
