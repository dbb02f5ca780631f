"""Train a pre-router: a model of what calling the small model gains, given the prompt alone."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from cascade.fitting.savings.forecast import ExpectedSaving, SavingForecast
from cascade.fitting.scoring.training_features import (
    BUCKET_WEIGHT_DECIMALS,
    Standardizer,
    TrainingFeatures,
)
from cascade.signals.call_policy import PROMPT_STATISTIC_COUNT, PreRouter
from cascade.stats.linear_models import fit_ridge, predict_out_of_fold
from cascade.stats.logistic_regression import join_columns
from cascade.utils.array_types import BoolArray, FloatArray

_STATISTIC_PENALTY = 30.0
_PENALTY_PER_WORD = 5.0
# The small model keeps at least a tenth of the requests, on which its score is calibrated.
_SKIPPED_SHARES = np.linspace(0.05, 0.9, 18)
_EPSILON = 1e-12


def compute_call_gains(
    forecast: SavingForecast, saving: ExpectedSaving, small_costs: FloatArray
) -> FloatArray:
    """Return the expected gain of calling the small model for each prompt, in mean large calls.

    A kept answer saves the large call, and uses some of the permitted loss. That is priced at
    what it would save on the prompts that are nearest to the threshold.
    """
    keep_probabilities, loss_rates = saving.keep_probabilities, forecast.rates.loss
    margin_weights = keep_probabilities * (1 - keep_probabilities)
    loss_price = margin_weights @ forecast.large_costs / (margin_weights @ loss_rates + _EPSILON)
    gains = keep_probabilities * (forecast.large_costs - loss_price * loss_rates) - small_costs
    return np.asarray(gains / forecast.large_costs.mean())


def iter_pre_routers(
    features: TrainingFeatures, call_gains: FloatArray
) -> Iterator[tuple[PreRouter, BoolArray]]:
    """Yield pre-routers that skip more and more, each with the prompts it skips out of fold."""
    standardizer = Standardizer(features.prompt_statistics)
    columns = join_columns(standardizer.standardized, [features.prompt_buckets])
    word_count = features.prompt_buckets.nnz / len(call_gains)
    penalties = np.full(columns.shape[1], _PENALTY_PER_WORD * word_count)
    penalties[:PROMPT_STATISTIC_COUNT] = _STATISTIC_PENALTY
    predictions = predict_out_of_fold(fit_ridge, columns, call_gains, penalties)
    model = standardizer.convert_to_raw(fit_ridge(columns, call_gains, penalties))
    statistic_weights, bucket_weights = np.split(model.weights, [PROMPT_STATISTIC_COUNT])
    pre_router = PreRouter(
        model.intercept,
        statistic_weights.tolist(),
        bucket_weights.round(BUCKET_WEIGHT_DECIMALS).tolist(),
    )
    ordered = np.sort(predictions)
    for cutoff in ordered[(_SKIPPED_SHARES * len(ordered)).astype(int)].tolist():
        yield replace(pre_router, intercept=model.intercept - cutoff), predictions < cutoff
