import contextlib

import numpy as np
import pytest
from helpers.synthetic_data import COSTS, LARGE_ACCURACY, compute_true_loss, fit_rows, make_rows
from scipy.stats import binom

from cascade import TargetUnreachable
from cascade.fitting.fixed_sequence_test import NO_STEP, find_last_passed_step
from cascade.schemas.pair import Pair
from cascade.workbench import PairTable, fit

DRAW_COUNT = 200
MAX_VIOLATION_COUNT = binom.ppf(0.999, DRAW_COUNT, 0.05)


@pytest.fixture(scope="module")
def pair_tables():
    """Independent validation sets, each with the same calibration set.

    That set is large, because the plateaus of a coarse calibration curve make UCCI conservative.
    """
    cal_pairs = [Pair(**row) for row in make_rows(3000, DRAW_COUNT, split="cal")]
    return [
        PairTable.from_pairs(
            cal_pairs + [Pair(**row) for row in make_rows(200, seed, split="val")], "draw"
        )
        for seed in range(DRAW_COUNT)
    ]


def fit_threshold(pairs, **options):
    """Return the highest u that the fitted router keeps, or 0 if there is no router."""
    with contextlib.suppress(TargetUnreachable):
        (rule,) = fit(pairs, stage="local_fast", **COSTS, **options).decision_rules
        grid = np.linspace(0, 1, 20_001)
        return grid[rule.get_keep_mask(grid)].max(initial=0)
    return 0


@pytest.mark.parametrize(
    ("target", "is_violated"),
    [
        ({"max_loss": 0.05}, lambda threshold: compute_true_loss(threshold) > 0.05),
        ({"tau": 0.85}, lambda threshold: LARGE_ACCURACY - compute_true_loss(threshold) < 0.85),
        ({"budget": 5}, lambda threshold: 1 + 10 * (1 - threshold) > 5),
    ],
    ids=["max_loss", "tau", "budget"],
)
def test_certified_method_violates_target_at_most_at_alpha(pair_tables, target, is_violated):
    violation_count = sum(is_violated(fit_threshold(pairs, **target)) for pairs in pair_tables)
    assert 0 < violation_count <= MAX_VIOLATION_COUNT


def test_ucci_method_violates_target_in_about_half_of_draws(pair_tables):
    violation_count = sum(
        compute_true_loss(fit_threshold(pairs, max_loss=0.05, method="ucci")) > 0.05
        for pairs in pair_tables
    )
    assert 0.35 * DRAW_COUNT < violation_count < 0.65 * DRAW_COUNT


def test_find_certified_step_stops_at_frequently_repeated_loss():
    rows = make_rows()
    losing_row = rows[1] | {
        "prompt": "popular",
        "u": 0.2,
        "answer": "wrong",
        "large_answer": "right",
        "small_correct": 0,
        "large_correct": 1,
    }
    repeats = [losing_row | {"id": f"p{index}"} for index in range(100)]
    assert fit_rows(rows + repeats[:1]).decision_rules[0].score_threshold > 0.3
    assert fit_rows(rows + repeats).decision_rules[0].score_threshold < 0.2


@pytest.mark.parametrize(
    ("is_passed", "expected_step"),
    [([], NO_STEP), ([False, True], NO_STEP), ([True, False, True], 0), ([True, True], 1)],
)
def test_find_last_passed_step_ignores_steps_after_failure(is_passed, expected_step):
    assert find_last_passed_step(np.array(is_passed, dtype=bool)) == expected_step
