import pytest
from helpers.synthetic_data import PRICED, add_token_counts, fit_rows, make_rows

from cascade.evaluation.spending import compute_cost_bands


def test_cost_bands_flag_loss_on_costly_prompts():
    rows = [add_token_counts(row, 100 + index, 10) for index, row in enumerate(make_rows(4000))]
    for row in rows[3003::12]:  # test rows only
        row |= {"small_correct": 0, "answer": "wrong"}
    bands = compute_cost_bands(fit_rows(rows, **PRICED))
    assert [band.segment.has_excess_loss for band in bands] == [False, False, False, True]
    assert [band.segment.metrics.n for band in bands] == [250] * 4
    assert sum(band.baseline_share for band in bands) == pytest.approx(1)


def test_cost_bands_are_empty_for_constant_costs():
    assert compute_cost_bands(fit_rows(make_rows())) == []
