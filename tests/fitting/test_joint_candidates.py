import numpy as np
import pytest
from helpers.files import write_rows
from helpers.synthetic_data import (
    JOINT_OPTIONS,
    make_observation,
    make_three_tier_pairs,
    sample_three_tiers,
)
from scipy.stats import binom

from cascade import Router
from cascade.workbench import PairTable, fit, load_result, monitor, pair, read_pairs, write_report


def test_joint_fit_violates_target_at_most_at_alpha():
    violation_count = 0
    for seed in range(100):
        fast_rule, strong_rule = fit(
            make_three_tier_pairs(1200, seed), **JOINT_OPTIONS
        ).decision_rules
        fast, strong = max(fast_rule.score_threshold, 0), max(strong_rule.score_threshold, 0)
        true_loss = fast**4 / 4 + (1 - fast) * strong**4 / 8
        violation_count += true_loss > 0.05
    assert violation_count <= binom.ppf(0.999, 100, 0.05)


@pytest.fixture(scope="module")
def pairs():
    return make_three_tier_pairs(4000, 0)


@pytest.mark.parametrize("expensive_option", ["c_small", "c_middle"])
def test_joint_fit_saves_more_than_two_tiers(pairs, expensive_option):
    result = fit(pairs, **JOINT_OPTIONS)
    assert not any(rule.is_dropped for rule in result.decision_rules)
    assert result.saving > fit(pairs, **JOINT_OPTIONS | {expensive_option: 39}).saving


@pytest.mark.parametrize(
    ("expensive_option", "tier", "name"), [("c_small", 0, "Fast"), ("c_middle", 1, "Strong")]
)
def test_joint_fit_drops_expensive_tier(pairs, expensive_option, tier, name):
    result = fit(pairs, **JOINT_OPTIONS | {expensive_option: 39})
    assert f"{name} is dropped" in str(result)
    assert result.routers[tier].metadata.dropped
    assert result.routers[tier].escalates(0.0)


@pytest.fixture(scope="module", params=["u", "learned"])
def joint_export(request, tmp_path_factory):
    """The result and the router files of a fit on the pairs of a three-tier log."""
    directory = tmp_path_factory.mktemp("joint")
    u, _, answers = sample_three_tiers(1500, 0)
    u.append(u[0])
    observations = [
        make_observation(str(index), stage, answers[tier][index], u[tier][index], reference="right")
        for index in range(1500)
        for tier, stage in enumerate(("local_fast", "local_strong", "cloud_api"))
    ]
    pairs_path = directory / "pairs.jsonl"
    pair(write_rows(directory / "log.jsonl", observations), stage="both", out=pairs_path)
    result = fit(
        read_pairs(pairs_path), accept_labels="reference", signal=request.param, **JOINT_OPTIONS
    )
    return result, result.export(directory / "router.json")


def test_joint_export_writes_one_router_per_tier(joint_export):
    _, paths = joint_export
    assert [path.name for path in paths] == ["router-fast.json", "router-strong.json"]
    models = Router.load(paths[1]).metadata.models
    assert (models.small, models.large) == ("large", "top")


@pytest.mark.parametrize("name", ["router.json", "router-fast.json", "router-strong.json"])
def test_joint_export_loads_from_any_of_its_paths(joint_export, name):
    result, paths = joint_export
    assert load_result(paths[0].with_name(name)).test == result.test


def test_joint_export_has_report(joint_export, tmp_path):
    _, paths = joint_export
    report_path = write_report(load_result(paths[0]), tmp_path / "report.html")
    assert "two smaller models keep" in report_path.read_text()


@pytest.mark.parametrize(
    ("expensive_option", "stage", "cost"),
    [("c_middle", "local_fast", 1), ("c_small", "local_strong", 8)],
)
def test_monitor_skips_dropped_tier(tmp_path, expensive_option, stage, cost):
    router_path = tmp_path / "router.json"
    options = JOINT_OPTIONS | {expensive_option: 39}
    fit(make_three_tier_pairs(2000, 0), **options).export(router_path)
    observations = [
        make_observation(f"live-{index}", row_stage, sampled=True, escalated=escalated)
        for index in range(300)
        for row_stage, escalated in ((stage, False), ("cloud_api", None))
    ]
    result = monitor(write_rows(tmp_path / "log.jsonl", observations), router_path)
    assert result.status == "holds"
    assert result.bill.serving_saving == pytest.approx(1 - cost / 40)


def make_noisy_top_pairs(count, seed):
    """Return pairs whose top tier is often wrong, so that most differing answers are no loss."""
    random = np.random.default_rng(seed)
    difficulty = random.random(count)
    u = (difficulty + random.normal(0, 0.15, (2, count))).clip(0, 1)
    correct = difficulty + random.normal(0, 0.04, (3, count)) < [[0.6], [0.75], [0.75]]
    answers = np.where(correct, "right", [["bad"], ["poor"], ["worse"]]).tolist()
    return PairTable.from_rows(
        {
            "id": f"{index}-{stage}",
            "request_id": str(index),
            "stage": stage,
            "prompt": f"q{index}",
            "u": float(u[tier, index]),
            "answer": answers[tier][index],
            "large_answer": answers[tier + 1][index],
            "small_correct": int(correct[tier, index]),
            "large_correct": int(correct[tier + 1, index]),
            "label_source": "human",
        }
        for tier, stage in enumerate(("local_fast", "local_strong"))
        for index in range(count)
    )


@pytest.mark.parametrize("seed", range(3))
def test_joint_fit_keeps_strong_tier_whose_differing_answers_are_no_loss(seed):
    pairs = make_noisy_top_pairs(2400, seed)
    result = fit(pairs, stage="both", max_loss=0.02, c_small=1, c_middle=4, c_large=20)
    strong_alone = fit(pairs, stage="local_strong", max_loss=0.02, c_small=4, c_large=20)
    assert result.saving >= strong_alone.saving - 0.03
    comparison = result.recommendations[0]
    assert comparison.strong_saving > comparison.fast_saving
