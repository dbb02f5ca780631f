import pytest
from helpers.synthetic_data import fit_rows, make_rows, remove_labels

from cascade import InputError


@pytest.mark.parametrize(
    ("split", "method"), [("cal", "certified"), ("test", "certified"), ("val", "ucci")]
)
def test_fit_rejects_labels_on_high_u_rows_only(split, method):
    rows = [
        remove_labels(row) if row["split"] == split and row["u"] < 0.4 else row
        for row in make_rows()
    ]
    with pytest.raises(InputError, match=f"labelled {split} rows are not a random sample"):
        fit_rows(rows, method=method)


def test_fit_rejects_references_that_match_neither_model():
    rows = make_rows(label_source="reference", small_correct=0, large_correct=0)
    with pytest.raises(InputError, match="matches only 0% of the reference answers"):
        fit_rows(rows, accept_labels="reference")
