import pytest
from helpers.synthetic_data import fit_rows, make_rows

from cascade.fitting.output.summary import LEARNED_SIGNAL_HINT


def test_verdict_reports_consistent_test_set():
    assert "consistent" in fit_rows(make_rows()).verdict()


def test_verdict_reports_contradicting_test_set():
    rows = [
        row | {"small_correct": 0, "answer": "no"} if row["split"] == "test" else row
        for row in make_rows()
    ]
    assert "CONTRADICTS" in fit_rows(rows).verdict()


def test_verdict_counts_every_repeat_of_a_prompt():
    rows = make_rows()
    repeats = [rows[0] | {"id": str(index), "prompt": "hard", "u": 0.99} for index in range(18_000)]
    result = fit_rows(rows + repeats)
    assert result.by_request.kept_share == pytest.approx(result.kept_share / 10, abs=0.005)
    assert "costs an extra" in result.verdict()


@pytest.mark.parametrize(("signal", "expected"), [("u", True), ("learned", False)])
def test_details_mention_learned_signal_only_for_u(signal, expected):
    assert (LEARNED_SIGNAL_HINT in fit_rows(make_rows(), signal=signal).details()) is expected


def test_to_dict_has_null_learned_gain():
    assert fit_rows(make_rows()).to_dict()["learned_gain"] is None
