"""Measure the share of JSON and reasoning replies that is certified, against version 0.1.0.

Each draw labels through `Bench`'s queue, with the workload's labels in place of a reviewer's, and
then fits. The router is applied to all questions outside cal, which gives its true loss. The labels
of cot_qa_logprobs are a judge model's. mmlu_pro_confidence has no text, so its replies are built
from the recorded letter, confidence and length, with the mean token probability as the only
logprob, and its subject stands in for the prompt.
"""

import argparse
import io
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple

import numpy as np
from populations import Draw, add_index_prefix
from released_version import extract_released_package
from text_workloads import WORKLOADS, Row, Workload, draw_sample, load_released_rows, load_rows
from threadpoolctl import threadpool_limits

from cascade import Router, TargetUnreachable
from cascade.data.labels.pair_identity import get_answer_keys
from cascade.data.splits import CAL
from cascade.workbench import read_pairs
from cascade.workbench.labelling import Bench

MAX_LOSS = 0.02
# The small model is nearly free, so that a fit refuses no share for saving too little.
OPTIONS = frozendict(stage="local_fast", c_small=1, c_large=100, max_loss=MAX_LOSS)
_LABEL_KEYS = ("small_correct", "large_correct")


class Outcome(NamedTuple):
    """One router on the future traffic of its draw."""

    kept_share: float
    is_miss: bool  # whether the true loss exceeds MAX_LOSS


def measure_outcome(rows: list[Row], draw: Draw, kept_indices: list[int]) -> Outcome:
    kept_rows = [rows[index] for index in np.intersect1d(kept_indices, draw.future_indices)]
    loss_count = sum(row["large_correct"] - row["small_correct"] for row in kept_rows)
    count = len(draw.future_indices)
    return Outcome(len(kept_rows) / count, loss_count / count > MAX_LOSS)


def list_drawn_fields(rows: list[Row], draw: Draw) -> list[tuple[int, Row]]:
    """Return the question and own fields of each pair. A repeated question is another prompt."""
    return [
        (
            index,
            {
                "id": str(position),
                "split": "cal" if position < len(draw.cal_indices) else "val",
                "prompt": add_index_prefix(rows[index]["prompt"], position),
            },
        )
        for position, index in enumerate([*draw.cal_indices.tolist(), *draw.val_indices.tolist()])
    ]


def add_constant_prefix(row: Row) -> Row:
    """Return `row` with a prompt that has the same features as a drawn pair's."""
    return row | {"prompt": add_index_prefix(row["prompt"], 0)}


def label_queue(bench: Bench, drawn_rows: list[Row], label_budget: int) -> None:
    """Label the cal prompts that the queue asks for, and then at most `label_budget` others."""

    def record_verdict(prompt_index: int) -> None:
        task = bench.get_task(prompt_index)
        row = drawn_rows[int(task.pairs[0].id)]
        labels = dict(zip(get_answer_keys(task.pairs[0]), map(row.get, _LABEL_KEYS), strict=True))
        answer_indices = bench.list_answer_indices(prompt_index)
        verdict = {index: bool(labels[task.answers[index]]) for index in answer_indices}
        bench.record_event(prompt_index, "verdict", verdict)

    def list_cal_prompts() -> list[int]:
        queue = bench.list_queue(len(drawn_rows))
        return [index for index in queue if bench.dataset.split[index] == CAL]

    while prompt_indices := list_cal_prompts():
        for prompt_index in prompt_indices:
            record_verdict(prompt_index)
    for prompt_index in bench.list_queue(label_budget):
        record_verdict(prompt_index)


def fit_draw(workload: Workload, rows: list[Row], draw: Draw, **options: Any) -> Router | None:
    """Label the drawn `rows` through the queue, and return the router if the fit finds one."""
    drawn_rows = [rows[index] | fields for index, fields in list_drawn_fields(rows, draw)]
    with (
        tempfile.TemporaryDirectory() as directory,
        threadpool_limits(1),
        redirect_stderr(io.StringIO()),  # progress bars
    ):
        pairs_path = Path(directory, "pairs.jsonl")
        with pairs_path.open("w") as file:
            for row in drawn_rows:
                print(json.dumps(row | dict.fromkeys(_LABEL_KEYS)), file=file)
        bench = Bench(
            read_pairs(pairs_path),
            labels=Path(directory, "labels.jsonl"),
            reviewer="simulation",
            signal="auto",
            extract=workload.extract,
            compare=workload.compare,
            **options,
        )
        label_queue(bench, drawn_rows, workload.label_budget)
        try:
            return bench.fit_router().router
        except TargetUnreachable:
            return None


