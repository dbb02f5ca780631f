"""Replay eight models' recorded answers through dollar routing, revealing only served outcomes.

python benchmarks/dollar_replay.py ../shared/workloads/five_tasks.csv.gz
"""

import argparse
import csv
import gzip
import json
import random
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from cascade import Router, TargetUnreachable
from cascade.dollars import Call, DollarRouter, Tokens
from cascade.workbench import PairTable, fit

PRICE_BY_MODEL = {
    "yi-6b": 0.2,
    "llama-2-7b": 0.2,
    "llama-2-13b": 0.3,
    "gpt-3.5-turbo": 0.5,
    "mixtral-8x7b": 0.6,
    "yi-34b": 0.8,
    "llama-2-70b": 0.9,
    "gpt-4-turbo": 10,
}
*SMALL_MODELS, LARGE_MODEL = PRICE_BY_MODEL
MIN_SUCCESS = 0.75  # the router's setting
MIN_OBSERVED_SUCCESS = 0.73  # the benchmark's target
MAX_PRICE_BY_MODE = {"single models": 1.05 * 8.83, "with cascades": 4.4}
FIT_FRACTION = 0.25
TOKENS_PER_CALL = Tokens(input=800, output=200)


class Question(NamedTuple):
    id: str
    category: str
    correct_by_model: dict[str, bool]
    u_by_model: dict[str, float]


class FittedCascade(NamedTuple):
    small_model: str
    category: str
    router: Router


class ReplayResult(NamedTuple):
    mean_price: float  # per million tokens, as the oracle billed it
    success_by_category: dict[str, float]


def read_questions(path: Path) -> list[Question]:
    questions: dict[str, Question] = {}
    with gzip.open(path, "rt", newline="") as file:
        for row in csv.DictReader(file):
            question_id = row["request_id"]
            if question_id not in questions:
                questions[question_id] = Question(question_id, row["category"], {}, {})
            questions[question_id].correct_by_model[row["model"]] = row["correct"] == "1"
            questions[question_id].u_by_model[row["model"]] = 1 - float(row["p1"])
    return list(questions.values())


def fit_cascades(questions: list[Question], categories: list[str]) -> dict[str, FittedCascade]:
    """Fit a cascade for each small model and category, and return those that are certified."""
    cascades = {}
    for category in categories:
        for model in SMALL_MODELS:
            pairs = PairTable.from_rows(
                {
                    "id": question.id,
                    "stage": "local_fast",
                    "u": question.u_by_model[model],
                    "small_correct": question.correct_by_model[model],
                    "large_correct": question.correct_by_model[LARGE_MODEL],
                    "label_source": "reference",
                }
                for question in questions
                if question.category == category
            )
            try:
                result = fit(
                    pairs,
                    stage="local_fast",
                    tau=MIN_SUCCESS,
                    c_small=PRICE_BY_MODEL[model],
                    c_large=PRICE_BY_MODEL[LARGE_MODEL],
                    accept_labels="reference",
                )
            except TargetUnreachable:
                continue
            cascades[f"{model}+{category}"] = FittedCascade(model, category, result.router)
    return cascades


def format_model_table(table_name: str, model: str) -> str:
    # No request is sent to base_url, because the answers are recorded.
    price = PRICE_BY_MODEL[model]
    return (
        f'[{table_name}]\nmodel = "{model}"\nbase_url = "http://replay.invalid"\n'
        f"price_input = {price}\nprice_output = {price}\n"
    )


def write_config(
    directory: Path, categories: list[str], cascades: dict[str, FittedCascade]
) -> Path:
    tables = [
        f'[dollars]\noracle = ":memory:"\nmin_success = {MIN_SUCCESS}\n'
        "explore_n_min = 3\nexplore_eps = 100\n",
        *(f"[dollars.categories.{category}]\n" for category in categories),
        *(format_model_table(f'dollars.models."{model}"', model) for model in PRICE_BY_MODEL),
    ]
    for name, cascade in cascades.items():
        cascade.router.save(directory / f"{name}.json")
        (directory / f"{name}.toml").write_text(
            f'[router]\nucci_fast_router = "{name}.json"\n'
            + format_model_table("tiers.fast", cascade.small_model)
            + format_model_table("tiers.strong", LARGE_MODEL)
        )
        tables.append(
            f'[dollars.cascades."{name}"]\nconfig = "{name}.toml"\n'
            f"categories = {json.dumps([cascade.category])}\n"
        )
    config_path = directory / "inference.toml"
    config_path.write_text("".join(tables))
    return config_path


def replay_questions(
    questions: list[Question], categories: list[str], cascades: dict[str, FittedCascade]
) -> ReplayResult:
    costs, outcomes_by_category = [], defaultdict(list)
    with (
        tempfile.TemporaryDirectory() as directory,
        DollarRouter(write_config(Path(directory), categories, cascades)) as router,
    ):
        for question in questions:
            decision = router.route("a question", category=question.category)
            called_models = [decision.model]
            if cascade := cascades.get(decision.model):
                called_models = [cascade.small_model]
                if cascade.router.escalates(question.u_by_model[cascade.small_model]):
                    called_models.append(LARGE_MODEL)
            calls = [Call(model, TOKENS_PER_CALL) for model in called_models]
            costs.append(router.finish(decision.number, calls).cost)
            is_correct = question.correct_by_model[called_models[-1]]
            router.record_outcome(decision.number, is_correct)
            outcomes_by_category[question.category].append(is_correct)
    return ReplayResult(
        mean_price=fmean(costs) / TOKENS_PER_CALL.total * 1e6,
        success_by_category={name: fmean(outcomes_by_category[name]) for name in categories},
    )


def print_result(mode: str, seed: int | str, result: ReplayResult) -> None:
    success_rates = result.success_by_category
    missed_targets = [name for name, rate in success_rates.items() if rate < MIN_OBSERVED_SUCCESS]
    if result.mean_price > MAX_PRICE_BY_MODE[mode]:
        missed_targets.append("price")
    rates = " | ".join(f"{rate:.3f}" for rate in success_rates.values())
    status = f"missed: {', '.join(missed_targets)}" if missed_targets else "met"
    print(f"| {mode} | {seed} | {result.mean_price:.2f} | {rates} | {status} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", nargs="?", default="../shared/workloads/five_tasks.csv.gz")
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    questions = read_questions(Path(arguments.workload))
    categories = sorted({question.category for question in questions})
    print(f"| Candidates | Seed | Mean price | {' | '.join(categories)} | Targets |")
    print("|---" * (len(categories) + 4) + "|")
    for mode in MAX_PRICE_BY_MODE:
        results = []
        fit_count = round(FIT_FRACTION * len(questions)) if mode == "with cascades" else 0
        for seed in range(arguments.seeds):
            shuffled = random.Random(seed).sample(questions, len(questions))
            cascades = fit_cascades(shuffled[:fit_count], categories) if fit_count else {}
            results.append(replay_questions(shuffled[fit_count:], categories, cascades))
            print_result(mode, seed, results[-1])
        mean_result = ReplayResult(
            mean_price=fmean(result.mean_price for result in results),
            success_by_category={
                name: fmean(result.success_by_category[name] for result in results)
                for name in categories
            },
        )
        print_result(mode, "mean", mean_result)
    limits = ", ".join(f"{price:.2f} ({mode})" for mode, price in MAX_PRICE_BY_MODE.items())
    print(
        f"\nTargets: a success rate of at least {MIN_OBSERVED_SUCCESS}, "
        f"and a mean price of at most {limits}."
    )


if __name__ == "__main__":
    main()
