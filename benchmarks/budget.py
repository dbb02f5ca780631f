"""Measure how often a certified budget is exceeded when the costs of requests vary.

python benchmarks/budget.py [--draws 300]
"""

import argparse
from collections.abc import Callable

import numpy as np

from cascade.config.fit import FitOptions
from cascade.data.pair_table import PairTable
from cascade.fitting.candidates import build_candidates
from cascade.fitting.certification import CertificationAnalysis
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.fixed_sequence_test import NO_STEP
from cascade.schemas.pair import Pair

POPULATION_SIZE = 2_000_000
CAL_SIZE, VAL_SIZE = 1000, 2000
BUDGET_SHARE = 0.5  # of the large model's mean cost
SMALL_PRICE, LARGE_PRICE = 0.1, 1.0

type LengthSampler = Callable[[np.random.Generator, np.ndarray], np.ndarray]

SAMPLER_BY_SCENARIO = frozendict[str, LengthSampler](
    {
        "Constant": lambda random, u: np.ones_like(u),
        "Log-normal, unrelated to u": lambda random, u: random.lognormal(0, 1, len(u)),
        "Log-normal, longer if hard": lambda random, u: random.lognormal(2 * u, 0.5),
        "1% are 30 times as long": lambda random, u: 1 + 29.0 * (random.random(len(u)) < 0.01),
        "Pareto, shape 2": lambda random, u: 1 + random.pareto(2, len(u)),
    }
)


def certify_threshold(u: np.ndarray, tokens: list[int | None], options: FitOptions) -> float:
    """Return the certified threshold on u, or NaN."""
    pairs = (
        Pair(
            id=str(index),
            u=value,
            split="cal" if index < CAL_SIZE else "val",
            prompt_tokens=count,
            completion_tokens=0,
            large_prompt_tokens=count,
            large_completion_tokens=0,
        )
        for index, (value, count) in enumerate(zip(u.tolist(), tokens, strict=True))
    )
    dataset = build_dataset(PairTable.from_pairs(pairs, "simulation"), options)
    candidates = build_candidates(dataset, options)
    sweep = candidates.build_sweep(dataset, options)
    step = CertificationAnalysis(dataset, sweep, options, candidates.scores).certified.step
    return np.nan if step == NO_STEP else float(candidates.thresholds[step, 0])


def run_scenario(sampler: LengthSampler, draw_count: int) -> list[str]:
    """Return a table cell for each way of giving the costs."""
    random = np.random.default_rng(0)
    u = np.sort(random.random(POPULATION_SIZE))
    tokens = (1000 * sampler(random, u)).round().astype(int)
    escalated_shares = 1 - np.append(0, tokens.cumsum()) / tokens.sum()
    prices = {
        "small": {"input": SMALL_PRICE, "output": 0},
        "large": {"input": LARGE_PRICE, "output": 0},
    }
    dollars = BUDGET_SHARE * LARGE_PRICE * tokens.mean() / 1e6
    in_dollars = FitOptions(stage="local_fast", budget=dollars, prices=prices)
    per_call = FitOptions(
        stage="local_fast", budget=BUDGET_SHARE, c_small=SMALL_PRICE, c_large=LARGE_PRICE
    )
    cells = []
    for options, has_counts in ((in_dollars, True), (per_call, True), (per_call, False)):
        thresholds = []
        for seed in range(draw_count):
            rows = np.random.default_rng(seed).integers(POPULATION_SIZE, size=CAL_SIZE + VAL_SIZE)
            counts = tokens[rows].tolist() if has_counts else [None] * len(rows)
            thresholds.append(certify_threshold(u[rows], counts, options))
        certified = np.array(thresholds)[~np.isnan(thresholds)]
        used = (SMALL_PRICE + escalated_shares[u.searchsorted(certified, "right")]) / BUDGET_SHARE
        cells.append(f"{used.mean():.0%} ({(used > 1).sum() / draw_count:.1%})")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    draw_count = parser.parse_args().draws
    print("Mean share of the budget that is spent (draws that exceed it)\n")
    print("| Request lengths | Prices | Costs per call | The same, without token counts |")
    print("|---|---|---|---|")
    for name, sampler in SAMPLER_BY_SCENARIO.items():
        print(f"| {name} | {' | '.join(run_scenario(sampler, draw_count))} |", flush=True)


if __name__ == "__main__":
    main()
