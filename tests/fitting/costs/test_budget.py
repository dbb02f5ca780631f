import numpy as np
import pytest
from helpers.synthetic_data import PRICED, add_token_counts, build_analysis, fit_rows, make_rows
from scipy.stats import binom

from cascade.errors import TargetUnreachable
from cascade.fitting.costs.diagnostics import BudgetWithoutCounts

DRAW_COUNT = 20


def make_skewed_rows(count, seed):
    """Return rows whose input length is log-normal with mean 1,000 * exp(0.5) * (0.5 + u)."""
    lengths = np.random.default_rng([seed, 1]).lognormal(np.log(1000), 1, count)
    return [
        add_token_counts(row, round(length * (0.5 + row["u"])), 0)
        for row, length in zip(make_rows(count, seed), lengths, strict=True)
    ]


@pytest.mark.parametrize(
    ("options", "large_cost"), [(PRICED, 2e-3 * np.exp(0.5)), ({"c_large": 20}, 20)]
)
def test_budget_on_varying_costs_is_exceeded_at_most_at_alpha(options, large_cost):
    costs = []
    for seed in range(DRAW_COUNT):
        analysis = build_analysis(make_skewed_rows(2000, seed), budget=0.5 * large_cost, **options)
        threshold = analysis.sweep.thresholds[analysis.certified.step, 0]
        costs.append(0.05 + 1 - (threshold + threshold**2) / 2)
    assert np.sum(np.array(costs) > 0.5) <= binom.ppf(0.99, DRAW_COUNT, 0.05)
    assert np.mean(costs) > 0.35  # the test is not vacuous


def test_budget_without_costs_per_call_is_in_dollars():
    result = fit_rows(make_skewed_rows(2000, 0), budget=0.002, **PRICED)
    assert "a mean cost of at most $0.002" in result.headline()
    assert 0.0015 < result.validation.cost < 0.002


def test_budget_keeps_unit_of_costs_per_call_although_prices_are_known():
    result = fit_rows(make_skewed_rows(2000, 0), budget=5, prices=PRICED["prices"])
    assert 4 < result.validation.cost < 5


def test_budget_counts_recurring_prompt_as_often_as_it_is_billed():
    rows = make_rows()
    uncertain_row = min(rows, key=lambda row: abs(row["u"] - 0.9))
    rows += [uncertain_row | {"id": str(index)} for index in range(600)]
    assert 10 * (1 - fit_rows(rows, budget=5).by_request.saving) <= 5


def test_unreachable_budget_names_one_that_is_certified():
    rows = make_skewed_rows(2000, 0)
    with pytest.raises(TargetUnreachable, match="can be certified now") as error:
        fit_rows(rows, budget=0.0001, **PRICED)
    budget = float(str(error.value).split("now: a mean cost of at most $")[1].split()[0][:-1])
    assert fit_rows(rows, budget=budget, **PRICED).validation.cost < budget


@pytest.mark.parametrize("has_counts", [False, True])
def test_budget_states_assumption_without_token_counts(has_counts):
    rows = make_skewed_rows(2000, 0) if has_counts else make_rows()
    diagnostics = fit_rows(rows, budget=10, c_large=20).diagnostics
    assert (BudgetWithoutCounts() in diagnostics) is not has_counts
