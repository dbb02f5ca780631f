import pytest
from helpers.synthetic_data import (
    build_analysis,
    fit_rows,
    make_rows,
    remove_labels,
    remove_val_labels,
)

from cascade import TargetUnreachable
from cascade.fitting.recommendations.next_steps import (
    BudgetCoversLargeModel,
    CertifiableLimit,
    DatasetTooSmall,
    LabelMoreCalRows,
    RestartWithLargerValSample,
    SampleInconclusive,
    SkipSmallTier,
    TooFewReviewsToEstimate,
    ValSampleTooSmall,
    explain_certification_failure,
    list_recommendations,
)


def get_failure_reasons(rows, **options):
    """Return the reasons by type, after checking that `fit` fails and reports each of them."""
    with pytest.raises(TargetUnreachable) as error:
        fit_rows(rows, **options)
    reasons = explain_certification_failure(build_analysis(rows, **options))
    assert all(reason.format_message() in str(error.value) for reason in reasons)
    return {type(reason): reason for reason in reasons}


def test_failure_recommends_skipping_expensive_small_tier():
    assert SkipSmallTier in get_failure_reasons(make_rows(), c_small=9)


def test_failure_without_labels_does_not_recommend_skipping():
    reasons = get_failure_reasons(list(map(remove_labels, make_rows())), tau=0.9)
    assert TooFewReviewsToEstimate in reasons
    assert SkipSmallTier not in reasons


def test_failure_with_small_val_sample_does_not_blame_model():
    rows = make_rows(small_correct=1, large_correct=1)
    reasons = explain_certification_failure(build_analysis(rows, val_sample=100))
    assert reasons[0] == ValSampleTooSmall(val_sample=100, min_val_sample=149)
    assert SkipSmallTier() not in reasons


def test_failure_with_fixed_val_sample_recommends_new_pairs_that_certify():
    rows = make_rows(small_correct=1, large_correct=1)
    rows = [row | {"small_correct": int(index % 250 != 1)} for index, row in enumerate(rows)]
    rows = [row | {"answer": "other", "u": 0.5} for row in rows]
    reason = get_failure_reasons(rows, val_sample=150)[RestartWithLargerValSample]
    assert fit_rows(rows, val_sample=reason.val_sample).kept_share == reason.kept_share


def test_failure_at_loss_near_limit_does_not_recommend_skipping():
    rows = make_rows(u=0.5, large_correct=1, answer="other")
    rows = [row | {"small_correct": int(index % 49 != 1)} for index, row in enumerate(rows)]
    reasons = get_failure_reasons(rows)
    assert SampleInconclusive in reasons
    assert SkipSmallTier not in reasons


def test_recommendations_do_not_ask_for_cal_rows_that_do_not_exist():
    analysis = build_analysis(list(map(remove_labels, make_rows(120))), max_loss=0.1)
    assert list(map(type, list_recommendations(analysis))) == [DatasetTooSmall]


def test_failure_without_val_labels_reports_certifiable_limit():
    rows = remove_val_labels(make_rows(600))
    assert get_failure_reasons(rows, max_loss=0.01)[CertifiableLimit].limit > 0.01


def test_failure_without_val_labels_mentions_val_labels():
    with pytest.raises(TargetUnreachable, match="val labels"):
        fit_rows(remove_val_labels(make_rows(600)), max_loss=0.01)


def test_failure_with_49_cal_labels_asks_for_one_more():
    rows = make_rows()
    unlabelled_ids = [row["id"] for row in rows if row["split"] == "cal"][49:]
    rows = [remove_labels(row) if row["id"] in unlabelled_ids else row for row in rows]
    assert get_failure_reasons(rows)[LabelMoreCalRows].missing_count == 1


def test_failure_with_four_rows_reports_split_sizes():
    reason = get_failure_reasons(make_rows(4), max_loss=0.02)[DatasetTooSmall]
    assert (reason.prompt_count, reason.cal_count, reason.val_count) == (4, 1, 2)


def test_failure_with_budget_above_c_large_recommends_large_model():
    assert get_failure_reasons(make_rows(), budget=15).keys() == {BudgetCoversLargeModel}
