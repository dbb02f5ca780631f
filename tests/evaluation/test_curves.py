import pytest
from helpers.synthetic_data import fit_rows, make_rows, remove_labels

from cascade.evaluation.curves import compute_frontier, compute_reliability


@pytest.fixture(scope="module")
def result():
    return fit_rows(make_rows(4000))


@pytest.fixture(scope="module")
def result_without_test_labels():
    return fit_rows([remove_labels(row) if row["split"] == "test" else row for row in make_rows()])


def test_compute_reliability_uses_test_rows(result):
    curve = compute_reliability(result, calibrated=True)
    assert curve.is_held_out
    assert sum(rate.count for rate in curve.observed) == result.test.n == 1000


def test_compute_reliability_falls_back_to_calibration_rows(result_without_test_labels):
    curve = compute_reliability(result_without_test_labels, calibrated=True)
    assert not curve.is_held_out
    assert sum(rate.count for rate in curve.observed) == 500


def test_calibration_error_is_lower_after_calibration(result):
    before = compute_reliability(result, calibrated=False)
    after = compute_reliability(result, calibrated=True)
    assert after.calibration_error < before.calibration_error / 2


def test_compute_frontier_spans_escalating_all_to_keeping_all(result):
    frontier = compute_frontier(result)
    assert (frontier.costs[0], frontier.qualities[0]) == (11, result.test.large_accuracy.value)
    assert (frontier.costs[-1], frontier.qualities[-1]) == (1, result.test.small_accuracy.value)


def test_compute_frontier_uses_agreement_without_test_labels(result_without_test_labels):
    agreements = [row["answer"] == row["large_answer"] for row in make_rows()[3::4]]
    frontier = compute_frontier(result_without_test_labels)
    assert not frontier.is_labelled
    assert frontier.small_model_point == (1, pytest.approx(sum(agreements) / len(agreements)))
    assert frontier.large_model_point == (10, 1)