def run_draw(workload: Workload, seed: int, val_sample: int | None) -> Outcome:
    rows, draw = load_rows(workload), draw_sample(workload, seed)
    sizing = {"val_sample": val_sample} if val_sample else {"label_budget": workload.label_budget}
    if (router := fit_draw(workload, rows, draw, **sizing, **OPTIONS)) is None:
        return Outcome(0.0, is_miss=False)
    kept_indices = [
        index
        for index in draw.future_indices.tolist()
        if rows[index]["finish_reason"] == "stop"  # the gate escalates a truncated answer
        and not router.escalates_row(add_constant_prefix(rows[index]))
    ]
    return measure_outcome(rows, draw, kept_indices)


def run_released_settings(workload: Workload, draws: list[Draw]) -> dict[str, list[list[int]]]:
    """Return the questions that version 0.1.0 keeps, by setting and draw; {} if it cannot run."""
    if (rows := load_released_rows(workload)) is None:
        return {}
    job = {
        "rows": [
            add_constant_prefix(row) | {"id": str(index), "label_source": "reference"}
            for index, row in enumerate(rows)
        ],
        "draws": [list_drawn_fields(rows, draw) for draw in draws],
        "options": dict(OPTIONS),
        "label_budget": workload.label_budget,
    }
    with extract_released_package() as directory:
        output = subprocess.check_output(
            [sys.executable, Path(__file__).with_name("released_method.py")],
            input=json.dumps(job).encode(),
            env=os.environ | {"PYTHONPATH": directory, "OPENBLAS_NUM_THREADS": "1"},
        )
    return json.loads(output)


def run_released_version(workload: Workload, draw_count: int) -> str:
    """Return the outcome of the setting with which version 0.1.0 keeps the most."""
    rows, draws = load_rows(workload), [draw_sample(workload, seed) for seed in range(draw_count)]
    outcomes = {
        setting: [measure_outcome(rows, *pair) for pair in zip(draws, kept_indices, strict=True)]
        for setting, kept_indices in run_released_settings(workload, draws).items()
    }
    if not outcomes:
        return "cannot run"
    best = max(outcomes, key=lambda name: fmean(item.kept_share for item in outcomes[name]))
    return f"{format_kept_share(outcomes[best])} ({best}); {format_misses(outcomes[best])} missed"


def format_kept_share(outcomes: list[Outcome]) -> str:
    """Return the mean and its standard error."""
    shares = [outcome.kept_share for outcome in outcomes]
    standard_error = f" ± {stdev(shares) / len(shares) ** 0.5:.3f}" if len(shares) > 1 else ""
    return f"{fmean(shares):.3f}{standard_error}"


def format_misses(outcomes: list[Outcome]) -> str:
    return f"{sum(outcome.is_miss for outcome in outcomes)} of {len(outcomes)}"


def format_target(outcomes: list[Outcome], target: float | None) -> str:
    if target is None:
        return "none"
    is_met = fmean(outcome.kept_share for outcome in outcomes) >= target
    return f"{target:.2f}, {'met' if is_met else 'NOT met'}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=12)
    parser.add_argument("--workload", default="", help="only the rows whose name contains this")
    parser.add_argument("--val-sample", type=int, help="a fixed size, in place of label_budget")
    parser.add_argument("--skip-released", action="store_true", help="do not run version 0.1.0")
    parser.add_argument("--workers", type=int, default=os.process_cpu_count())
    arguments = parser.parse_args()
    workloads = [workload for workload in WORKLOADS if arguments.workload in workload.name]
    if not workloads or arguments.draws < 1:
        parser.error("--workload must match a row, and --draws must be at least 1")

    print("| Workload | Share kept | Target | Misses | Version 0.1.0 at its best setting |")
    print("|---|---|---|---|---|")
    with ProcessPoolExecutor(arguments.workers) as executor:
        jobs = [
            (
                workload,
                arguments.skip_released
                or executor.submit(run_released_version, workload, arguments.draws),
                [
                    executor.submit(run_draw, workload, seed, arguments.val_sample)
                    for seed in range(arguments.draws)
                ],
            )
            for workload in workloads
        ]
        for workload, released_future, futures in jobs:
            outcomes = [future.result() for future in futures]
            cells = (
                workload.name,
                format_kept_share(outcomes),
                format_target(outcomes, workload.target),
                format_misses(outcomes),
                "not run" if arguments.skip_released else released_future.result(),
            )
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
