"""Compare the share of traffic kept, and the rate of missed targets, with the peers'.

python benchmarks/field.py [--draws 200] [--only peers|learned|recorded|tiers] [--figure FILE]
"""

import argparse
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from populations import (
    RECORDED_LOGS,
    WORKLOADS_DIRECTORY,
    Draw,
    Population,
    load_public_population,
    load_recorded_population,
)
from routing_methods import (
    ALL_LABELS,
    MAX_LOSS,
    run_bargain,
    run_cascade,
    run_mapie,
    run_ucci_router,
)

from cascade.config.fit import FitOptions
from cascade.data.pair_table import read_pairs
from cascade.fitting.certification import MIN_CAL_LABELS
from cascade.fitting.pipeline import fit_router

LABEL_BUDGETS = [0, 50, 100, 300, 1000, ALL_LABELS]
LABEL_BUDGET_NAMES = ["all" if budget == ALL_LABELS else str(budget) for budget in LABEL_BUDGETS]
TWO_TIER_WORKLOADS = [
    ("boolq_cot", "llama-3.1-8b", "gpt-4o"),
    ("boolq_cot", "llama-3.1-70b", "gpt-4o"),
    ("sciq_cot", "llama-3.1-8b", "gpt-4o"),
    ("mixed_cot", "llama-3.1-8b", "gpt-4o"),
    ("bargain", "proxy", "oracle"),
    ("five_tasks", "gpt-3.5-turbo", "gpt-4-turbo"),
    ("four_tasks_llama3", "llama-3-70b", "gpt-4-turbo"),
]
THREE_TIER_WORKLOADS = ("boolq_cot", "mixed_cot", "sciq_cot")
FAST_MODEL, STRONG_MODEL, TOP_MODEL = "llama-3.1-8b", "llama-3.1-70b", "gpt-4o"
THREE_TIER_COSTS = [(1.0, 3.0, 12.0), (0.18, 0.88, 2.5), (1.0, 4.0, 40.0)]
MAX_UNMARKED_MISS_RATE = 0.08

type ResultRow = dict[str, object]
type Trial = Callable[[int], list[ResultRow]]  # from a seed to the results of that draw


def build_options(signal: str, costs: tuple[float, ...] = (1, 10)) -> FitOptions:
    has_three_tiers = len(costs) == 3
    return FitOptions(
        stage="both" if has_three_tiers else "local_fast",
        max_loss=MAX_LOSS,
        c_small=costs[0],
        c_middle=costs[1] if has_three_tiers else None,
        c_large=costs[-1],
        signal=signal,
        accept_labels="reference",
    )


def evaluate_routing(population: Population, draw: Draw, serving_tiers: np.ndarray) -> ResultRow:
    """Return the share of future traffic kept, and whether its true loss misses the target."""
    future_tiers = serving_tiers[draw.future_indices]
    loss = population.losses[future_tiers, draw.future_indices].mean()
    return {
        "kept": (future_tiers < population.gated_tier_count).mean(),
        "missed": loss > MAX_LOSS + 1e-12,
    }


def evaluate_cascade(
    population: Population, seed: int, options: FitOptions, method_name: str
) -> Iterator[ResultRow]:
    draw = population.draw_sample(seed)
    costs = np.array(options.costs)
    routings = run_cascade(population, draw, options, LABEL_BUDGETS)
    for budget, (scores, thresholds) in zip(LABEL_BUDGETS, routings, strict=True):
        # The first tier within its threshold serves a question. The top tier accepts them all.
        is_kept = [*(scores <= thresholds[:, None]), np.ones(scores.shape[1])]
        serving_tiers = np.argmax(is_kept, axis=0)
        is_tier_called = np.append(thresholds >= 0, True)
        mean_cost = np.cumsum(costs * is_tier_called)[serving_tiers[draw.future_indices]].mean()
        yield {
            "method": method_name,
            "labels": budget,
            **evaluate_routing(population, draw, serving_tiers),
            "cost": min(mean_cost / costs[-1], 1),
        }


