"""Choose the sequence of threshold pairs for the fast and strong tiers on the calibration set."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cascade.config.fit import FitOptions
from cascade.config.targets import MinAccuracy
from cascade.data.splits import CAL, VAL
from cascade.fitting.costs.priced_calls import PricedCalls
from cascade.fitting.dataset import UNUSED, FitDataset
from cascade.fitting.savings.selection import estimate_accuracy_loss_limit
from cascade.fitting.scoring.signal_training import MAX_TRAINING_PROMPTS
from cascade.fitting.threshold_sweep import DROPPED, MAX_CANDIDATES, ThresholdSweep
from cascade.stats.logistic_regression import (
    approximate_normal_cdf,
    fit_dense_logistic,
)
from cascade.stats.significance import Z_ONE_SIDED
from cascade.utils.array_types import BoolArray, FloatArray, IntArray
from cascade.utils.diagnostics import Diagnostic

# The directions in quantile space: the fast tier alone, the strong tier alone, and then both.
_RATIOS = np.linspace(0.1, 1, 10)
_DIRECTIONS = np.array(
    [(1, 0), (0, 1), *((1, ratio) for ratio in _RATIOS[:-1]), *((ratio, 1) for ratio in _RATIOS)]
)
_FORECAST_STEP_COUNT = 50
_JOINT_STEP_COUNT = 300
_FEATURE_PENALTY = 0.3
# The outcome of an answer that differs from the top tier's: the prior probabilities of a loss and
# of a gain, their weight as a number of reviews, and the penalty on any dependence on the tier or
# on the score.
_PRIOR_OUTCOME_RATES = (0.65, 0.15)
_PRIOR_REVIEW_COUNT = 20
_OUTCOME_PENALTY = 2.0
# The numbers of validation labels to plan for. `label_budget` is not used, because it can be
# raised between looks, and every look must test the same path.
_LABEL_COUNTS = (100, 400)
# Using both gated tiers must save this much more than using one. Smaller differences on the
# calibration set are noise.
_MIN_THIRD_TIER_SAVING = 0.02


@dataclass(frozen=True)
class TierComparison(Diagnostic):
    """The saving that the calibration set predicts for each choice of gated tiers."""

    fast_saving: float
    strong_saving: float
    joint_saving: float

    def format_message(self) -> str:
        return (
            f"The cal rows predict a saving of {self.fast_saving:.0%} with Fast alone, "
            f"{self.strong_saving:.0%} with Strong alone and {self.joint_saving:.0%} with both."
        )


class _OutcomeRates(NamedTuple):
    """Probabilities of shape (tier, prompt), if that tier serves that prompt."""

    loss: FloatArray
    gain: FloatArray
    review: FloatArray  # that the answer counts as a loss until a person has reviewed it


def compute_joint_thresholds(
    dataset: FitDataset, scores: FloatArray, options: FitOptions
) -> FloatArray:
    """Return thresholds of shape (step, gated tier), in the order of testing.

    Both thresholds rise together, along the line in quantile space with the largest expected
    certified saving. Each step therefore keeps all that the previous step kept. A path that
    alternated between the tiers would stop early by chance, and would need labels for answers that
    the final router never serves.
    """
    cal_indices = dataset.get_split_indices(CAL)[:MAX_TRAINING_PROMPTS]
    savings = _forecast_savings(dataset, cal_indices, scores, options)
    direction = _DIRECTIONS[np.argmax(savings - _MIN_THIRD_TIER_SAVING * _DIRECTIONS.all(axis=1))]
    if direction.all():
        quantiles = _build_path(direction, _JOINT_STEP_COUNT)
    else:
        quantiles = _build_path(direction, MAX_CANDIDATES)[:MAX_CANDIDATES]
    return _convert_to_thresholds(scores[:, cal_indices], quantiles)


def compare_tiers(dataset: FitDataset, scores: FloatArray, options: FitOptions) -> TierComparison:
    """Return the forecasts from which `compute_joint_thresholds` chooses."""
    cal_indices = dataset.get_split_indices(CAL)[:MAX_TRAINING_PROMPTS]
    fast, strong, *joint = _forecast_savings(dataset, cal_indices, scores, options).tolist()
    return TierComparison(fast, strong, max(joint))


def _build_path(direction: FloatArray, step_count: int) -> FloatArray:
    """Return `step_count` quantile pairs up to `direction`, and a fifth as many beyond it.

    Once one tier keeps everything, only the other's threshold rises, unless that tier is dropped.
    """
    line = np.outer(np.linspace(0, 1, step_count + 1)[1:], direction)
    return np.vstack([line, np.linspace(direction, direction > 0, step_count // 5 + 1)[1:]])


def _forecast_savings(
    dataset: FitDataset, cal_indices: IntArray, scores: FloatArray, options: FitOptions
) -> FloatArray:
    """Return the expected certified saving along each of `_DIRECTIONS`."""
    if not len(cal_indices):
        return np.zeros(len(_DIRECTIONS))
    cal_scores = scores[:, cal_indices]
    quantiles = np.vstack([_build_path(row, _FORECAST_STEP_COUNT) for row in _DIRECTIONS])
    cost_model = PricedCalls(dataset, options).build_cost_model().select_prompts(cal_indices)
    sweep = ThresholdSweep(_convert_to_thresholds(cal_scores, quantiles), cal_scores, cost_model)
    losses, gains, reviews = (
        sweep.sum_by_step(rates).reshape(len(_DIRECTIONS), -1).clip(0) / len(cal_indices)
        for rates in _estimate_outcome_rates(dataset, cal_indices, cal_scores)
    )
    limit = estimate_accuracy_loss_limit(dataset, cal_indices, options.target)
    # A label budget changes the sample between looks, and every look must test the same path.
    val_count = max(int(np.isin(dataset.split, (VAL, UNUSED)).sum()), 1)
    val_count = min(val_count, options.val_sample or val_count)
    is_tau = isinstance(options.target, MinAccuracy)  # its test needs every label

    def compute_pass_probabilities(label_count: float) -> FloatArray:
        unreviewed = 1 - label_count / np.maximum(reviews * val_count, label_count)
        counted_gains = (1 - unreviewed) * gains
        mean_losses = (1 - unreviewed) * losses + unreviewed * reviews - counted_gains
        # This is the variance of a loss if the mean loss equals the limit.
        variances = options.target.limit * (1 - options.target.limit) + 2 * counted_gains * (
            not is_tau
        )
        margins = limit - mean_losses - Z_ONE_SIDED * np.sqrt(variances / val_count)
        deviations = np.sqrt(variances * (1 / val_count + 1 / len(cal_indices)))
        probabilities = approximate_normal_cdf(margins / deviations)
        return np.minimum.accumulate(probabilities, axis=1)

    label_counts = (val_count,) if is_tau else _LABEL_COUNTS
    pass_probabilities = np.mean(list(map(compute_pass_probabilities, label_counts)), axis=0)
    # A router that saves no money is not exported.
    savings = sweep.saving.reshape(len(_DIRECTIONS), -1).clip(0)
    return np.asarray((pass_probabilities * np.diff(savings, prepend=0)).sum(axis=1))


def _convert_to_thresholds(scores: FloatArray, quantiles: FloatArray) -> FloatArray:
    """Return each tier's score at `quantiles[step, tier]`. A quantile of 0 drops the tier."""
    thresholds = np.full(quantiles.shape, DROPPED)
    for tier, tier_scores in enumerate(scores):
        sorted_scores = np.append(np.sort(tier_scores[~np.isnan(tier_scores)]), 1.0)
        is_called = quantiles[:, tier] > 0
        ranks = (quantiles[is_called, tier] * (len(sorted_scores) - 1)).astype(int)
        thresholds[is_called, tier] = sorted_scores[ranks]
    return thresholds


