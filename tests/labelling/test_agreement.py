import random
from typing import NamedTuple

import pytest
from helpers.files import read_rows
from helpers.labelling import label_prompt, label_queue, make_sum_rows, open_bench
from sklearn.metrics import cohen_kappa_score

from cascade.fitting.certification import MIN_CAL_LABELS
from cascade.workbench.labelling import Bench, measure_agreement

LABELLED_COUNT = 40


class Reviewers(NamedTuple):
    first: Bench
    second: Bench
    disputed_indices: list[int]

    def settle_disputes(self):
        for prompt_index in self.disputed_indices:
            label_prompt(self.first, prompt_index, action="settle")

    def measure_agreement(self):
        return measure_agreement(self.first.pairs, self.first.labels_path)


@pytest.fixture
def reviewers(tmp_path):
    """Two reviewers who labelled the same prompts, and disagree on about a fifth of them."""
    rows, generator = make_sum_rows(200, free_form=True), random.Random(1)
    first, second = (open_bench(rows, tmp_path, reviewer) for reviewer in ("a", "b"))
    disputed_indices = []
    for prompt_index in label_queue(first, LABELLED_COUNT):
        truthful = generator.random() < 0.8
        label_prompt(second, prompt_index, truthful=truthful)
        if not truthful:
            disputed_indices.append(prompt_index)
    return Reviewers(first, second, disputed_indices)


def test_kappa_matches_scikit_learn(reviewers):
    labels_by_reviewer = {"a": [], "b": []}
    for row in read_rows(reviewers.first.labels_path):
        labels_by_reviewer[row["reviewer"]] += [row["small_correct"], row["large_correct"]]
    (agreement,) = reviewers.measure_agreement().pairwise_agreements
    assert agreement.kappa == pytest.approx(cohen_kappa_score(*labels_by_reviewer.values()))


def test_kappa_is_unchanged_by_settling(reviewers):
    expected = reviewers.measure_agreement().pairwise_agreements
    reviewers.settle_disputes()
    assert reviewers.measure_agreement().pairwise_agreements == expected


def test_measure_agreement_lists_disputed_answers(reviewers):
    disputed_answers = reviewers.measure_agreement().disputed_answers
    assert len(disputed_answers) == 2 * len(reviewers.disputed_indices) > 0
    assert all(answer.votes["a"] != answer.votes["b"] for answer in disputed_answers)


def test_disputed_prompts_count_as_unlabelled(reviewers):
    bench, _, disputed_indices = reviewers
    assert bench.list_queue(99, "disputes") == disputed_indices
    expected_count = MIN_CAL_LABELS - LABELLED_COUNT + len(disputed_indices)
    assert bench.analysis.missing_cal_label_count == expected_count


def test_settle_resolves_dispute_for_all_reviewers(reviewers):
    reviewers.settle_disputes()
    assert not reviewers.second.list_queue(99, "disputes")
    assert reviewers.second.analysis.missing_cal_label_count == MIN_CAL_LABELS - LABELLED_COUNT


def test_undo_of_settle_restores_dispute(reviewers):
    reviewers.settle_disputes()
    reviewers.first.undo_event()
    assert reviewers.second.list_queue(99, "disputes") == reviewers.disputed_indices[-1:]