def compare_peers(population: Population, seed: int) -> list[ResultRow]:
    rows = list(evaluate_cascade(population, seed, build_options("u"), "cascade"))
    draw = population.draw_sample(seed)

    def add_rows(method_name: str, budgets: list[int], is_kept: np.ndarray) -> None:
        metrics = evaluate_routing(population, draw, 1 - is_kept)
        rows.extend({"method": method_name, "labels": budget} | metrics for budget in budgets)

    drawn_indices = np.concatenate([draw.cal_indices, draw.val_indices])
    is_loss = population.losses[0] > 0
    for budget in LABEL_BUDGETS:
        # A peer gets as many labels as Cascade, its calibration labels included, all at random.
        labelled_indices = drawn_indices[: budget + MIN_CAL_LABELS]
        add_rows("ucci-router", [budget], run_ucci_router(population, labelled_indices))
        add_rows("MAPIE", [budget], run_mapie(population, draw, labelled_indices, is_loss))
    if population.has_answers:
        is_kept = run_mapie(population, draw, draw.val_indices, population.answers_differ)
        add_rows("MAPIE, on agreement", LABEL_BUDGETS, is_kept)
        add_rows("BARGAIN", LABEL_BUDGETS, run_bargain(population, draw, seed))
    return rows


def compare_signals(population: Population, seed: int) -> list[ResultRow]:
    return [
        row
        for signal in ("u", "learned")
        for row in evaluate_cascade(population, seed, build_options(signal), signal)
    ]


def compare_tier_sets(
    three_tiers: Population, fast_only: Population, strong_only: Population, seed: int
) -> list[ResultRow]:
    rows = []
    for costs in THREE_TIER_COSTS:
        c_small, c_middle, c_large = costs
        costs_name = ":".join(f"{cost:g}" for cost in costs)
        for population, tier_costs, name in (
            (three_tiers, costs, "three tiers"),
            (fast_only, (c_small, c_large), "8b alone"),
            (strong_only, (c_middle, c_large), "70b alone"),
        ):
            options = build_options("u", tier_costs)
            rows += evaluate_cascade(population, seed, options, f"{costs_name}, {name}")
    return rows


