from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from helpers.extension_simulation import POPULATIONS, simulate_extensions
from helpers.synthetic_data import (
    COSTS,
    JOINT_OPTIONS,
    make_rows,
    make_three_tier_pairs,
    make_topical_rows,
)

from cascade.config.fit import FitOptions
from cascade.data.pair_table import PairTable
from cascade.data.splits import CAL, VAL
from cascade.fitting.candidates import build_candidates
from cascade.fitting.certification import CertificationAnalysis
from cascade.fitting.dataset import UNKNOWN
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.label_budget import apply_looks, extend_looks, plan_looks, suggest_label_budget
from cascade.fitting.recommendations.next_steps import ExtendValSample, list_recommendations
from cascade.stats.looks import Look, create_first_look

OPTIONS = FitOptions(stage="local_fast", max_loss=0.02, label_budget=100, **COSTS)


@cache
def build_labelled_dataset(seed=0):
    """Return 3,000 val prompts, of which about half need a label."""
    dataset = build_dataset(PairTable.from_rows(make_rows(6000)), OPTIONS)
    return POPULATIONS["no gains"].draw_prompts(dataset, np.random.default_rng(seed), True)


def analyze_looks(dataset, looks):
    dataset = apply_looks(dataset, looks)
    candidates = build_candidates(dataset, OPTIONS)
    sweep = candidates.build_sweep(dataset, OPTIONS)
    return CertificationAnalysis(dataset, sweep, OPTIONS, candidates.scores)


def label_queue(labelled, looks, label_count):
    """Return the analysis after the first `label_count` prompts of the queue are labelled."""
    correct = np.where(labelled.split == CAL, labelled.correct, np.int8(UNKNOWN))
    analysis = analyze_looks(labelled.replace_labels(correct), looks)
    queue = analysis.val_indices[analysis.pending_reviews.val_positions]
    prompts = list(dict.fromkeys(queue.tolist()))[:label_count]
    correct = correct.copy()
    correct[:, prompts] = labelled.correct[:, prompts]
    return analysis.replace_dataset(analysis.dataset.replace_labels(correct))


def test_plan_looks_certifies_more_than_all_rows():
    dataset = build_labelled_dataset()
    planned = label_queue(dataset, plan_looks(dataset, OPTIONS), 100).certified
    assert planned.kept_share > 1.5 * label_queue(dataset, (), 100).certified.kept_share


def test_plan_looks_size_grows_with_budget():
    dataset = build_labelled_dataset()
    small, large, unlimited = (
        plan_looks(dataset, replace(OPTIONS, label_budget=budget))[0] for budget in (50, 200, 3000)
    )
    assert small.size < large.size
    assert (small.alpha, unlimited) == (0.04, Look(None, 0.05, 3000))


@pytest.mark.parametrize("signal", ["u", "learned"])
def test_plan_looks_ignores_val_and_test_rows(signal):
    options = replace(OPTIONS, signal=signal, label_budget=30, max_loss=0.05)
    rows = make_topical_rows(1600)
    for row in rows[::3] + rows[1::3]:
        row["answer"] += ", reworded"
    changes = {"small_correct": 0, "answer": "other", "u": 0.5}
    changed_rows = [row if row["split"] == "cal" else row | changes for row in rows]
    first, second = (
        build_dataset(PairTable.from_rows(pairs), options) for pairs in (rows, changed_rows)
    )
    first_candidates, second_candidates = (
        build_candidates(dataset, options) for dataset in (first, second)
    )
    looks = plan_looks(first, options, (), first_candidates)
    assert looks[0].size is not None
    assert looks == plan_looks(second, options, (), second_candidates)
    assert suggest_label_budget(first, options, first_candidates) == suggest_label_budget(
        second, options, second_candidates
    )


def test_plan_looks_ignores_applied_sample():
    dataset = build_labelled_dataset()
    sampled = apply_looks(dataset, [create_first_look(200)])
    assert plan_looks(sampled, OPTIONS) == plan_looks(dataset, OPTIONS)


