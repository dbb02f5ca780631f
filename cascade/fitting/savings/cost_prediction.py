"""Predict the cost of the top tier's call from what the gate knows before it makes that call."""

import numpy as np

from cascade.fitting.scoring.training_features import DesignMatrix, TrainedModel
from cascade.signals.feature_groups import WORDS
from cascade.stats.linear_models import fit_poisson, predict_out_of_fold
from cascade.utils.array_types import FloatArray

_MIN_VARIATION = 0.05  # the coefficient of variation below which costs count as equal
_MAX_RELATIVE_COST = 20.0  # keeps one runaway reply from determining the weights
_STATISTIC_PENALTY = 3.0
_BUCKET_GROUPS = (WORDS,)


def train_cost_model(design: DesignMatrix, large_costs: FloatArray) -> TrainedModel | None:
    """Return a model of log(expected cost / mean cost), or None if `large_costs` hardly vary."""
    costs = large_costs[design.row_mask]
    if costs.std() <= _MIN_VARIATION * costs.mean():
        return None
    targets = (costs / costs.mean()).clip(0, _MAX_RELATIVE_COST)
    columns = design.build_columns(_BUCKET_GROUPS)
    # The prior variance of the sum of a reply's word weights does not grow with its word count.
    penalties = design.build_penalties(
        _BUCKET_GROUPS, _STATISTIC_PENALTY, design.count_active_buckets(WORDS)
    )
    values = np.full(len(large_costs), np.nan)
    values[design.row_mask] = predict_out_of_fold(fit_poisson, columns, targets, penalties)
    model = fit_poisson(columns, targets, penalties)
    return TrainedModel(design.convert_to_weights(model, _BUCKET_GROUPS), values)
