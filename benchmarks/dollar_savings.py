"""Measure the dollars that a certified router saves on mmlu_pro_confidence, beside other methods.

Each draw chooses the router's options on cal, reveals the workload's labels in the order of the
labelling queue, and certifies a threshold. The router is applied to all questions outside cal,
which gives its true loss and its true bill. A draw that certifies no saving saves nothing.
"""

import argparse
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from functools import cache, partial
from statistics import fmean, stdev
from unittest.mock import patch

import numpy as np
from peer_routers import (
    HAND_SET_CONFIDENCE,
    run_hand_set_threshold,
    run_prompt_router,
    run_tuned_threshold,
)
from priced_workloads import (
    DEVELOPMENT_PAIRS,
    HELD_OUT_PAIRS,
    MAX_LOSS,
    TABLE_PAIRS,
    VERIFIER_NAME,
    ModelPair,
    Outcome,
    compute_call_costs,
    load_priced_rows,
    measure_outcome,
)
from simulated_labels import keep_first_cal_labels, reveal_labels
from structured_answers import add_constant_prefix, list_drawn_fields, run_released_settings
from text_workloads import draw_sample

from cascade.config.fit import FitOptions
from cascade.data.pair_table import PairTable
from cascade.fitting import candidates as candidates_module
from cascade.fitting.certification import CertificationAnalysis
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.label_budget import apply_looks, plan_looks
from cascade.fitting.savings.selection import SignalChoice, SignalSearch
from cascade.signals.call_policy import Verifier
from cascade.signals.inputs import SignalInput

PAIRS_BY_SET = frozendict(table=TABLE_PAIRS, development=DEVELOPMENT_PAIRS, held_out=HELD_OUT_PAIRS)
_SAVING_OPTIONS = ("verifier", "cost_ranking", "token_cap", "pre_router")
_MAX_OPTION_LOSS = 0.01
_RELEASED_DEFAULT = "u, val_sample all"


@cache
def load_signal_inputs(pair: ModelPair) -> list[SignalInput]:
    rows, verifier = map(add_constant_prefix, load_priced_rows(pair)), Verifier(name=VERIFIER_NAME)
    return [SignalInput.from_mapping(row, verifier=verifier) for row in rows]


class DrawnSample:
    """One draw of `pair`, with the first cal labels, and the models that are trained on it."""

    def __init__(self, pair: ModelPair, seed: int) -> None:
        self._pair, self._draw = pair, draw_sample(pair.workload, seed)
        self._options = FitOptions(
            stage="local_fast",
            signal="auto",
            max_loss=MAX_LOSS,
            extract=pair.workload.extract,
            label_budget=pair.workload.label_budget,
            prices=pair.prices,
            verifier=pair.verifier and VERIFIER_NAME,
        )
        rows = load_priced_rows(pair)
        pairs = PairTable.from_rows(
            # The fit counts these labels as a reviewer's, so it expects none on other val rows.
            rows[index] | fields | {"label_source": "human"}
            for index, fields in list_drawn_fields(rows, self._draw)
        )
        dataset = build_dataset(pairs, self._options)
        self._true_labels, self._dataset = dataset.correct, keep_first_cal_labels(dataset)
        self._search = SignalSearch(self._dataset, 0, self._options)

    def run_fit(self, excluded_options: Sequence[str] = ()) -> Outcome:
        choice = self._search.choose_signal(excluded_options)
        used_options = tuple(gain.name for gain in choice.option_gains if gain.is_used)
        if (threshold := self._certify_threshold(choice)) is None:
            return Outcome(used_options=used_options)
        pair, inputs = self._pair, load_signal_inputs(self._pair)
        scores = np.array(list(map(choice.signal.compute_score, inputs)), dtype=float)
        policy = choice.signal.call_policy
        small_costs = compute_call_costs(pair.small, policy.token_cap)
        if policy.verifier:
            small_costs += compute_call_costs(pair.verifier)
        is_pre_routed = cache(policy.is_pre_routed)
        small_costs[[is_pre_routed(item.prompt, item.system_prompt) for item in inputs]] = 0
        outcome = measure_outcome(pair, self._draw, scores <= threshold, small_costs)
        return outcome._replace(used_options=used_options)

    def _certify_threshold(self, choice: SignalChoice) -> float | None:
        dataset, options = self._dataset, self._options
        with patch.object(candidates_module, "choose_signal", return_value=choice):
            candidates = candidates_module.build_candidates(dataset, options)
        dataset = apply_looks(dataset, plan_looks(dataset, options, candidates=candidates))
        sweep = candidates.build_sweep(dataset, options)
        analysis = CertificationAnalysis(dataset, sweep, options, candidates.scores)
        labelled = reveal_labels(analysis, self._true_labels, self._pair.workload.label_budget)
        point = analysis.replace_dataset(labelled).certified
        return candidates.thresholds[point.step, 0] if point.has_positive_saving else None


def run_draw(pair: ModelPair, seed: int) -> Outcome:
    return DrawnSample(pair, seed).run_fit()


