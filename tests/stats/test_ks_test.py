import numpy as np
import pytest
from scipy.stats import ks_2samp

from cascade.stats.ks_test import compute_ks_p_value, compute_quantile_ks_p_value


def test_ks_p_value_matches_scipy():
    first, second = np.random.default_rng(0).random((2, 2000))
    expected = ks_2samp(first, second**1.2).pvalue
    assert compute_ks_p_value(first, second**1.2) == pytest.approx(expected, rel=0.1)


def test_ks_p_value_empty_sample():
    assert compute_ks_p_value(np.array([]), np.array([0.5])) == 1


@pytest.mark.parametrize("decimals", [1, 10], ids=["ties", "no ties"])
@pytest.mark.parametrize("exponent", [0.8, 1, 1.2])
def test_quantile_ks_p_value_is_close_upper_bound(decimals, exponent):
    first, second = (np.random.default_rng(0).random((2, 1000)) ** [[1], [exponent]]).round(
        decimals
    )
    quantiles = np.quantile(first, np.linspace(0, 1, 201), method="inverted_cdf")
    p_value = compute_quantile_ks_p_value(quantiles, len(first), second)
    assert 1 - 1e-9 <= p_value / compute_ks_p_value(first, second) < 3
