"""Plots of fits and of monitoring results. Each function takes an Axes and returns it."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
lazy import matplotlib.pyplot as plt

from cascade.config.targets import Budget, MinAccuracy
from cascade.evaluation.curves import compute_frontier, compute_reliability
from cascade.fitting.certification import CertificationAnalysis
from cascade.fitting.result import FitResult
from cascade.stats.significance import CONFIDENCE
from cascade.utils.array_types import FloatArray
lazy from cascade.monitoring.result import MonitorResult

BLUE, ORANGE, GREY, GREEN = "#1f6fb5", "#d9730d", "#6b7280", "#1a7f55"

_REQUESTS_PER_WINDOW = 100
_MAX_WINDOW_COUNT = 40


def prepare_axes(ax: Axes | None) -> Axes:
    """Apply the shared style to `ax`, or to a new pyplot figure if `ax` is None."""
    if ax is None:
        _, ax = plt.subplots(figsize=(7, 4.2), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(alpha=0.2)
    return ax


def draw_empty_state(ax: Axes, message: str) -> Axes:
    """Show `message` instead of a plot."""
    ax.text(0.5, 0.5, message, ha="center", color=GREY, transform=ax.transAxes)
    ax.set_axis_off()
    return ax


def plot_reliability(
    result: FitResult, *, calibrated: bool = True, tier: int = 0, ax: Axes | None = None
) -> Axes:
    """Plot a reliability diagram: the observed error rate against the predicted one.

    It uses the labelled test rows or, if there are none, the calibration rows.

    Parameters
    ----------
    result : FitResult
        The result of `fit` or `load_result`.
    calibrated : bool, default True
        Whether the x axis is the calibrated error probability or the signal's raw score.
    tier : int, default 0
        The index of the gated tier. It can be 1 only if the stage is "both".
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = prepare_axes(ax)
    curve = compute_reliability(result, tier, calibrated=calibrated)
    if curve is None:
        return draw_empty_state(ax, "No labelled test rows")
    error_rates, lower_bounds, upper_bounds = np.array(
        [(estimate.value, estimate.low, estimate.high) for estimate in curve.observed]
    ).T
    color = BLUE if calibrated else ORANGE
    is_u = result.decision_rules[tier].signal.name == "u"
    raw_label = "Raw uncertainty u" if is_u else "Raw learned score"
    axis_limit = min(1.0, max(upper_bounds.max(), *curve.predicted) * 1.1)
    ax.plot([0, axis_limit], [0, axis_limit], ":", color=GREY, label="Perfect")
    ax.fill_between(
        curve.predicted,
        lower_bounds,
        upper_bounds,
        color=color,
        alpha=0.15,
        lw=0,
        label=f"{CONFIDENCE:.0%} band",
    )
    ax.vlines(curve.predicted, lower_bounds, upper_bounds, color=color, alpha=0.4)
    ax.plot(curve.predicted, error_rates, "o-", color=color, markersize=4, label="Observed")
    ax.set(
        title=f"{'After' if calibrated else 'Before'} calibration: "
        f"off by {100 * curve.calibration_error:.1f} points",
        xlabel="Predicted error probability" if calibrated else raw_label,
        ylabel="Observed error rate",
        xlim=(-0.02 * axis_limit, axis_limit),
        ylim=(-0.02 * axis_limit, axis_limit),
    )
    row_counts = ", ".join(f"{estimate.count:,}" for estimate in curve.observed)
    split_name = "Test" if curve.is_held_out else "Calibration (not held-out)"
    ax.annotate(
        f"{split_name} rows per point:\n{row_counts}",
        xy=(0.5, 0),
        xycoords="axes fraction",
        xytext=(0, -40),
        textcoords="offset points",
        ha="center",
        va="top",
        fontsize=8,
        color=GREY,
    )
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, loc="lower right", fontsize=9)
    return ax