def run_released_version(pair: ModelPair, draw_count: int) -> dict[str, list[Outcome]]:
    """Return the outcomes of version 0.1.0 by setting. It has the mean cost of each model."""
    draws = [draw_sample(pair.workload, seed) for seed in range(draw_count)]
    small_costs, large_costs = map(compute_call_costs, (pair.small, pair.large))
    outcomes = {}
    for setting, kept_lists in run_released_settings(pair.workload, draws).items():
        masks = [np.isin(np.arange(len(small_costs)), indices) for indices in kept_lists]
        outcomes[setting] = [
            measure_outcome(pair, draw, is_kept, small_costs)
            # That version exports no router that costs more, by its own count.
            if is_kept[draw.val_indices].mean() * large_costs.mean() > small_costs.mean()
            else Outcome()
            for draw, is_kept in zip(draws, masks, strict=True)
        ]
    return outcomes


def format_mean(values: Sequence[float], sign: str = "") -> str:
    """Return the mean in points, with its standard error."""
    return f"{100 * fmean(values):{sign}.1f} ± {100 * stdev(values) / len(values) ** 0.5:.1f}"


def format_outcomes(outcomes: Sequence[Outcome]) -> str:
    miss_count = sum(outcome.is_miss for outcome in outcomes)
    return f"{format_mean([outcome.saving for outcome in outcomes])} ({miss_count})"


def print_row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def print_header(*titles: str) -> None:
    print_row(*titles)
    print(f"|{'---|' * len(titles)}")


def print_comparison(executor: Executor, pairs: Sequence[ModelPair], seeds: range) -> None:
    print(f"Percent of dollars saved, with the misses in {len(seeds)} draws in parentheses.\n")
    print_header(
        "Small to large (verifier)",
        "Cascade",
        "Target",
        "0.1.0",
        "0.1.0, best setting",
        "Prompt-only router",
        f"Threshold set at {HAND_SET_CONFIDENCE}",
        "Tuned threshold",
        "Draws that used each option",
    )
    for pair in pairs:
        released_future = executor.submit(run_released_version, pair, len(seeds))
        outcomes = list(executor.map(partial(run_draw, pair), seeds))
        target = "none"
        if pair.target is not None:
            is_met = fmean(outcome.saving for outcome in outcomes) >= pair.target
            target = f"{100 * pair.target:.0f}, {'met' if is_met else 'NOT met'}"
        released_cells = ["cannot run"] * 2
        if released := released_future.result():
            best = max(released.values(), key=lambda items: sum(item.saving for item in items))
            released_cells = list(map(format_outcomes, (released[_RELEASED_DEFAULT], best)))
        draws = [draw_sample(pair.workload, seed) for seed in seeds]
        peer_cells = [
            format_outcomes([run_peer(pair, draw) for draw in draws])
            for run_peer in (run_prompt_router, run_hand_set_threshold, run_tuned_threshold)
        ]
        use_counts = Counter(name for outcome in outcomes for name in outcome.used_options)
        uses = ", ".join(f"{name} {use_counts[name]}" for name in _SAVING_OPTIONS)
        print_row(pair.name, format_outcomes(outcomes), target, *released_cells, *peer_cells, uses)


def measure_option_gains(pair: ModelPair, seed: int) -> tuple[Outcome, dict[str, float]]:
    """Return a draw's outcome, and how much less it saves without each option that it uses."""
    sample = DrawnSample(pair, seed)
    outcome = sample.run_fit()
    return outcome, {
        name: outcome.saving - sample.run_fit([name]).saving
        for name in _SAVING_OPTIONS
        if name in outcome.used_options
    }


def print_option_gains(executor: Executor, pairs: Sequence[ModelPair], seeds: range) -> None:
    print(f"Points of saving that each option adds, with its uses in {len(seeds)} draws.\n")
    print_header("Small to large (verifier)", "Saved (misses)", *_SAVING_OPTIONS)
    worst_gain = 0.0
    for pair in pairs:
        results = list(executor.map(partial(measure_option_gains, pair), seeds))
        cells = []
        for name in _SAVING_OPTIONS:
            gains = [option_gains.get(name, 0.0) for _, option_gains in results]
            use_count = sum(name in outcome.used_options for outcome, _ in results)
            cells.append(f"{format_mean(gains, '+')} ({use_count})")
            worst_gain = min(worst_gain, fmean(gains))
        print_row(pair.name, format_outcomes([outcome for outcome, _ in results]), *cells)
    verdict = "met" if worst_gain >= -_MAX_OPTION_LOSS else "NOT met"
    print(
        f"\nThe worst option adds {100 * worst_gain:+.1f} points. Target, at least -1: {verdict}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=40)
    parser.add_argument("--pairs", choices=PAIRS_BY_SET, default="table")
    parser.add_argument("--model", default="", help="only the pairs whose name starts with this")
    parser.add_argument(
        "--options", action="store_true", help="fit again without each option, to measure it"
    )
    parser.add_argument("--workers", type=int, default=os.process_cpu_count())
    arguments = parser.parse_args()
    pairs = [
        pair for pair in PAIRS_BY_SET[arguments.pairs] if pair.name.startswith(arguments.model)
    ]
    if not pairs or arguments.draws < 2:
        parser.error("--model must match a pair, and --draws must be at least 2")
    print_table = print_option_gains if arguments.options else print_comparison
    with ProcessPoolExecutor(arguments.workers) as executor:
        print_table(executor, pairs, range(arguments.draws))


if __name__ == "__main__":
    main()
