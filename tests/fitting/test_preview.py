import pytest
from helpers.synthetic_data import (
    PRICED,
    compute_kept_share,
    fit_rows,
    make_long_hard_rows,
    make_rows,
    make_three_tier_pairs,
    make_topical_rows,
    remove_val_labels,
)

from cascade.fitting.output.summary import LEARNED_SIGNAL_HINT
from cascade.workbench import PairTable, preview


def preview_rows(rows, **options):
    return preview(PairTable.from_rows(rows), stage="local_fast", max_loss=0.02, **options)


def test_preview_ignores_labels():
    rows = make_rows()
    certified = preview_rows(rows).analysis.certified
    assert certified.kept_share == compute_kept_share(remove_val_labels(rows))


def test_preview_bounds_what_labels_certify():
    rows = make_rows()
    analysis = preview_rows(rows).analysis
    assert analysis.certified.kept_share < compute_kept_share(rows) <= analysis.best_case.kept_share


def test_preview_best_case_grows_with_review_count():
    analysis = preview_rows(make_rows()).analysis
    kept_share = analysis.compute_best_case(20).kept_share
    assert analysis.certified.kept_share < kept_share < analysis.best_case.kept_share


@pytest.mark.parametrize(("signal", "expected"), [("u", True), ("learned", False)])
def test_preview_mentions_learned_signal_only_for_u(signal, expected):
    assert (LEARNED_SIGNAL_HINT in str(preview_rows(make_rows(), signal=signal))) is expected


def test_preview_of_learned_signal_equals_its_fit():
    rows = make_topical_rows()
    certified = preview_rows(rows, signal="learned").analysis.certified
    assert certified.kept_share == fit_rows(remove_val_labels(rows), signal="learned").kept_share


def test_preview_uses_default_for_none_options():
    result = preview(make_three_tier_pairs(400, 0), stage="both", max_loss=0.05, compare=None)
    assert result.analysis.options.costs == (1, 3, 10)
    assert result.analysis.options.compare == "exact"


def test_preview_uses_sample_of_label_budget():
    rows = [row | {"answer": "reworded"} for row in make_rows()]
    result = preview_rows(rows, label_budget=100)
    val_count = len(result.analysis.val_indices)
    assert val_count < 1000
    assert f"suits {val_count} of the 1,000 val rows" in str(result)


def test_preview_names_extracted_value():
    assert "by the last match of `\\w+` only" in str(
        preview_rows(make_rows(), extract=r"regex:\w+")
    )


def test_preview_displays_saving_from_token_counts():
    rows = make_long_hard_rows()
    certified = preview_rows(rows, **PRICED).analysis.certified
    assert certified.kept_share > 0.05
    assert "kept (no saving)" in str(preview_rows(rows, **PRICED))


def test_preview_displays_saving_from_costs_per_call():
    result = preview_rows(make_rows(), c_small=1, c_large=100)
    assert f"kept ({result.analysis.certified.kept_share - 0.01:.0%} saved)" in str(result)


def test_preview_displays_no_saving_from_default_costs():
    assert "sav" not in str(preview_rows(make_rows())).partition("Exporting")[0]
