"""Measure the time and peak memory of each step through each interface, and of ucci-router.

python benchmarks/scale.py [--only fit|pair|interfaces]
"""

import argparse
import random
import shlex
import sys
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from contextlib import chdir
from itertools import product
from pathlib import Path
from typing import NamedTuple

import msgspec
from process_usage import measure_process

BIN_DIRECTORY = Path(sys.executable).parent
REPEATS_BY_FIT_SIZE = {600: 7, 10_000: 5, 100_000: 3, 1_000_000: 1}
PAIRING_SIZES = (1000, 100_000, 1_000_000)
INTERFACE_SIZES = (1000, 10_000, 100_000)
WORDS = [f"word{index}" for index in range(3000)]
NON_TEXT_KEYS = ("id", "stage", "u", "small_correct", "large_correct", "label_source", "split")
COST_FLAGS = "--c-small 1 --c-large 10"
FIT_COMMAND = f"cascade fit --data pairs.jsonl --stage local_fast {COST_FLAGS} --out router.json"
UCCI_COMMANDS = (
    f"ucci fit --data pairs.jsonl --tau 0.9 {COST_FLAGS} --cost-model sequential --out u.json",
    "ucci evaluate --data pairs.jsonl --router u.json --split test",
)
PAIR_COMMAND = "cascade pair --observations log.jsonl --stage local_fast --out out.jsonl"
FIT_SCRIPT = (
    "from cascade.workbench import fit, read_pairs; "
    "result = fit(read_pairs('pairs.jsonl'), stage='local_fast', max_loss=0.05, c_small=1, "
    "c_large=10); result.export('router.json'); print(result)"
)
INTERFACE_COMMANDS = {
    "preview": "cascade preview --data pairs.jsonl --stage local_fast",
    "fit --signal learned": f"{FIT_COMMAND} --max-loss 0.05 --signal learned",
    "fit --max-loss": f"{FIT_COMMAND} --max-loss 0.05",
    "fit, Python API": shlex.join(["python", "-c", FIT_SCRIPT]),
    "report": "cascade report --router router.json --out report.html",
    "03_split": "cascade run 03_split -p observations_path log.jsonl -p pairs_path out.jsonl",
    "04_fit": "cascade run 04_fit -p pairs_path pairs.jsonl -p max_loss 0.05",
    "05_evaluate": "cascade run 05_evaluate",
    "06_monitor": "cascade run 06_monitor -p logs log.jsonl",
}


class Measurement(NamedTuple):
    seconds: float
    peak_memory_mb: float

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.peak_memory_mb:,.0f} MB"


def generate_pairs(pair_count: int) -> Iterator[dict]:
    """Yield labelled pairs with 20-word prompts and 3-word answers."""
    rng = random.Random(pair_count)
    for _ in range(pair_count):
        request_id = str(uuid.UUID(int=rng.getrandbits(128)))
        u = rng.betavariate(1, 3)
        small_correct = int(rng.random() > u**2)
        large_correct = int(rng.random() < 0.97)
        correct_answer = " ".join(rng.choices(WORDS, k=3))
        wrong_small_answer = " ".join(rng.choices(WORDS, k=3))
        wrong_large_answer = " ".join(rng.choices(WORDS, k=3))
        yield {
            "id": f"{request_id}-local-fast",
            "request_id": request_id,
            "stage": "local_fast",
            "system_prompt": "",
            "prompt": " ".join(rng.choices(WORDS, k=20)),
            "u": u,
            "answer": correct_answer if small_correct else wrong_small_answer,
            "large_answer": correct_answer if large_correct else wrong_large_answer,
            "small_model": "small",
            "large_model": "large",
            "small_latency_ms": 80,
            "large_latency_ms": 240,
            "small_correct": small_correct,
            "large_correct": large_correct,
            "label_source": "human",
            "split": rng.choice(("cal", "val", "val", "test")),
        }


