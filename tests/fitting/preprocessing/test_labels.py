import pytest
from helpers.synthetic_data import JOINT_OPTIONS, fit_rows, make_rows, make_three_tier_pairs

from cascade import InputError, TargetUnreachable
from cascade.workbench import fit


@pytest.mark.parametrize("label_source", ["judge", "reference", None])
def test_fit_counts_only_human_labels_by_default(label_source):
    with pytest.raises(TargetUnreachable, match=r"2,000 labels with .* do not count"):
        fit_rows(make_rows(label_source=label_source, escalated=True))


def test_fit_counts_accepted_reference_labels():
    result = fit_rows(make_rows(label_source="reference"), accept_labels="reference")
    assert result.router.metadata.label_sources == {"reference": 2000}


def test_fit_ignores_score_columns():
    expected, actual = fit_rows(make_rows()), fit_rows(make_rows(small_score=1, large_score=1))
    assert (actual.validation, actual.test) == (expected.validation, expected.test)


def test_fit_applies_compare_to_reference_labels():
    rows = make_rows(label_source="reference", reference="right")
    # `pair` with compare="exact" labels every upper-case large answer as incorrect.
    upper_case_rows = [
        row | {"large_answer": row["large_answer"].upper(), "large_correct": 0} for row in rows
    ]
    expected = fit_rows(rows, accept_labels="reference")
    actual = fit_rows(upper_case_rows, accept_labels="reference", compare="case")
    assert (actual.kept_share, actual.test) == (expected.kept_share, expected.test)


@pytest.mark.parametrize("compare", ["exact", "case", "json"])
@pytest.mark.parametrize("method", ["certified", "ucci"])
def test_fit_ignores_unaccepted_reference_labels(compare, method):
    rows = make_rows(700, label_source="reference", reference="right")
    with pytest.raises(TargetUnreachable):
        fit_rows(rows, compare=compare, method=method)


@pytest.mark.parametrize("compare", ["case", "json"])
def test_fit_derives_no_label_for_unlabelled_reference_rows(compare):
    rows = make_rows(
        700, label_source="reference", reference="right", small_correct=None, large_correct=None
    )
    with pytest.raises(TargetUnreachable):
        fit_rows(rows, compare=compare, accept_labels="reference")


def test_fit_rejects_conflicting_labels_of_strong_answer():
    pairs = list(make_three_tier_pairs(10, 0))
    pairs[12].small_correct = 1 - pairs[2].large_correct
    with pytest.raises(InputError, match=r"line 13: small_correct differs .* line 3,"):
        fit(pairs, **JOINT_OPTIONS)
