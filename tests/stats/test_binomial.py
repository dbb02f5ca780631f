import numpy as np
import pytest
from scipy.stats import binom, binomtest

from cascade.stats.binomial import OutcomeCounts, compute_binomial_cdf


@pytest.mark.parametrize("trial_count", [0, 1, 7, 300, 100_000])
@pytest.mark.parametrize("probability", [0.0, 1e-20, 0.02, 0.5, 0.999, 1.0])
def test_binomial_cdf_matches_scipy(trial_count, probability):
    random_counts = np.random.default_rng(0).binomial(trial_count, probability, 20).tolist()
    counts = [-1, 0, trial_count - 1, trial_count, *random_counts]
    actual = [compute_binomial_cdf(count, trial_count, probability) for count in counts]
    assert actual == pytest.approx(binom.cdf(counts, trial_count, probability), abs=1e-8)


@pytest.mark.parametrize("counts", [OutcomeCounts(0, 9), OutcomeCounts(9, 0), OutcomeCounts(41, 7)])
def test_outcome_counts_interval_matches_clopper_pearson(counts):
    expected = binomtest(counts.successes, counts.trial_count).proportion_ci(0.9)
    assert counts.compute_interval() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(("failure_count", "expected"), [(2, False), (3, True)])
def test_outcome_counts_significance_requires_three_failures(failure_count, expected):
    assert OutcomeCounts(0, failure_count).is_significantly_below(0.99) is expected