def run_trials(title: str, trial: Trial, draw_count: int, metric: str = "kept") -> pd.DataFrame:
    """Run `trial` on each draw, print a table of `metric`, and return the means."""
    with ProcessPoolExecutor(2) as pool:
        results = pool.map(trial, range(draw_count), chunksize=max(1, draw_count // 8))
        table = pd.DataFrame([row for rows in results for row in rows])
    means = table.groupby(["method", "labels"], sort=False).mean()
    print(f"\n{title}: mean {metric} share (draws that missed the target)\n")
    print(f"| | {' | '.join(LABEL_BUDGET_NAMES)} |")
    print("|---" * (len(LABEL_BUDGETS) + 1) + "|")
    for method_name, rows in means.groupby("method", sort=False):
        cells = (f"{row[metric]:.3f} ({row['missed']:.1%})" for _, row in rows.iterrows())
        print(f"| {method_name} | {' | '.join(cells)} |", flush=True)
    return means


def save_figure(means_by_workload: dict[str, pd.DataFrame], path: str) -> None:
    figure = Figure(figsize=(13, 6), layout="constrained")
    axes = figure.subplots(2, 4, sharey=True).ravel()
    for ax, (title, means) in zip(axes, means_by_workload.items(), strict=False):
        for index, (method_name, rows) in enumerate(means.groupby("method", sort=False)):
            kept_shares = rows["kept"].to_numpy()
            is_marked = rows["missed"].to_numpy() > MAX_UNMARKED_MISS_RATE
            ax.plot(kept_shares, color=f"C{index}", lw=3 if index == 0 else 1.3, label=method_name)
            ax.plot(np.flatnonzero(is_marked), kept_shares[is_marked], "x", color=f"C{index}")
        ax.set_xticks(range(len(LABEL_BUDGETS)), LABEL_BUDGET_NAMES)
        ax.set(title=title, xlabel="Validation labels", ylim=(-0.02, 1.02))
        ax.spines[["top", "right"]].set_visible(False)
    for ax in axes[::4]:
        ax.set_ylabel("Share kept")
    marker_label = f"Missed the target in over {MAX_UNMARKED_MISS_RATE:.0%} of draws"
    axes[0].plot([], [], "kx", label=marker_label)
    axes[-1].legend(*axes[0].get_legend_handles_labels(), loc="center", frameon=False)
    axes[-1].set_axis_off()
    figure.savefig(path, dpi=100)


def run_peer_comparison(
    populations: list[Population], draw_count: int, figure_path: str | None
) -> None:
    means_by_workload = {}
    for population in populations:
        best_share = population.compute_best_kept_share(MAX_LOSS)
        title = f"{population.name} (best possible {best_share:.3f})"
        trial = partial(compare_peers, population)
        means_by_workload[population.name] = run_trials(title, trial, draw_count)
    if figure_path:
        save_figure(means_by_workload, figure_path)


def run_tier_comparison(workload_name: str, draw_count: int) -> np.ndarray:
    """Return the cost of three tiers minus that of the best two, by costs and label budget."""
    three_tiers = load_public_population(workload_name, FAST_MODEL, STRONG_MODEL, TOP_MODEL)
    fast_only = load_public_population(workload_name, FAST_MODEL, TOP_MODEL)
    strong_only = load_public_population(workload_name, STRONG_MODEL, TOP_MODEL)
    trial = partial(compare_tier_sets, three_tiers, fast_only, strong_only)
    means = run_trials(workload_name, trial, draw_count, metric="cost")
    for costs in THREE_TIER_COSTS:
        best_costs = np.round(three_tiers.compute_best_costs(MAX_LOSS, costs), 3)
        print(f"Best possible at {costs}, with 8b, 70b and both: {best_costs}")
    mean_costs = means["cost"].to_numpy().reshape(len(THREE_TIER_COSTS), 3, len(LABEL_BUDGETS))
    return mean_costs[:, 0] - mean_costs[:, 1:].min(axis=1)


def fit_three_tier_case() -> None:
    """Fit generated pairs on which the top tier is often wrong, and Strong is nearly as good."""
    pairs = read_pairs(WORKLOADS_DIRECTORY.parent / "cases" / "three-tiers.jsonl.gz")
    joint = fit_router(pairs, build_options("u", (1, 4, 20)))
    strong = fit_router(pairs, replace(build_options("u", (4, 20)), stage="local_strong"))
    print(f"\nthree-tiers: saves {joint.saving:.1%}, and Strong alone {strong.saving:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--only", choices=["peers", "learned", "recorded", "tiers"])
    parser.add_argument("--workload", default="", help="only workloads whose name contains this")
    parser.add_argument("--figure", help="the image file for the comparison with the peers")
    arguments = parser.parse_args()
    populations = [
        load_public_population(name, *models)
        for name, *models in TWO_TIER_WORKLOADS
        if arguments.workload in name
    ]
    if arguments.only in (None, "peers"):
        run_peer_comparison(populations, arguments.draws, arguments.figure)
    if arguments.only in (None, "learned"):
        for population in populations:
            run_trials(population.name, partial(compare_signals, population), arguments.draws)
    if arguments.only in (None, "recorded"):
        for name in RECORDED_LOGS:
            trial = partial(compare_signals, load_recorded_population(name))
            run_trials(name, trial, arguments.draws)
    if arguments.only in (None, "tiers"):
        gaps = [run_tier_comparison(name, arguments.draws) for name in THREE_TIER_WORKLOADS]
        print("\nMean cost of three tiers above that of the best two, in points, by val labels:")
        for name, gap in zip(LABEL_BUDGET_NAMES, 100 * np.mean(gaps, axis=(0, 1)), strict=True):
            print(f"{name}: {gap:+.1f}")
        fit_three_tier_case()


if __name__ == "__main__":
    main()
