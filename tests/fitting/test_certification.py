import numpy as np
import pytest
from helpers.synthetic_data import (
    build_analysis,
    compute_kept_share,
    fit_rows,
    make_rows,
    remove_labels,
    remove_val_labels,
)

from cascade import TargetUnreachable
from cascade.data.splits import VAL


@pytest.mark.parametrize("target", [{"max_loss": 0.05}, {"tau": 0.8}])
def test_certified_share_never_decreases_with_reviews(target):
    random = np.random.default_rng(0)
    for seed in range(3):
        labelled_rows = make_rows(600, seed)
        rows = remove_val_labels(labelled_rows)
        kept_shares = [compute_kept_share(rows, **target)]
        for batch in np.array_split(random.permutation(len(rows)), 12):
            for index in batch:
                rows[index] = labelled_rows[index]
            kept_shares.append(compute_kept_share(rows, **target))
        assert kept_shares == sorted(kept_shares)
        assert kept_shares[0] < kept_shares[-1]


def make_rows_with_unlabelled_val_answers(answer, large_answer):
    answers = {"answer": answer, "large_answer": large_answer}
    return [remove_labels(row) | answers if row["split"] == "val" else row for row in make_rows()]


@pytest.mark.parametrize(
    ("answer", "large_answer", "compare"),
    [
        (" yes\n", "yes", "exact"),
        ("Yes", "yes", "case"),
        ('{"a":1,"b":2}', '{"b": 2, "a": 1}', "json"),
    ],
)
def test_certification_needs_no_label_for_equal_answers(answer, large_answer, compare):
    rows = make_rows_with_unlabelled_val_answers(answer, large_answer)
    assert compute_kept_share(rows, compare=compare) == 1


@pytest.mark.parametrize(
    ("answer", "large_answer", "compare"),
    [
        ("Yes", "yes", "exact"),
        ('{"a":1}', '{"a":true}', "json"),
        ("", "", "exact"),
        (" ", " ", "exact"),
        (None, None, "exact"),
    ],
)
def test_certification_counts_unlabelled_different_or_blank_answers_as_losses(
    answer, large_answer, compare
):
    rows = make_rows_with_unlabelled_val_answers(answer, large_answer)
    assert compute_kept_share(rows, compare=compare) < 0.02


def test_certification_of_free_form_answers_needs_only_val_sample_labels():
    rows = [row | {"answer": f"in other words, {row['answer']}"} for row in make_rows(4000)]
    dataset = fit_rows(rows, max_loss=0.05, val_sample=200).dataset
    sampled_ids = {dataset.get_pair(0, prompt).id for prompt in dataset.get_split_indices(VAL)}
    rows = [
        remove_labels(row) if row["split"] == "val" and row["id"] not in sampled_ids else row
        for row in rows
    ]
    assert len(sampled_ids) == 200
    assert compute_kept_share(rows, max_loss=0.05) < 0.1
    assert compute_kept_share(rows, max_loss=0.05, val_sample=200) > 0.3


def test_find_certifiable_limit_returns_tight_limit():
    rows = remove_val_labels(make_rows(600))
    limit = build_analysis(rows, max_loss=0.01).find_certifiable_limit()
    assert fit_rows(rows, max_loss=limit).saving > 0
    with pytest.raises(TargetUnreachable):
        fit_rows(rows, max_loss=limit - 0.004)
