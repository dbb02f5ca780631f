"""L2-regularized linear and Poisson regression, and the cross-validation of any linear model.

scikit-learn and scipy are imported lazily, because that takes longer than a whole fit on u.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
lazy from scipy.sparse import csr_array, diags_array
lazy from sklearn.linear_model import PoissonRegressor, Ridge
lazy from threadpoolctl import ThreadpoolController

from cascade.utils.array_types import FloatArray

_FOLD_COUNT = 5
_POISSON_TOLERANCE = 1e-3
_POISSON_MAX_ITERATIONS = 500

type FeatureMatrix = FloatArray | csr_array


@dataclass(frozen=True)
class LinearModel:
    """A fitted model, with one element of `weights` per feature column."""

    intercept: float
    weights: FloatArray

    def compute_sums(self, features: FeatureMatrix) -> FloatArray:
        """Return the intercept plus the weighted sum of each row of `features`."""
        return np.asarray(features @ self.weights + self.intercept)


@cache
def _get_thread_controller() -> ThreadpoolController:
    """Return a controller of the libraries that are loaded, which must include scikit-learn's."""
    return ThreadpoolController()


def fit_estimator(
    estimator: Any, features: FeatureMatrix, targets: FloatArray, penalties: float | FloatArray
) -> LinearModel:
    """Fit a scikit-learn `estimator` whose penalty is sum(weights ** 2) / 2, with `penalties`."""
    # scikit-learn has a single penalty. Dividing a column by sqrt(p) multiplies its penalty by p.
    column_scales = np.ones(features.shape[1]) / np.sqrt(penalties)
    # On problems this small, threads mostly spin: on a busy machine, a fit takes 5 times as long.
    with _get_thread_controller().limit(limits=1):
        estimator.fit(features @ diags_array(column_scales), targets)
    return LinearModel(
        float(np.squeeze(estimator.intercept_)), np.ravel(estimator.coef_) * column_scales
    )


def fit_ridge(features: FeatureMatrix, targets: FloatArray, penalties: FloatArray) -> LinearModel:
    """Minimize the summed squared error plus sum(penalties * weights ** 2)."""
    return fit_estimator(Ridge(), features, targets, penalties)


def fit_poisson(features: FeatureMatrix, targets: FloatArray, penalties: FloatArray) -> LinearModel:
    """Return a model of the logarithm of the mean of `targets`, which need not be integers."""
    estimator = PoissonRegressor(
        alpha=1 / len(targets), tol=_POISSON_TOLERANCE, max_iter=_POISSON_MAX_ITERATIONS
    )
    return fit_estimator(estimator, features, targets, penalties)


def predict_out_of_fold(
    fit_model: Callable[[FeatureMatrix, FloatArray, FloatArray], LinearModel],
    features: FeatureMatrix,
    targets: FloatArray,
    penalties: FloatArray,
) -> FloatArray:
    """Return each row's `compute_sums` under a model that was fitted on the other folds.

    Folds are assigned by index, so the rows must be in random order.
    """
    fold_indices = np.arange(len(targets)) % _FOLD_COUNT
    sums = np.empty(len(targets))
    for fold_index in range(_FOLD_COUNT):
        is_held_out = fold_indices == fold_index
        model = fit_model(features[~is_held_out], targets[~is_held_out], penalties)
        sums[is_held_out] = model.compute_sums(features[is_held_out])
    return sums
