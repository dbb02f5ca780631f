import numpy as np
import pytest
from scipy.stats import binomtest

from cascade.stats.confidence_intervals import (
    compute_ratio_interval,
    compute_tango_interval,
    compute_wilson_interval,
)


@pytest.mark.parametrize(("success_count", "row_count"), [(4, 4), (0, 30), (41, 300)])
def test_wilson_interval_matches_scipy(success_count, row_count):
    estimate = compute_wilson_interval(np.arange(row_count) < success_count)
    expected = binomtest(success_count, row_count).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == pytest.approx(expected, abs=1e-6)


def test_tango_interval_coverage():
    samples = np.random.default_rng(0).choice([1, 0, -1], (1000, 300), p=[0.03, 0.96, 0.01])
    estimates = map(compute_tango_interval, samples)
    coverage = np.mean([estimate.low <= 0.02 <= estimate.high for estimate in estimates])
    assert 0.935 <= coverage <= 0.985


def test_ratio_interval_covers_ratio_of_skewed_costs():
    random = np.random.default_rng(0)
    weights = random.lognormal(0, 1, (1000, 400))
    values = weights * (random.random(weights.shape) < 0.3)
    intervals = [
        compute_ratio_interval(*draw, (0, 1)) for draw in zip(values, weights, strict=True)
    ]
    assert 0.93 <= np.mean([interval.low <= 0.3 <= interval.high for interval in intervals]) < 0.99
