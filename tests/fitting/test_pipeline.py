import pytest
from helpers.synthetic_data import COSTS, fit_rows, make_rows, remove_labels

from cascade import TargetUnreachable
from cascade.errors import UsageError
from cascade.fitting.pipeline import FlatCalibrationCurve
from cascade.fitting.ucci import CalibrationPlateau
from cascade.workbench import PairTable, fit

OPTIONS = {"stage": "local_fast", "max_loss": 0.02} | COSTS


def test_fit_is_independent_of_test_rows_and_row_order():
    rows = make_rows()
    corrupted_rows = [
        row | {"small_correct": 0, "answer": "no"} if row["split"] == "test" else row
        for row in rows
    ]
    expected, actual = fit_rows(rows).router, fit_rows(corrupted_rows[::-1]).router
    assert (actual.x, actual.theta) == (expected.x, expected.theta)


@pytest.mark.parametrize("method", ["certified", "ucci"])
def test_fit_counts_rows_without_u_as_escalated(method):
    rows = make_rows(answer="a", large_answer="a", small_correct=1, large_correct=1)
    rows = [row | {"u": None} if index % 5 == 0 else row for index, row in enumerate(rows)]
    result = fit_rows(rows, method=method)
    assert result.validation.cost == pytest.approx(1 + 10 * 0.2)
    assert result.test.cost.value == pytest.approx(1 + 10 * 0.2)


def test_fit_rejects_four_rows():
    with pytest.raises(TargetUnreachable, match="too few labels"):
        fit_rows(make_rows(4, small_correct=1, large_correct=1), tau=0.99)


def test_fit_accepts_50_cal_labels():
    rows = make_rows()
    unlabelled_ids = [row["id"] for row in rows if row["split"] == "cal"][50:]
    rows = [remove_labels(row) if row["id"] in unlabelled_ids else row for row in rows]
    assert fit_rows(rows).saving > 0


@pytest.fixture
def flat_curve_rows():
    """Rows whose calibration errors fall with u, so that the isotonic fit is one plateau."""
    return [
        row | {"small_correct": int(row["u"] > 0.5), "answer": "x"}
        if row["split"] == "cal"
        else row
        for row in make_rows()
    ]


def test_fit_certifies_threshold_inside_plateau(flat_curve_rows):
    assert 0.3 < fit_rows(flat_curve_rows).kept_share < 0.7


def test_fit_reports_flat_calibration_curve(flat_curve_rows):
    result = fit_rows(flat_curve_rows)
    assert FlatCalibrationCurve() in result.diagnostics
    assert "no usable signal" in str(result)


def test_fit_reports_plateau_with_ucci_method(flat_curve_rows):
    plateau = fit_rows(flat_curve_rows, method="ucci").diagnostics[-1]
    assert isinstance(plateau, CalibrationPlateau)
    assert plateau.row_count == 1000


@pytest.mark.parametrize("convert", [lambda pairs: pairs, list], ids=["table", "list"])
def test_fit_accepts_slice_of_pairs(convert):
    rows = make_rows(3000)
    pairs = convert(PairTable.from_rows(rows))[1000:]
    assert fit(pairs, **OPTIONS).test == fit_rows(rows[1000:]).test


def test_fit_rejects_path_as_pairs():
    with pytest.raises(UsageError, match="read_pairs"):
        fit("pairs.jsonl", **OPTIONS)


def test_fit_rejects_val_sample_that_cannot_certify():
    with pytest.raises(UsageError, match="val_sample must be at least"):
        fit_rows(make_rows(), val_sample=100)
