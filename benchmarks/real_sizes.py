"""Measure the CPU time and peak memory of each step on long rows, against version 0.1.0.

Both versions read the same files, which have only the keys that 0.1.0 records. `--with-tokens`
adds each token's text and logprob, which `collect` now records too, and runs only this version.
"""

import argparse
import compileall
import random
import shlex
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from long_rows import NEWER_PAIR_KEYS, LongRowGenerator, Row, omit_keys
from process_usage import ProcessUsage, measure_process
from released_version import extract_released_package
from scale import write_jsonl

lazy from cascade.data.labels.pair_identity import compute_pair_digest
lazy from cascade.schemas.pair import Pair

LABELS_PER_PAIR = 5 / 3
DISPUTE_RATE = 0.002
FIT_FLAGS = "--data pairs.jsonl --stage local_fast --c-small 1 --c-large 10 --max-loss 0.05"
LABEL_FLAGS = "--labels labels.jsonl"
OPEN_WIDGET_SCRIPT = """
from cascade.workbench import read_pairs
from cascade.workbench.labelling import Bench, BenchWidget

options = dict(stage="local_fast", c_small=1, c_large=10, max_loss=0.05)
bench = Bench(read_pairs("pairs.jsonl"), labels="labels.jsonl", reviewer="d", **options)
widget = BenchWidget(bench)
responses = []
widget.send = responses.append
request = dict(requestId=1, method="getState", reviewer="d", queueName="second")
released_request = dict(request=1, kind="state", arguments=dict(queue="second"))
widget._handle_custom_msg(request | released_request, [])
assert len(str(responses)) > 50_000, responses
"""
ARGUMENTS_BY_STEP = {
    "fit --labels": f"-m cascade fit {FIT_FLAGS} {LABEL_FLAGS} --out router.json",
    "sheet export": f"-m cascade sheet export {FIT_FLAGS} --labels new-labels.jsonl "
    "--val-sample 1000 --reviewer c --out sheet.xlsx",
    "agreement": f"-m cascade agreement --data pairs.jsonl {LABEL_FLAGS}",
    "fit --signal learned": f"-m cascade fit {FIT_FLAGS} --signal learned "
    "--accept-labels reference --out learned.json",
    "report": "-m cascade report --router learned.json --out report.html",
    "open the widget": shlex.join(["-c", OPEN_WIDGET_SCRIPT]),
    "pair": "-m cascade pair --observations log.jsonl --stage local_fast --out out.jsonl",
}
INPUT_NAMES = ("pairs.jsonl", "log.jsonl", "labels.jsonl")
# Idle BLAS threads, and compiling modules in every run, would count as CPU time.
_ENVIRONMENT = frozendict(OPENBLAS_NUM_THREADS="1", PYTHONDONTWRITEBYTECODE="")


def write_inputs(directory: Path, pair_count: int, omitted_keys: tuple[str, ...]) -> None:
    """Write `INPUT_NAMES`. One script labels every pair, and a second one most of them again."""
    rng = random.Random(0)
    events: list[Row] = []

    def iter_pairs() -> Iterator[Row]:
        for index, row in enumerate(LongRowGenerator().generate_pairs(pair_count)):
            event = {key: row[key] for key in ("id", "small_correct", "large_correct")}
            event["digest"] = compute_pair_digest(Pair(**row))
            events.append(event | {"reviewer": "script-a", "event": f"a{index}"})
            if index < round((LABELS_PER_PAIR - 1) * pair_count):
                event["small_correct"] ^= row["split"] == "val" and rng.random() < DISPUTE_RATE
                events.append(event | {"reviewer": "script-b", "event": f"b{index}"})
            yield omit_keys(row, omitted_keys)

    write_jsonl(directory / "pairs.jsonl", iter_pairs())
    write_jsonl(directory / "labels.jsonl", events)
    requests = LongRowGenerator().generate_requests(pair_count)
    write_jsonl(
        directory / "log.jsonl", (omit_keys(row, omitted_keys) for rows in requests for row in rows)
    )


def measure_python(arguments: str, directory: Path, python_path: str = "") -> ProcessUsage:
    """Run this interpreter with `arguments` in `directory`, and return the resources it used."""
    command = [sys.executable, *shlex.split(arguments)]
    return measure_process(command, directory, _ENVIRONMENT | {"PYTHONPATH": python_path})


def measure_steps(
    step_names: list[str], pair_count: int, omitted_keys: tuple[str, ...], python_paths: list[str]
) -> Iterator[list[ProcessUsage]]:
    """Yield the usage of every step for each of `python_paths`, all on the same inputs."""
    with tempfile.TemporaryDirectory() as input_directory:
        # A child's peak memory includes this process's, so the rows are generated elsewhere.
        with ProcessPoolExecutor(1) as executor:
            executor.submit(write_inputs, Path(input_directory), pair_count, omitted_keys).result()
        for python_path in python_paths:
            with tempfile.TemporaryDirectory() as directory:
                for name in INPUT_NAMES:
                    Path(directory, name).hardlink_to(Path(input_directory, name))
                yield [
                    measure_python(ARGUMENTS_BY_STEP[name], Path(directory), python_path)
                    for name in step_names
                ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=30_000, help="default: %(default)s")
    parser.add_argument(
        "--only", nargs="+", choices=ARGUMENTS_BY_STEP, help="report needs the learned fit"
    )
    parser.add_argument("--with-tokens", action="store_true", help="use the rows of this version")
    arguments = parser.parse_args()
    step_names, pair_count = arguments.only or list(ARGUMENTS_BY_STEP), arguments.pairs
    print(f"{pair_count:,} pairs and {round(LABELS_PER_PAIR * pair_count):,} labels.\n")
    if arguments.with_tokens:
        (usages,) = measure_steps(step_names, pair_count, (), [""])
        print("| Step | Now, with token texts |\n|---|---|")
        for name, usage in zip(step_names, usages, strict=True):
            print(f"| {name} | {usage} |")
        return
    with extract_released_package() as released_path:
        compileall.compile_dir(released_path, quiet=1)
        columns = list(measure_steps(step_names, pair_count, NEWER_PAIR_KEYS, [released_path, ""]))
    print("| Step | 0.1.0 | Now | CPU time, of 0.1.0's |\n|---|---|---|---|")
    for name, released, current in zip(step_names, *columns, strict=True):
        ratio = current.cpu_seconds / released.cpu_seconds
        print(f"| {name} | {released} | {current} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
