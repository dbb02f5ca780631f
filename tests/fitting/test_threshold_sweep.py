import numpy as np
import pytest

from cascade.fitting.cost_model import CostModel
from cascade.fitting.threshold_sweep import DROPPED, ThresholdSweep

PROMPT_COUNT = 200
CALL_COSTS = np.random.default_rng(2).exponential([[1], [3], [9]], (3, PROMPT_COUNT))


@pytest.fixture
def sweep_and_tiers():
    """A random sweep, and the serving tier by step and prompt, computed directly."""
    random = np.random.default_rng(0)
    scores = random.random((2, PROMPT_COUNT)).round(1)
    scores[random.random((2, PROMPT_COUNT)) < 0.1] = np.nan
    thresholds = random.choice([DROPPED, 0.1, 0.3, 0.7, 1.0], (30, 2))
    serving_tiers = [
        np.argmax([*(scores <= step_thresholds[:, None]), np.ones(PROMPT_COUNT)], axis=0)
        for step_thresholds in thresholds
    ]
    return ThresholdSweep(thresholds, scores, CostModel(CALL_COSTS)), np.array(serving_tiers)


def test_sum_by_step_matches_direct_computation(sweep_and_tiers):
    sweep, serving_tiers = sweep_and_tiers
    values = np.random.default_rng(1).integers(-1, 2, (3, PROMPT_COUNT))
    expected = values[serving_tiers, np.arange(PROMPT_COUNT)].sum(axis=1)
    assert sweep.sum_by_step(values).tolist() == expected.tolist()


def test_cost_matches_direct_computation(sweep_and_tiers):
    sweep, serving_tiers = sweep_and_tiers
    expected = [
        np.cumsum(CALL_COSTS.T * np.append(step_thresholds >= 0, 1), axis=1)[
            range(PROMPT_COUNT), tiers
        ].mean()
        for step_thresholds, tiers in zip(sweep.thresholds, serving_tiers, strict=True)
    ]
    assert sweep.cost == pytest.approx(expected)


@pytest.mark.parametrize("tier", [0, 1])
def test_first_serving_steps_match_direct_computation(sweep_and_tiers, tier):
    sweep, serving_tiers = sweep_and_tiers
    expected = np.vstack([serving_tiers == tier, np.ones(PROMPT_COUNT)]).argmax(axis=0)
    assert sweep.first_serving_steps[tier].tolist() == expected.tolist()
