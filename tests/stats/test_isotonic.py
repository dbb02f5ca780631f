from itertools import permutations

import numpy as np
import pytest
from sklearn.isotonic import IsotonicRegression
from ucci import IsotonicCalibrator

from cascade.stats.isotonic import fit_isotonic, make_strictly_increasing


@pytest.fixture(scope="module")
def fits():
    """(scores, errors, curve) for random samples that include ties and near-ties."""
    rng = np.random.default_rng(0)
    results = []
    for _ in range(200):
        scores = rng.random(rng.integers(1, 200)) ** rng.choice([1, 30])
        scores = scores.round(rng.choice([1, 3, 20]))
        errors = (rng.random(len(scores)) < 0.1 + scores * rng.random()).astype(float)
        results.append((scores, errors, fit_isotonic(scores, errors)))
    return results


@pytest.fixture(scope="module")
def conversions(fits):
    """(scores, curve, score threshold, strictly increasing curve, probability threshold)."""
    return [
        (scores, curve, threshold, *make_strictly_increasing(curve, threshold))
        for scores, _, curve in fits
        for threshold in (0.0, float(scores[0]), float(curve.x[0]), 1.0)
    ]


def test_calibration_curve_constant_beyond_outer_knots():
    curve = fit_isotonic(np.array([0.1, 0.2, 0.3, 0.4, 0.5]), np.array([0.0, 1, 0, 1, 1]))
    assert curve(np.array([0, 0.9])).tolist() == [0, 1]


def test_fit_isotonic_pools_ties_in_any_row_order():
    rows = [(0.1, 1), (0.1, 1), (0.1, 1), (0.1, 0), (0.3, 0), (0.6, 1)]
    for permuted_rows in set(permutations(rows)):
        curve = fit_isotonic(*np.array(permuted_rows).T)
        assert curve(np.array([0.1, 0.3, 0.6])) == pytest.approx([0.6, 0.6, 1])


def test_fit_isotonic_non_decreasing(fits):
    for _, _, curve in fits:
        assert (np.diff(curve.x) > 0).all()
        assert (np.diff(curve.y) >= 0).all()


def test_fit_isotonic_equals_ucci_exactly(fits):
    for scores, errors, curve in fits:
        expected = IsotonicCalibrator().fit(scores, errors).to_dict()
        assert {"x": curve.x.tolist(), "y": curve.y.tolist()} == expected


def test_fit_isotonic_matches_scikit_learn(fits):
    for scores, errors, curve in fits:
        expected = IsotonicRegression().fit(scores, errors).predict(scores)
        assert curve(scores) == pytest.approx(expected, abs=1e-9)


def test_make_strictly_increasing_knots(conversions):
    for _, _, score_threshold, strict_curve, _ in conversions:
        assert {0, score_threshold, 1} <= set(strict_curve.x)
        assert (np.diff(strict_curve.x) > 0).all()
        assert (np.diff(strict_curve.y) > 0).all()


def test_make_strictly_increasing_preserves_decisions(conversions):
    for scores, _, score_threshold, strict_curve, probability_threshold in conversions:
        below = np.nextafter(score_threshold, -1)
        above = max(np.nextafter(score_threshold, 2), 1e-300)
        points = np.concatenate([scores, [below, score_threshold, above]]).clip(0, 1)
        assert ((strict_curve(points) > probability_threshold) == (points > score_threshold)).all()


def test_make_strictly_increasing_approximates_curve(conversions):
    for scores, curve, _, strict_curve, _ in conversions:
        assert np.abs(strict_curve(scores) - curve(scores)).max() < 1e-3
