"""Answers that never agree and have few labels tell nothing about a model or an option."""

import pytest
from helpers.synthetic_data import make_rows, remove_labels

from cascade.data.pair_table import PairTable
from cascade.workbench import fit

OPTIONS = {"stage": "local_fast", "max_loss": 0.05, "c_small": 1, "c_large": 10}


@pytest.mark.parametrize("signal", ["auto", "learned"])
def test_fit_free_form_with_few_cal_labels_keeps_as_much_as_u(signal):
    rows = []
    for index, row in enumerate(make_rows(2000)):
        row |= {"answer": f"small {index}", "large_answer": f"large {index}"}
        row["split"] = "cal" if index < 1250 else "val"
        rows.append(remove_labels(row) if 50 <= index < 1250 else row)
    pairs = PairTable.from_rows(rows)

    result = fit(pairs, signal=signal, **OPTIONS)

    assert not any(gain.is_used for gain in result.option_gains)
    assert result.kept_share == pytest.approx(fit(pairs, **OPTIONS).kept_share, abs=0.01)
    assert result.kept_share > 0.3
