"""Estimate, for each calibration prompt, what keeping its answer would lose.

Most calibration prompts have no label, so what a review would find is predicted from the labelled
ones and from a prior. No certificate depends on this module.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cascade.fitting.dataset import FitDataset
from cascade.stats.logistic_regression import compute_sigmoid, fit_dense_logistic
from cascade.utils.array_types import FloatArray, IntArray

# Given that the answers differ: P(loss), and P(gain | no loss).
_PRIOR_RATES = (0.45, 0.35)
# Where the small and the large answer differ, a verifier that agrees with the small one is evidence
# against the large one. This is its prior effect on the log odds of a loss.
_AGREEMENT_LOG_ODDS = -0.7
_PRIOR_REVIEW_COUNT = 12
_PRIOR_PENALTY = _PRIOR_REVIEW_COUNT / 4  # a review has a Fisher information of at most 1/4
_REVIEW_SLOPE_PENALTY = 10.0
_REVIEW_DEVIATION = 0.7  # of one review's outcome, in {-1, 0, 1}


class OutcomeRates(NamedTuple):
    """Probabilities by prompt, and how well the reviews' mean outcome is known.

    Attributes
    ----------
    difference, loss, gain : array of shape (prompt,)
        That the answers differ, that only the top tier is correct, and that only it is wrong.
    reviewed_share : float
        The share of the differing answers that have labels.
    net_loss_deviation : float
        The standard deviation of the estimated mean loss of a differing answer.
    """

    difference: FloatArray
    loss: FloatArray
    gain: FloatArray
    reviewed_share: float
    net_loss_deviation: float


def estimate_outcome_rates(
    dataset: FitDataset,
    tier: int,
    prompts: IntArray,
    predictors: Sequence[FloatArray],
    verifier_agreement: FloatArray,
) -> OutcomeRates:
    """Return the rates of `prompts`.

    `predictors` must not have been fitted on a prompt's own outcome. `verifier_agreement` is 1 or
    0. All have shape (prompt,), and are NaN where they are unknown.
    """
    is_eligible = dataset.is_eligible[tier, prompts]
    is_different = ~dataset.answers_equal[tier, -1, prompts]
    losses = dataset.compute_accuracy_losses(prompts)[tier]
    is_pending = losses != dataset.compute_accuracy_losses(prompts, best_case=True)[tier]
    is_reviewed = is_different & ~is_pending & is_eligible
    features = np.column_stack([_standardize(predictor) for predictor in predictors])

    offsets = _AGREEMENT_LOG_ODDS * np.nan_to_num(verifier_agreement - 0.5)
    conditional_rates = []
    for prior_rate, sign, is_trial in zip(
        _PRIOR_RATES, (1, -1), (is_reviewed, is_reviewed & (losses <= 0)), strict=True
    ):
        prior_logits = np.log(prior_rate / (1 - prior_rate)) + sign * offsets
        model = fit_dense_logistic(
            features[is_trial],
            (losses[is_trial] == sign) * 1.0,
            penalty=_REVIEW_SLOPE_PENALTY,
            intercept_penalty=_PRIOR_PENALTY,
            offsets=prior_logits[is_trial],
        )
        conditional_rates.append(compute_sigmoid(prior_logits + model.compute_sums(features)))
    loss_rates, gain_rates = conditional_rates
    gain_rates = gain_rates * (1 - loss_rates)

    review_count = int(is_reviewed.sum())
    return OutcomeRates(
        difference=is_different * 1.0,
        loss=is_different * np.where(is_reviewed, losses > 0, loss_rates),
        gain=is_different * np.where(is_reviewed, losses < 0, gain_rates),
        reviewed_share=review_count / max(int((is_different & is_eligible).sum()), 1),
        net_loss_deviation=_REVIEW_DEVIATION / (review_count + _PRIOR_REVIEW_COUNT) ** 0.5,
    )


def _standardize(values: FloatArray) -> FloatArray:
    """Return the z-score of each finite value, and 0 for the others."""
    is_known = np.isfinite(values)
    if not is_known.any() or not np.ptp(values[is_known]):
        return np.zeros(len(values))
    return np.where(is_known, (values - values[is_known].mean()) / values[is_known].std(), 0.0)
