import pytest
from helpers.synthetic_data import build_analysis, fit_rows, make_rows

from cascade import TargetUnreachable
from cascade.fitting.recommendations.power_analysis import estimate_sample_size

ALWAYS_CORRECT = {"answer": "same", "large_answer": "same", "small_correct": 1, "large_correct": 1}


def test_estimate_sample_size_returns_sufficient_count():
    rows = make_rows(240, **ALWAYS_CORRECT)
    with pytest.raises(TargetUnreachable, match="pairs in all"):
        fit_rows(rows)
    prompt_count = estimate_sample_size(build_analysis(rows)).prompt_count
    assert prompt_count < 1000
    assert fit_rows(make_rows(prompt_count, **ALWAYS_CORRECT)).kept_share == 1


def test_estimate_sample_size_returns_none_if_everything_is_certified():
    assert estimate_sample_size(build_analysis(make_rows(**ALWAYS_CORRECT))) is None
