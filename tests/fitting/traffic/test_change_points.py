import numpy as np
import pytest
from scipy.stats import hypergeom

from cascade.fitting.traffic.change_points import (
    BinarySeries,
    compute_fisher_p_value,
    find_change_point,
)


def find_change(rates, seed, alpha):
    values = np.random.default_rng(seed).random(len(rates)) < rates
    series = BinarySeries(description="", positions=np.arange(len(rates)), values=values)
    return find_change_point(series, np.arange(1, len(rates)), alpha)


@pytest.mark.parametrize(("successes", "size"), [(30, 100), (0, 100), (3, 3), (140, 1000)])
def test_fisher_p_value_matches_scipy(successes, size):
    distribution = hypergeom(3000, 300, size)
    expected = 2 * min(distribution.cdf(successes), distribution.sf(successes - 1))
    assert compute_fisher_p_value(successes, size, 300, 3000) == pytest.approx(expected)


@pytest.mark.parametrize("rate", [0.01, 0.3])
def test_find_change_point_holds_its_level(rate):
    assert sum(bool(find_change(np.full(500, rate), seed, 0.05)) for seed in range(400)) <= 20


@pytest.mark.parametrize("recent_count", [60, 1000])
def test_find_change_point_locates_change(recent_count):
    change = find_change(np.repeat([0.03, 0.6], [2000, recent_count]), 0, 1e-4)
    assert change.position == pytest.approx(2000, abs=10)


def test_find_change_point_ignores_alternation():
    assert find_change(np.tile(np.repeat([0.1, 0.4], 500), 10), 0, 1e-4) is None