@pytest.mark.parametrize(
    "changes",
    [
        {"label_budget": None},
        {"val_sample": 300},
        {"method": "ucci"},
        {"max_loss": None, "budget": 5},
    ],
)
def test_plan_looks_without_applicable_budget(changes):
    assert plan_looks(build_labelled_dataset(), replace(OPTIONS, **changes)) == ()


@pytest.mark.parametrize("label_budget", [None, 0, 20, 100, 110])
def test_plan_looks_never_resizes_recorded_look(label_budget):
    recorded = (create_first_look(700, 100),)
    options = replace(OPTIONS, label_budget=label_budget)
    assert plan_looks(build_labelled_dataset(), options, recorded) == recorded


def test_plan_looks_pays_for_raised_budget():
    recorded = (create_first_look(700, 100),)
    looks = plan_looks(build_labelled_dataset(), replace(OPTIONS, label_budget=2000), recorded)
    assert looks == (*recorded, Look(None, 0.01, 2000))


def test_plan_looks_after_look_at_all_rows():
    recorded = (create_first_look(None),)
    assert plan_looks(build_labelled_dataset(), OPTIONS, recorded) == recorded


def test_plan_looks_uses_all_rows_with_reference_labels():
    options = replace(OPTIONS, accept_labels="reference")
    assert plan_looks(build_labelled_dataset(), options)[0].size is None


def test_plan_looks_budget_too_small_for_any_size():
    options = replace(OPTIONS, max_loss=None, tau=0.9, label_budget=5)
    assert plan_looks(build_labelled_dataset(), options)[0].size < 500


def test_suggest_label_budget_forecast_matches_labelling():
    dataset = build_labelled_dataset()
    forecast = suggest_label_budget(dataset, OPTIONS)
    looks = plan_looks(dataset, replace(OPTIONS, label_budget=forecast.label_budget))
    assert looks[0].size == forecast.val_size
    certified = label_queue(dataset, looks, forecast.label_budget).certified
    assert forecast.kept_share == pytest.approx(certified.kept_share, abs=0.1)


def test_suggest_label_budget_three_tiers():
    options = FitOptions(**JOINT_OPTIONS)
    dataset = build_dataset(make_three_tier_pairs(1200, 0), options)
    candidates = build_candidates(dataset, options)
    sweep = candidates.build_sweep(dataset, options)
    certified = CertificationAnalysis(dataset, sweep, options, candidates.scores).certified
    forecast = suggest_label_budget(dataset, options, candidates)
    assert forecast.saving == pytest.approx(certified.saving, abs=0.1)


def test_apply_looks_samples_are_nested():
    first = apply_looks(build_labelled_dataset(), [create_first_look(300)])
    second = apply_looks(first, [*first.looks, extend_looks(first)])
    assert len(second.get_split_indices(VAL)) == 900
    assert (second.get_split_indices(VAL)[:300] == first.get_split_indices(VAL)).all()


def test_certification_keeps_first_look_after_extension():
    first = label_queue(build_labelled_dataset(), [create_first_look(700)], 700)
    extended = analyze_looks(first.dataset, [*first.dataset.looks, extend_looks(first.dataset)])
    assert extended.certified.step == first.certified.step > 0
    assert extended.certified.step <= extended.forecast.low.step <= extended.best_case.step


def test_certification_tests_look_at_its_level():
    steps = [
        analyze_looks(build_labelled_dataset(), [Look(None, alpha)]).certified.step
        for alpha in (0.001, 0.05)
    ]
    assert steps[0] < steps[1]


def test_recommendations_offer_extension_of_exhausted_sample():
    analysis = analyze_looks(build_labelled_dataset(), [create_first_look(200)])
    assert list_recommendations(analysis)[-1] == ExtendValSample(200, 600)


def test_extension_misses_at_most_alpha():
    outcomes = simulate_extensions(
        POPULATIONS["no gains"], label_budget=50, prompt_count=8000, fit_count=600, seed=0
    )
    look_count, miss_rate, control_rate = np.mean(outcomes, axis=0)
    assert look_count >= 3
    assert miss_rate <= 0.05 < control_rate