def plot_frontier(result: FitResult, *, ax: Axes | None = None) -> Axes:
    """Plot accuracy against cost on the test set, for every threshold and for the router.

    If no test row is labelled, the y axis is the agreement with the large model.

    Parameters
    ----------
    result : FitResult
        The result of `fit` or `load_result`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = prepare_axes(ax)
    frontier = compute_frontier(result)
    if frontier is None:
        return draw_empty_state(ax, "No test rows")

    small_cost, small_quality = frontier.small_model_point
    large_cost, large_quality = frontier.large_model_point

    def to_relative_cost[Cost: (float, FloatArray)](cost: Cost) -> Cost:
        return cost / large_cost

    ax.plot(
        to_relative_cost(frontier.costs),
        frontier.qualities,
        color=BLUE,
        label="Every possible threshold",
    )
    # An escalated request pays for both calls, so this line ends to the right of "Always large".
    ax.plot(
        [to_relative_cost(small_cost), to_relative_cost(small_cost + large_cost)],
        [small_quality, large_quality],
        "--",
        color=GREY,
        label="Random escalation",
    )
    target = result.options.target
    if isinstance(target, Budget):
        ax.axvline(to_relative_cost(target.value), color=GREEN, ls=":", label="Budget")
    elif frontier.is_labelled:
        minimum = target.value if isinstance(target, MinAccuracy) else large_quality - target.value
        ax.axhline(minimum, color=GREEN, ls=":", label="Guaranteed minimum")
    ax.plot(to_relative_cost(small_cost), small_quality, "v", color="black", label="Always small")
    ax.plot(to_relative_cost(large_cost), large_quality, "^", color="black", label="Always large")
    cost, quality = frontier.router_cost, frontier.router_quality
    ax.errorbar(
        to_relative_cost(cost.value),
        quality.value,
        xerr=to_relative_cost(np.abs([[cost.value - cost.low], [cost.high - cost.value]])),
        yerr=np.abs([[quality.value - quality.low], [quality.high - quality.value]]),
        fmt="o",
        color=ORANGE,
        markersize=8,
        capsize=3,
        label=f"This router ({CONFIDENCE:.0%} interval)",
    )
    metric_name = "Accuracy" if frontier.is_labelled else "Agreement with the large model"
    ax.set(
        title=f"{metric_name} against cost, on {quality.count:,} test rows",
        xlabel="Cost, relative to always calling the large model",
        ylabel=metric_name,
    )
    ax.set_xlim(left=0)
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, loc="lower right", fontsize=9)
    return ax


def plot_candidates(
    analysis: CertificationAnalysis, *, show_certified: bool, ax: Axes | None = None
) -> Axes:
    """Plot each candidate's validation loss against its saving. No test row is used."""
    ax = prepare_axes(ax)
    sweep, target, certified = analysis.sweep, analysis.options.target, analysis.certified
    mean_losses = sweep.cost
    if target.requires_labels:
        losses = analysis.dataset.compute_losses(target, analysis.val_indices)
        mean_losses = sweep.sum_by_step(losses) / max(sweep.prompt_count, 1)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.plot(
        sweep.saving,
        mean_losses,
        color=BLUE,
        label="Each threshold" + " (unreviewed pairs count as losses)" * target.requires_labels,
    )
    ax.axhline(target.limit, color=GREEN, ls=":", label="Limit")
    ax.axvline(0, color=GREY, lw=0.8)
    if show_certified:
        certified_loss = mean_losses[certified.step]
        ax.plot(
            certified.saving, certified_loss, "o", color=ORANGE, markersize=9, label="Certified"
        )
    ax.set(xlabel="Money saved", ylabel=f"{target.loss_name} on the validation set")
    ax.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(loc="upper left", fontsize=9, framealpha=1, edgecolor="white")
    return ax


def plot_drift(monitoring: MonitorResult, *, ax: Axes | None = None) -> Axes:
    """Plot the cumulative distribution of u, at the fit and in live traffic.

    Parameters
    ----------
    monitoring : MonitorResult
        The result of `monitor`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = prepare_axes(ax)
    if not len(monitoring.live_u):
        return draw_empty_state(ax, "No live requests yet")
    profile, live_u = monitoring.fit.profile, monitoring.live_u
    for name, quantiles, count, color in (
        ("At the fit", profile.u_quantiles, profile.u_count, GREY),
        ("Live", np.quantile(live_u, np.linspace(0, 1, 201)), len(live_u), BLUE),
    ):
        probabilities = np.linspace(0, 1, len(quantiles))
        ax.plot(quantiles, probabilities, color=color, label=f"{name} ({count:,})")
    title = monitoring.format_title("Drift in u")
    ax.set(title=title, xlabel="Uncertainty u", ylabel="Share of requests at or below it")
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(frameon=False, loc="lower right")
    return ax


def plot_kept_share(monitoring: MonitorResult, *, ax: Axes | None = None) -> Axes:
    """Plot the share of live requests that the small model served, in consecutive windows.

    Parameters
    ----------
    monitoring : MonitorResult
        The result of `monitor`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, a new figure is created.

    Returns
    -------
    matplotlib.axes.Axes
    """
    ax = prepare_axes(ax)
    request_count = len(monitoring.kept)
    if not request_count:
        return draw_empty_state(ax, "No live requests yet")
    window_count = int(np.clip(request_count // _REQUESTS_PER_WINDOW, 1, _MAX_WINDOW_COUNT))
    windows = np.array_split(monitoring.kept, window_count)
    edges = np.cumsum([0, *map(len, windows)])
    kept_shares = [window.mean() for window in windows]
    ax.stairs(kept_shares, edges, baseline=None, color=BLUE, lw=2, label="Live")
    ax.axhline(monitoring.fit.profile.kept_share, color=GREY, ls="--", label="At the fit")
    title = monitoring.format_title("Share kept")
    ax.set(title=title, xlabel="Requests since the fit", ylim=(0, 1.02))
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    ax.legend(frameon=False)
    return ax
