"""L2-regularized logistic regression.

Sparse models are fitted by scikit-learn. It and scipy are imported lazily, because the import
takes longer than a whole fit on u. For the same reason, `fit_dense_logistic` uses numpy alone.
"""

from collections.abc import Sequence
from itertools import chain

import numpy as np
lazy from scipy.sparse import csr_array, hstack
lazy from sklearn.linear_model import LogisticRegression

from cascade.stats.linear_models import FeatureMatrix, LinearModel, fit_estimator
from cascade.utils.array_types import FloatArray

_MAX_EXPONENT = 700  # np.exp overflows above about 709
_LOGIT_PER_Z_SCORE = 1.7
_INTERCEPT_PENALTY = 1e-3  # keeps the intercept finite if all targets are equal
_MAX_NEWTON_STEPS = 50
_NEWTON_TOLERANCE = 1e-3  # relative decrease of the objective


def compute_sigmoid(logits: FloatArray) -> FloatArray:
    """Return 1 / (1 + exp(-logits)) without overflow."""
    return 1 / (1 + np.exp(np.minimum(-logits, _MAX_EXPONENT)))


def approximate_normal_cdf(z_scores: FloatArray) -> FloatArray:
    """Return the standard normal distribution function to within 0.01, without scipy."""
    return compute_sigmoid(_LOGIT_PER_Z_SCORE * z_scores)


class LogisticModel(LinearModel):
    """A model whose weighted sums are log odds."""

    def predict_probabilities(self, features: FeatureMatrix) -> FloatArray:
        """Return the probability of target 1 for each row of `features`."""
        return compute_sigmoid(self.compute_sums(features))


def build_indicator_matrix(
    indicator_indices: Sequence[Sequence[int]], column_count: int
) -> csr_array:
    """Return a binary matrix that is 1 in the distinct columns `indicator_indices[row]`."""
    row_offsets = np.cumsum([0, *map(len, indicator_indices)], dtype=np.int32)
    column_indices = np.fromiter(chain.from_iterable(indicator_indices), dtype=np.int32)
    return csr_array(
        (np.ones(len(column_indices)), column_indices, row_offsets),
        shape=(len(indicator_indices), column_count),
    )


def join_columns(dense_features: FloatArray, sparse_blocks: Sequence[csr_array]) -> FeatureMatrix:
    """Return the columns of `dense_features` followed by those of each block."""
    if not sparse_blocks:
        return dense_features
    return hstack([csr_array(dense_features), *sparse_blocks], format="csr")


def fit_logistic(
    features: FeatureMatrix, targets: FloatArray, penalties: float | FloatArray
) -> LogisticModel:
    """Minimize the summed log loss plus sum(penalties * weights ** 2) / 2 with scikit-learn.

    Parameters
    ----------
    features : dense or sparse array of shape (row_count, column_count)
    targets : array of shape (row_count,)
        Each target is 0 or 1. If they are all equal, which scikit-learn rejects, the result is a
        constant model that predicts their Laplace-smoothed mean.
    penalties : float or array of shape (column_count,)
        Positive L2 penalty of each column. The intercept is not penalized.
    """
    row_count, column_count = features.shape
    positive_count = float(targets.sum())
    if positive_count in (0, row_count):
        odds = (positive_count + 1) / (row_count - positive_count + 1)
        return LogisticModel(float(np.log(odds)), np.zeros(column_count))
    model = fit_estimator(LogisticRegression(solver="newton-cg"), features, targets, penalties)
    return LogisticModel(model.intercept, model.weights)


def fit_dense_logistic(
    features: FloatArray,
    targets: FloatArray,
    *,
    penalty: float,
    intercept_penalty: float = _INTERCEPT_PENALTY,
    offsets: float | FloatArray = 0.0,
) -> LogisticModel:
    """Fit a few dense columns by Newton's method, without importing scikit-learn.

    The objective is that of `fit_logistic`, plus a penalty on the intercept, which by default is
    negligible. `offsets` are added to the rows' log odds, and are not part of the result.
    """
    design = np.column_stack([np.ones(len(features)), features])
    penalties = np.append(intercept_penalty, np.full(features.shape[1], penalty))

    def compute_objective(weights: FloatArray) -> float:
        logits = design @ weights + offsets
        log_loss = (np.logaddexp(0, logits) - targets * logits).sum()
        return float(log_loss + penalties @ weights**2 / 2)

    weights = np.zeros(len(penalties))
    objective = compute_objective(weights)
    for _ in range(_MAX_NEWTON_STEPS):
        probabilities = compute_sigmoid(design @ weights + offsets)
        gradient = (probabilities - targets) @ design + penalties * weights
        hessian = (design.T * (probabilities * (1 - probabilities))) @ design + np.diag(penalties)
        step = np.linalg.solve(hessian, gradient)
        while (next_objective := compute_objective(weights - step)) > objective + 1e-12:
            step /= 2
        weights = weights - step
        if objective - next_objective <= _NEWTON_TOLERANCE * (1 + next_objective):
            break
        objective = next_objective
    return LogisticModel(float(weights[0]), weights[1:])
