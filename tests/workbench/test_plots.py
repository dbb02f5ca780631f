import pytest
from helpers.synthetic_data import COSTS, fit_rows, make_rows
from matplotlib.figure import Figure

from cascade.workbench.plots import plot_frontier


def plot_frontier_lines(result):
    ax = plot_frontier(result, ax=Figure().subplots())
    return {line.get_label(): line for line in ax.lines}


def test_plot_frontier_draws_max_loss_below_large_model_accuracy():
    result = fit_rows(make_rows(), max_loss=0.05)

    minimum = plot_frontier_lines(result)["Guaranteed minimum"].get_ydata()[0]

    assert minimum == pytest.approx(result.test.large_accuracy.value - 0.05)


def test_plot_frontier_draws_tau():
    lines = plot_frontier_lines(fit_rows(make_rows(), tau=0.85))

    assert lines["Guaranteed minimum"].get_ydata()[0] == 0.85


def test_plot_frontier_draws_budget_as_relative_cost():
    lines = plot_frontier_lines(fit_rows(make_rows(), budget=5))

    assert lines["Budget"].get_xdata()[0] == pytest.approx(5 / COSTS["c_large"])
    assert "Guaranteed minimum" not in lines
