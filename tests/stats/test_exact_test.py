import numpy as np
import pytest
from scipy.stats import binom

from cascade.stats.exact_test import compute_max_error_count, compute_max_loss_counts

ROW_COUNTS_AND_LIMITS = [
    (1, 0.5),
    (4, 0.02),
    (30, 0.1),
    (150, 0.02),
    (333, 0.3),
    (500, 0.02),
    (700, 0.005),
    (1500, 0.02),
    (40, 0.99),
]


def compute_type_i_error(row_count, limit, alpha=0.05):
    """Maximize the rejection probability over the null hypothesis, independently with scipy."""
    boundary = compute_max_loss_counts(row_count, limit, alpha)
    gain_counts = np.arange(row_count + 1)
    gain_probabilities = np.sin(np.linspace(0, np.pi / 2, 401))[:, None] ** 2 * (1 - limit) / 2
    loss_rates = ((gain_probabilities + limit) / (1 - gain_probabilities)).clip(max=1)
    gain_pmf = binom.pmf(gain_counts, row_count, gain_probabilities)
    return (gain_pmf * binom.cdf(boundary, row_count - gain_counts, loss_rates)).sum(axis=1).max()


@pytest.mark.parametrize(("row_count", "limit"), ROW_COUNTS_AND_LIMITS)
def test_max_loss_counts_non_decreasing(row_count, limit):
    assert (np.diff(compute_max_loss_counts(row_count, limit)) >= 0).all()


@pytest.mark.parametrize(("row_count", "limit"), ROW_COUNTS_AND_LIMITS)
def test_max_loss_counts_type_i_error_just_below_alpha(row_count, limit):
    type_i_error = compute_type_i_error(row_count, limit)
    assert type_i_error <= 0.05
    assert row_count < 100 or type_i_error > 0.04


@pytest.mark.parametrize("alpha", [0.04, 0.005, 0.0003])
@pytest.mark.parametrize(("row_count", "limit"), [(333, 0.3), (1500, 0.02)])
def test_max_loss_counts_type_i_error_at_level_of_look(row_count, limit, alpha):
    assert 0.7 * alpha < compute_type_i_error(row_count, limit, alpha) <= alpha


def test_max_error_count_at_level_of_look():
    error_count = compute_max_error_count(1000, 0.1, 0.005)
    assert binom.cdf(error_count, 1000, 0.1) <= 0.005 < binom.cdf(error_count + 1, 1000, 0.1)


def test_max_loss_counts_without_gains_equals_binomial_test():
    assert compute_max_loss_counts(2500, 0.02)[0] == compute_max_error_count(2500, 0.02) == 38


def test_max_loss_counts_too_few_rows():
    assert compute_max_loss_counts(148, 0.02)[0] == -1


@pytest.mark.parametrize(
    ("row_count", "limit"), [(4, 0.01), (59, 0.05), (1000, 0.1), (50_000, 0.4), (10**6, 0.02)]
)
def test_max_error_count_matches_scipy(row_count, limit):
    error_count = compute_max_error_count(row_count, limit)
    assert binom.cdf(error_count, row_count, limit) <= 0.05
    assert binom.cdf(error_count + 1, row_count, limit) > 0.05


@pytest.mark.parametrize(
    ("row_count", "limit", "expected"), [(0, 0.5, -1), (10, 0.0, -1), (10, 1.0, 10)]
)
def test_max_error_count_degenerate_arguments(row_count, limit, expected):
    assert compute_max_error_count(row_count, limit) == expected
