import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from cascade.stats.linear_models import predict_out_of_fold
from cascade.stats.logistic_regression import (
    build_indicator_matrix,
    fit_dense_logistic,
    fit_logistic,
    join_columns,
)

RNG = np.random.default_rng(0)
DENSE = RNG.normal(size=(300, 3))
INDICATORS = RNG.random((300, 20)) < 0.2
TARGETS = (DENSE[:, 0] + 2 * INDICATORS[:, 0] + RNG.normal(size=300) > 1).astype(float)


@pytest.fixture
def features():
    return join_columns(DENSE, [build_indicator_matrix(list(map(np.flatnonzero, INDICATORS)), 20)])


def test_join_columns_column_order(features):
    assert (features.toarray() == np.hstack([DENSE, INDICATORS])).all()


def test_fit_logistic_minimizes_objective_with_separate_penalties(features):
    penalties = np.repeat([3.0, 0.25], [3, 20])
    model = fit_logistic(features, TARGETS, penalties=penalties)
    residuals = model.predict_probabilities(features) - TARGETS
    gradient = [residuals.sum(), *(residuals @ features + penalties * model.weights)]
    assert gradient == pytest.approx(np.zeros(24), abs=0.05)


@pytest.mark.parametrize(
    ("row_count", "target", "expected"), [(8, 0.0, 0.1), (8, 1.0, 0.9), (0, 0.0, 0.5)]
)
def test_fit_logistic_fewer_than_two_classes(row_count, target, expected):
    model = fit_logistic(DENSE[:row_count], np.full(row_count, target), penalties=1.0)
    assert model.predict_probabilities(DENSE[:2]) == pytest.approx([expected] * 2)


def test_predict_out_of_fold_excludes_own_fold(features):
    is_first_fold = np.arange(len(TARGETS)) % 5 == 0
    flipped_targets = np.where(is_first_fold, 1 - TARGETS, TARGETS)
    original = predict_out_of_fold(fit_logistic, features, TARGETS, 1.0)
    flipped = predict_out_of_fold(fit_logistic, features, flipped_targets, 1.0)
    assert ((original == flipped) == is_first_fold).all()


def test_predict_out_of_fold_single_positive_target(features):
    targets = (np.arange(len(TARGETS)) == 0).astype(float)
    logits = predict_out_of_fold(fit_logistic, features, targets, 1.0)
    assert (np.isfinite(logits) & (logits < -2.2)).all()


def test_fit_dense_logistic_matches_scikit_learn():
    expected = LogisticRegression(alpha=0.3, tol=1e-8).fit(DENSE, TARGETS)
    model = fit_dense_logistic(DENSE, TARGETS, penalty=0.3)
    assert [model.intercept, *model.weights] == pytest.approx(
        [*expected.intercept_, *expected.coef_[0]], abs=1e-3
    )


def test_fit_dense_logistic_does_not_import_scikit_learn():
    script = (
        "import sys, numpy as np\n"
        "from cascade.stats.logistic_regression import fit_dense_logistic\n"
        "features = np.eye(2)\n"
        "fit_dense_logistic(features, features[0], penalty=1).predict_probabilities(features)\n"
        "print(sorted({'scipy', 'sklearn'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
