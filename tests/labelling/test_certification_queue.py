from collections import Counter

import numpy as np
import pytest
from helpers.labelling import (
    THREE_TIER_OPTIONS,
    label_prompt,
    label_queue,
    make_sum_rows,
    open_bench,
)

from cascade.data.splits import CAL, VAL
from cascade.fitting.certification import MIN_CAL_LABELS
from cascade.fitting.dataset import UNKNOWN
from cascade.fitting.recommendations.next_steps import ValLabelsCannotHelp


@pytest.fixture
def bench(tmp_path):
    return open_bench(make_sum_rows(1200), tmp_path)


def test_queue_starts_with_calibration_prompts_in_hash_order(bench):
    expected = bench.dataset.get_split_indices(CAL)[:MIN_CAL_LABELS].tolist()
    assert label_queue(bench, MIN_CAL_LABELS) == expected


def test_queue_continues_with_differing_validation_pairs_most_confident_first(bench):
    prompt_indices = label_queue(bench)[MIN_CAL_LABELS:]
    dataset, analysis = bench.dataset, bench.analysis
    assert (dataset.split[prompt_indices] == VAL).all()
    assert not dataset.answers_equal[0, 1, prompt_indices].any()
    first_steps = analysis.sweep.first_serving_steps[
        0, np.searchsorted(analysis.val_indices, prompt_indices)
    ]
    assert (np.diff(first_steps) >= 0).all()
    assert np.corrcoef(dataset.u[0, prompt_indices], range(len(prompt_indices)))[0, 1] > 0.8


def test_queue_labels_raise_kept_share_up_to_best_case(bench):
    initial, best_case = bench.analysis.certified, bench.analysis.best_case
    label_queue(bench)
    assert initial.kept_share < bench.analysis.certified.kept_share <= best_case.kept_share


def test_queue_ends_when_more_labels_certify_nothing_more(bench):
    labelled_indices = label_queue(bench)
    certified = bench.analysis.certified
    assert ValLabelsCannotHelp().format_message() in bench.list_recommendations()
    remaining_indices = [
        index
        for index in bench.dataset.get_split_indices(VAL).tolist()
        if index not in labelled_indices and not bench.dataset.answers_equal[0, 1, index]
    ]
    assert remaining_indices
    for prompt_index in remaining_indices:
        label_prompt(bench, prompt_index)
    assert bench.analysis.certified == certified


def test_queue_offers_each_answer_once_across_stages(tmp_path):
    rows = make_sum_rows(600, tier_count=3)
    label_counts = Counter()
    for options in ({}, THREE_TIER_OPTIONS):
        bench = open_bench(rows, tmp_path, **options)
        while head := bench.list_queue(1):
            answers = bench.get_task(head[0]).answers
            label_counts.update(answers[index] for index in label_prompt(bench, head[0]))
    assert set(label_counts.values()) == {1}
    assert bench.fit_router().kept_share > 0


def test_queue_omits_pairs_without_u_or_large_answer(tmp_path):
    rows = make_sum_rows(600)
    for row in rows[::3]:
        row["u"] = None
    for row in rows[1::6]:
        row["large_answer"] = None
    bench = open_bench(rows, tmp_path)
    pairs = [bench.dataset.get_pair(0, prompt_index) for prompt_index in label_queue(bench)]
    assert all(pair.u is not None and pair.large_answer for pair in pairs)
    assert bench.analysis.missing_cal_label_count == 0


@pytest.mark.parametrize(
    ("free_form", "target"), [(True, {}), (False, {"max_loss": None, "tau": 0.8})]
)
def test_queue_withholds_validation_prompts_until_budget_is_set(tmp_path, free_form, target):
    bench = open_bench(make_sum_rows(900, free_form=free_form), tmp_path, **target)
    assert len(label_queue(bench)) == MIN_CAL_LABELS
    bench.record_label_budget(100)
    assert bench.list_queue(1)


def test_cost_target_needs_no_label_budget(tmp_path):
    bench = open_bench(make_sum_rows(900, free_form=True), tmp_path, max_loss=None, budget=6.0)
    assert not bench.budget.is_undecided


def test_queue_omits_prompts_that_always_escalate(tmp_path):
    rows = make_sum_rows(600, free_form=True)
    for row in rows[::3]:
        row["finish_reason"] = "length"
    bench = open_bench(rows, tmp_path, val_sample=200, max_loss=0.1)
    pairs = [bench.dataset.get_pair(0, prompt_index) for prompt_index in label_queue(bench)]
    assert len(pairs) > MIN_CAL_LABELS
    assert not any(pair.finish_reason for pair in pairs)


def test_queue_asks_only_about_small_answer_if_large_answer_is_cut(tmp_path):
    rows = make_sum_rows(600, free_form=True)
    for row in rows[::3]:
        row["large_finish_reason"] = "length"
    bench = open_bench(rows, tmp_path, val_sample=200, max_loss=0.1)
    prompt_indices = np.array(label_queue(bench, 300))
    assert len(set(prompt_indices)) == len(prompt_indices) > MIN_CAL_LABELS
    is_cut = bench.dataset.answer_defective[-1, prompt_indices]
    assert is_cut.any()
    assert ((bench.dataset.correct[-1, prompt_indices] == UNKNOWN) == is_cut).all()


def test_queue_offers_frequent_prompt_outside_validation_set(tmp_path):
    rows = make_sum_rows(900)
    frequent_row = rows[0] | {"split": "test", "u": 0.0, "answer": "I do not know"}
    rows[:1] = [frequent_row | {"id": f"r{copy}", "request_id": f"r{copy}"} for copy in range(90)]
    bench = open_bench(rows, tmp_path)
    prompt_index = label_queue(bench, MIN_CAL_LABELS + 1)[-1]
    assert bench.dataset.get_pair(0, prompt_index).prompt == frequent_row["prompt"]
