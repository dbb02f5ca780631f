import numpy as np
from scipy.stats import binom

from cascade.stats.sequential_test import is_mean_above_limit, is_mean_below_limit

LIMIT = 0.02


def sample_losses(rng, count, mean):
    return rng.choice([1, 0, -1], count, p=[mean + 0.02, 0.96 - mean, 0.02])


def test_sequential_tests_keep_error_rate_under_repeated_checks():
    rng = np.random.default_rng(0)
    trial_count = 200
    false_below_count = false_above_count = 0
    for _ in range(trial_count):
        losses = sample_losses(rng, 2000, mean=LIMIT)
        false_below_count += any(
            is_mean_below_limit(losses[:end], LIMIT) for end in range(50, 2001, 50)
        )
        false_above_count += is_mean_above_limit(losses, LIMIT)
    assert max(false_below_count, false_above_count) <= binom.ppf(0.999, trial_count, 0.05)


def test_sequential_tests_confirm_low_mean():
    losses = sample_losses(np.random.default_rng(0), 20_000, mean=0.005)
    assert is_mean_below_limit(losses, LIMIT)
    assert not is_mean_above_limit(losses, LIMIT)


def test_is_mean_above_limit_detects_change_after_long_low_period():
    rng = np.random.default_rng(0)
    low_losses = sample_losses(rng, 20_000, mean=0.005)
    assert is_mean_above_limit(np.append(low_losses, sample_losses(rng, 500, mean=0.15)), LIMIT)


def test_is_mean_above_limit_needs_more_evidence_at_smaller_alpha():
    losses = np.ones(20)
    assert is_mean_above_limit(losses, 0.1)
    assert not is_mean_above_limit(losses, 0.1, alpha=1e-6)
