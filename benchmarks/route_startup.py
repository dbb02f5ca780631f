"""Time `cascade route`, with a small and a large oracle, against importing pandas and sklearn.

python benchmarks/route_startup.py
"""

import os
import random
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from statistics import median

from cascade.dollars import Call, DollarRouter, Tokens
from cascade.dollars.runs import SECONDS_PER_DAY

RUN_COUNT = 100_000
ROUND_COUNT = 15
HISTORY_DAYS = 90
MAX_TIME_RATIO = 0.25
TASK = "fix the broken parser"
BASELINE_NAME = "import pandas, sklearn"


def populate_oracle(config_path: Path, oracle_path: Path) -> None:
    """Insert `RUN_COUNT` runs, all in the task's category and within `memory_days`.

    That is the slowest case, because every run counts towards the decision.
    """
    rng = random.Random(0)
    current_time = time.time()
    with DollarRouter(config_path, oracle=oracle_path) as router:
        decision = router.route(TASK)
        calls = [Call(decision.model, Tokens(input=900, output=300))]
        template = router.finish(decision.number, calls)
        with router.run_store.open_transaction():
            for index in range(RUN_COUNT - 1):
                template.id, template.status, template.calls = 0, "open", []
                age_seconds = HISTORY_DAYS * SECONDS_PER_DAY * index / RUN_COUNT
                template.created_at = current_time - age_seconds
                template.model = template.chosen_candidate = rng.choice(list(router.catalog.models))
                with router.run_store.edit_run(router.run_store.insert_run(template)) as run:
                    run.status, run.calls = "finished", calls
                    run.success = rng.random() < 0.8


def delete_cached_quotes(oracle_path: Path) -> None:
    with closing(sqlite3.connect(oracle_path)) as connection, connection:
        connection.execute("DELETE FROM quotes")


def measure_commands(directory: Path) -> dict[str, float]:
    """Return the median seconds of each command, after one warm-up round."""
    config_path = directory / "inference.toml"
    config_path.write_text("[dollars]\n")
    large_oracle_path = directory / "large.sqlite"
    populate_oracle(config_path, large_oracle_path)
    # Every command gets cached bytecode, as it would after an install with pip.
    environment = os.environ | {"PYTHONPYCACHEPREFIX": str(directory / "bytecode")}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    route_arguments = ["-m", "cascade", "route", TASK, "--config", config_path, "--oracle"]
    large_arguments = [*route_arguments, large_oracle_path]
    arguments_by_name = {
        BASELINE_NAME: ["-c", "import pandas, sklearn"],
        "route, a few rows": [*route_arguments, directory / "small.sqlite"],
        f"route, {RUN_COUNT:,} rows, first of the day (loads the price list)": large_arguments,
        f"route, {RUN_COUNT:,} rows": large_arguments,
        f"route --json, {RUN_COUNT:,} rows": [*large_arguments, "--json"],
    }
    durations: dict[str, list[float]] = {name: [] for name in arguments_by_name}
    for _ in range(ROUND_COUNT + 1):
        delete_cached_quotes(large_oracle_path)
        for name, arguments in arguments_by_name.items():
            start_time = time.perf_counter()
            command = [sys.executable, *arguments]
            subprocess.run(command, env=environment, check=True, stdout=subprocess.DEVNULL)
            durations[name].append(time.perf_counter() - start_time)
    return {name: median(seconds[1:]) for name, seconds in durations.items()}


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        seconds_by_name = measure_commands(Path(directory))
    print(
        f"| Command | Median of {ROUND_COUNT}, s | Share of the imports (target {MAX_TIME_RATIO}) |"
    )
    print("|---|---|---|")
    for name, seconds in seconds_by_name.items():
        print(f"| {name} | {seconds:.3f} | {seconds / seconds_by_name[BASELINE_NAME]:.2f} |")


if __name__ == "__main__":
    main()