def generate_observations(request_count: int) -> Iterator[dict]:
    """Yield the two log rows of each pair from `generate_pairs`."""
    for pair in generate_pairs(request_count):
        for stage, model, answer_key in (
            ("local_fast", "small", "answer"),
            ("local_strong", "large", "large_answer"),
        ):
            yield {
                "id": f"{pair['request_id']}-{stage.replace('_', '-')}",
                "request_id": pair["request_id"],
                "stage": stage,
                "model_id": model,
                "system_prompt": "",
                "prompt": pair["prompt"],
                "answer": pair[answer_key],
                "u": pair["u"],
                "generation_time_ms": pair[f"{model}_latency_ms"],
                "top2_logprobs": [[-0.0123456, -5.123456]] * 8 if model == "small" else None,
            }


def write_jsonl(path: str | Path, rows: Iterable[dict]) -> None:
    with Path(path).open("wb") as file:
        file.writelines(msgspec.json.encode(row) + b"\n" for row in rows)


def measure_command(command: str, repeat_count: int = 1) -> Measurement:
    """Return the fastest of `repeat_count` runs of a program in this virtual environment."""
    program, *arguments = shlex.split(command)
    usages = [measure_process([BIN_DIRECTORY / program, *arguments]) for _ in range(repeat_count)]
    return min(Measurement(usage.wall_seconds, usage.peak_memory_mb) for usage in usages)


def print_measurement(name: str, measurement: Measurement) -> None:
    seconds, peak_memory_mb = measurement
    print(f"| {name} | {seconds:.2f} s | {peak_memory_mb:,.0f} MB |", flush=True)


def compare_fit_with_ucci() -> None:
    print("| Rows | cascade fit | ucci fit + evaluate | Faster by | Peak memory |")
    print("|---|---|---|---|---|")
    for has_text, (row_count, repeat_count) in product((True, False), REPEATS_BY_FIT_SIZE.items()):
        pairs = generate_pairs(row_count)
        if not has_text:
            pairs = ({key: pair[key] for key in NON_TEXT_KEYS} for pair in pairs)
        write_jsonl("pairs.jsonl", pairs)
        cascade = measure_command(f"{FIT_COMMAND} --tau 0.9", repeat_count)
        ucci_steps = [measure_command(command, repeat_count) for command in UCCI_COMMANDS]
        ucci = Measurement(
            seconds=sum(step.seconds for step in ucci_steps),
            peak_memory_mb=max(step.peak_memory_mb for step in ucci_steps),
        )
        print(
            f"| {row_count:,}, {'with text' if has_text else 'scores and labels only'} "
            f"| {cascade} | {ucci} | {ucci.seconds / cascade.seconds:.1f}x "
            f"| {cascade.peak_memory_mb / ucci.peak_memory_mb:.2f} of ucci's |",
            flush=True,
        )


def measure_pairing() -> None:
    for request_count in PAIRING_SIZES:
        write_jsonl("log.jsonl", generate_observations(request_count))
        Path("out.jsonl").unlink(missing_ok=True)
        for name in ("pair", "pair again, merging"):
            print_measurement(f"{name}, {request_count:,} requests", measure_command(PAIR_COMMAND))


def measure_interfaces() -> None:
    for command in ("cascade --help", "ucci --help"):
        print_measurement(command, measure_command(command, repeat_count=7))
    measure_command("cascade init .")
    for row_count in INTERFACE_SIZES:
        write_jsonl("pairs.jsonl", generate_pairs(row_count))
        # The monitor skips requests that the fit used, so the live log has other request IDs.
        live_rows = (
            row | {"request_id": f"live-{row['request_id']}"}
            for row in generate_observations(row_count)
        )
        write_jsonl("log.jsonl", live_rows)
        Path("out.jsonl").unlink(missing_ok=True)
        for name, command in INTERFACE_COMMANDS.items():
            print_measurement(f"{name}, {row_count:,} rows", measure_command(command))


def main() -> None:
    benchmarks = {
        "fit": compare_fit_with_ucci,
        "pair": measure_pairing,
        "interfaces": measure_interfaces,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=benchmarks)
    selected_name = parser.parse_args().only
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for name, run_benchmark in benchmarks.items():
            if selected_name in (None, name):
                print()
                run_benchmark()


if __name__ == "__main__":
    main()
