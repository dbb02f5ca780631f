import numpy as np
import pytest

from cascade.stats.rate_posterior import RatePrior, sample_rates


def sample(event_counts, trial_counts):
    counts = np.array(event_counts), np.array(trial_counts)
    return sample_rates(*counts, RatePrior(-1, 2), draw_count=4000, random=np.random.default_rng(0))


@pytest.mark.parametrize("rates", [[0.01, 0.1, 0.5, 0.9], [0.6, 0.02, 0.6, 0.02], [0, 0, 1, 1]])
def test_sample_rates_follows_large_counts(rates):
    draws = sample(np.multiply(rates, 50_000).astype(int), [50_000] * 4)
    assert draws.mean(axis=0) == pytest.approx(rates, abs=0.002)


def test_sample_rates_matches_numerical_posterior_without_events():
    logits = np.linspace(-20, 10, 5000)
    rates = 1 / (1 + np.exp(-logits))
    # With trials in the middle bin alone, its prior is normal with variance 2 ** 2 + 1.2 ** 2.
    density = np.exp(-((logits + 1) ** 2) / (2 * 5.44)) * (1 - rates) ** 40
    draws = sample([0, 0, 0], [0, 40, 0])
    assert draws[:, 1].mean() == pytest.approx(np.average(rates, weights=density), rel=0.1)