def _estimate_outcome_rates(
    dataset: FitDataset, cal_indices: IntArray, cal_scores: FloatArray
) -> _OutcomeRates:
    """Model whether an answer differs from the top tier's, and then whether it loses or gains.

    The rates are smoothed by logistic regressions, because with raw losses a few calibration rows
    would decide the path. The scores of both tiers are features for each tier: the strong tier
    receives the prompts that the fast tier found hard.
    """
    losses = dataset.compute_accuracy_losses(cal_indices)[:-1]
    is_known = losses == dataset.compute_accuracy_losses(cal_indices, best_case=True)[:-1]
    has_score = ~np.isnan(cal_scores)
    is_different = ~dataset.answers_equal[:-1, -1, cal_indices]
    # Labels that nearly all calibration rows have are as common on the validation set.
    unreviewed_count = int((is_different & has_score & ~is_known).sum())
    needs_reviews = unreviewed_count > int((is_different & is_known).sum()) / 10
    is_training_row = has_score
    if is_different.all():  # no answers, or free-form ones: only the labels are informative
        is_different, is_training_row, needs_reviews = losses != 0, has_score & is_known, False

    ranks = np.array([np.searchsorted(np.sort(scores), scores) for scores in cal_scores])
    quantiles = (ranks + 0.5) / (len(cal_indices) + 1)
    features = np.vstack([np.log(quantiles), quantiles]).T
    difference_rates = np.array(
        [
            fit_dense_logistic(
                features[rows], targets[rows].astype(float), penalty=_FEATURE_PENALTY
            ).predict_probabilities(features)
            for rows, targets in zip(is_training_row, is_different, strict=True)
        ]
    )
    is_reviewed = is_different & is_known & has_score
    loss_rates, gain_rates = (
        difference_rates * _estimate_outcome_share(is_outcome, is_reviewed, quantiles, prior)
        for is_outcome, prior in zip((losses > 0, losses < 0), _PRIOR_OUTCOME_RATES, strict=True)
    )
    rates = loss_rates, gain_rates, difference_rates * needs_reviews
    return _OutcomeRates._make(np.pad(values, ((0, 1), (0, 0))) for values in rates)


def _estimate_outcome_share(
    is_outcome: BoolArray, is_reviewed: BoolArray, quantiles: FloatArray, prior: float
) -> FloatArray:
    """Return P(outcome | the answer differs). All arrays have shape (gated tier, prompt).

    One regression serves both tiers, so that a few reviews cannot set the tiers far apart.
    """
    tier_signs = np.broadcast_to([[-0.5], [0.5]], quantiles.shape)
    features = np.stack([tier_signs, 2 * quantiles - 1], axis=-1)
    model = fit_dense_logistic(
        np.vstack([features[is_reviewed], np.zeros((_PRIOR_REVIEW_COUNT, 2))]),
        np.append(is_outcome[is_reviewed], np.full(_PRIOR_REVIEW_COUNT, prior)),
        penalty=_OUTCOME_PENALTY,
    )
    return model.predict_probabilities(features.reshape(-1, 2)).reshape(quantiles.shape)
