"""Plots and a table of the costs, success rates and token counts of dollar routing."""

from collections import defaultdict
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from cascade.dollars.history import History, ModelStatistics
from cascade.dollars.selection import COLD_START, MEASURED
from cascade.stats.significance import CONFIDENCE
from cascade.workbench.plots import BLUE, GREY, ORANGE, draw_empty_state, prepare_axes

_SCATTER_STYLE_BY_BASIS: dict[str, dict[str, Any]] = {
    MEASURED: {"color": BLUE, "s": 12, "alpha": 0.5, "linewidths": 0},
    COLD_START: {"color": ORANGE, "marker": "^"},
}


def plot_spend(history: History, *, ax: Axes | None = None) -> Axes:
    """Plot the cumulative cost of the runs, and of the same tokens at the baseline model.

    Parameters
    ----------
    history : History
        The result of `read_history`.
    ax : Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    Axes
    """
    ax = prepare_axes(ax)
    savings = history.savings
    if not savings.totals.run_count:
        return draw_empty_state(ax, "Nothing has been spent yet.")
    timestamps, periods = zip(*sorted(savings.totals_by_period), strict=True)
    # The first timestamp is repeated, so that both lines start at zero.
    times = pd.to_datetime([timestamps[0], *timestamps], unit="s")
    routed_costs = np.cumsum([0, *(totals.cost for totals in periods)])
    baseline_costs = np.cumsum([0, *(totals.baseline_cost for totals in periods)])
    baseline_label = _escape_mathtext(f"Always {savings.baseline}")
    ax.step(times, baseline_costs, where="post", color=GREY, linestyle="--", label=baseline_label)
    ax.step(times, routed_costs, where="post", color=BLUE, label="Routed")
    locator = AutoDateLocator()  # type: ignore[no-untyped-call]
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    ax.set(title=f"Spend on {savings.totals.run_count:,} tasks", xlabel="Time (UTC)")
    ax.set_ylabel("Cumulative cost (USD)")
    ax.set_ylim(bottom=0)
    ax.legend(loc="upper left")
    return ax


def success_table(history: History) -> pd.DataFrame:
    """Tabulate the success rate, its confidence interval and the mean token count.

    Parameters
    ----------
    history : History
        The result of `read_history`.

    Returns
    -------
    DataFrame of str
        One row per model and one column per category.
    """
    columns: dict[str, dict[str, str]] = defaultdict(dict)
    for statistics in history.model_statistics:
        columns[statistics.category][statistics.model] = _format_statistics(statistics)
    return pd.DataFrame(columns).sort_index().fillna("not tried")


def plot_success(history: History, *, ax: Axes | None = None) -> Axes:
    """Plot each model's success rate by category, with its interval and `min_success`.

    Parameters
    ----------
    history : History
        The result of `read_history`.
    ax : Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    Axes
    """
    rows = [row for row in history.model_statistics if row.aggregate.outcomes.trial_count]
    figure_height = 1.5 + 0.3 * len(rows)
    ax = prepare_axes(ax or plt.subplots(figsize=(8, figure_height), layout="constrained")[1])
    if not rows:
        return draw_empty_state(ax, "No outcome is recorded yet.")
    positions = np.arange(len(rows))
    rates = np.array([row.aggregate.outcomes.rate for row in rows])
    lows, highs = np.array([row.aggregate.outcomes.compute_interval() for row in rows]).T
    error_bars = np.clip([rates - lows, highs - rates], 0, None)
    is_dropped = np.array([row.is_dropped for row in rows])
    groups = (("Kept", ~is_dropped, "o", BLUE), ("Dropped", is_dropped, "x", ORANGE))
    for label, mask, marker, color in groups:
        if mask.any():
            xerr = error_bars[:, mask]
            ax.errorbar(
                rates[mask], positions[mask], xerr=xerr, fmt=marker, color=color, label=label
            )
    min_rates = [row.min_success for row in rows]
    ax.vlines(min_rates, positions - 0.5, positions + 0.5, color=GREY, label="min_success")
    tick_labels = [
        _escape_mathtext(f"{row.category}: {row.model} (n={row.aggregate.outcomes.trial_count:,})")
        for row in rows
    ]
    ax.set_yticks(positions, tick_labels)
    ax.set(xlim=(-0.02, 1.02), ylim=(len(rows) - 0.5, -0.5), title="Measured success")
    ax.set_xlabel(f"Success rate (each end of a bar is a one-sided {CONFIDENCE:.0%} bound)")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def plot_tokens(history: History, *, ax: Axes | None = None) -> Axes:
    """Plot the actual against the predicted token count of the last 5,000 runs.

    Parameters
    ----------
    history : History
        The result of `read_history`.
    ax : Axes, optional
        The axes to draw on. By default a new figure is created.

    Returns
    -------
    Axes
    """
    ax = prepare_axes(ax)
    measured_runs = [
        (run, tokens) for run in history.recent_runs if (tokens := run.measured_tokens)
    ]
    if not measured_runs:
        return draw_empty_state(ax, "No task has measured token counts yet.")
    points_by_basis = defaultdict(list)
    for run, tokens in measured_runs:
        # A logarithmic axis cannot show a prediction of 0.
        points_by_basis[run.basis].append((max(1, run.predicted_tokens.total), tokens.total))
    for basis, style in _SCATTER_STYLE_BY_BASIS.items():
        if points := points_by_basis.get(basis):
            ax.scatter(*zip(*points, strict=True), label=f"{basis} (n={len(points):,})", **style)
    token_counts = np.concatenate(list(points_by_basis.values()))
    limits = (token_counts.min() / 1.5, token_counts.max() * 1.5)
    ax.plot(limits, limits, color=GREY, linewidth=1, label="Exact")
    ax.set(xscale="log", yscale="log", xlim=limits, ylim=limits, aspect="equal")
    ax.set(title="Tokens per task", xlabel="Predicted", ylabel="Actual")
    ax.legend(loc="lower right")
    return ax


def _format_statistics(statistics: ModelStatistics) -> str:
    aggregate = statistics.aggregate
    outcomes = aggregate.outcomes
    if outcomes.trial_count:
        low, high = outcomes.compute_interval()
        text = f"{outcomes.rate:.0%} ({low:.0%} to {high:.0%}, n={outcomes.trial_count:,})"
    else:
        text = f"{aggregate.run_count:,} run(s), no outcome"
    if aggregate.mean_token_count is not None:
        text += f"; {aggregate.mean_token_count:,.0f} tokens"
    return f"{text}; dropped" if statistics.is_dropped else text


def _escape_mathtext(text: str) -> str:
    """Escape dollar signs, because matplotlib parses the text between two of them as a formula."""
    return text.replace("$", r"\$")
