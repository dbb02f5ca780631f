"""Measure `cascade savings` on 1,000,000 runs, beside version 0.1.0.

python benchmarks/savings_scale.py
"""

import argparse
import json
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from datetime import UTC, datetime
from math import isclose
from pathlib import Path
from statistics import median
from typing import Any

from process_usage import ProcessUsage, measure_process
from released_version import extract_released_package

PACKAGE_DIRECTORY = str(Path(__file__).resolve().parent.parent)
HISTORY_SECONDS = 90 * 86_400
SEED_RUN_COUNT = 500
MAX_CPU_SECONDS = 1
MAX_MEGABYTES = 100
CONFIG = "".join(
    f"[dollars.models.{name}]\ncapability = {capability}\n"
    f"price_input = {price}\nprice_output = {5 * price}\n"
    for capability, (name, price) in enumerate({"small": 1, "middle": 3, "large": 5}.items())
)
# Either version runs this. 1% of the runs stay open, and 2% have no token counts.
SEED_SCRIPT = f"""
import random, sys
from cascade.dollars import Call, DollarRouter, Tokens
generator = random.Random(0)
with DollarRouter(oracle=sys.argv[1]) as router:
    for index in range({SEED_RUN_COUNT}):
        decision = router.route(generator.choice(["fix it", "refactor it", "design it"]))
        tokens = Tokens(input=generator.randint(50, 5000), output=generator.randint(10, 900))
        if index % 100:
            call = Call(decision.model, tokens if index % 50 != 1 else None)
            router.finish(decision.number, [call])
            router.record_outcome(decision.number, generator.random() < 0.9)
"""


def run_python(package_directory: str, directory: Path, *arguments: str) -> ProcessUsage:
    # Both versions get cached bytecode, as they would after an install with pip.
    environment = {
        "PYTHONPATH": package_directory,
        "PYTHONPYCACHEPREFIX": str(directory / "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    return measure_process([sys.executable, *arguments], directory, environment)


def create_oracle(package_directory: str, path: Path, run_count: int) -> None:
    """Let the package write `SEED_RUN_COUNT` runs, and repeat its rows over 90 days."""
    run_python(package_directory, path.parent, "-c", SEED_SCRIPT, str(path))
    with closing(sqlite3.connect(path)) as connection, connection:
        columns = ", ".join(
            row[1] for row in connection.execute("PRAGMA table_info(runs)") if row[0]
        )
        for _ in range(run_count // SEED_RUN_COUNT - 1):
            connection.execute(
                f"INSERT INTO runs ({columns}) SELECT {columns} FROM runs WHERE id <= ?",
                [SEED_RUN_COUNT],
            )
        connection.execute(
            "UPDATE runs SET created = ? + id * ?",
            [time.time() - HISTORY_SECONDS, HISTORY_SECONDS / run_count],
        )


def measure_savings(
    name: str, package_directory: str, path: Path, *flags: str, round_count: int = 3
) -> dict[str, Any]:
    """Print a row of the table, and return the command's JSON document."""
    arguments = ("-m", "cascade", "savings", "--json", "--oracle", str(path), *flags)
    run_python(package_directory, path.parent, "-m", "cascade", "savings", "--oracle", "missing")
    rounds = [run_python(package_directory, path.parent, *arguments) for _ in range(round_count)]
    cpu_seconds = median(measurement.cpu_seconds for measurement in rounds)
    megabytes = max(measurement.peak_memory_mb for measurement in rounds)
    document = json.loads(rounds[0].stdout)
    print(f"| {name} | {document['tasks']:,} | {cpu_seconds:.2f} | {megabytes:.0f} |", flush=True)
    return document


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1_000_000)
    run_count = parser.parse_args().runs
    since = datetime.fromtimestamp(time.time() - HISTORY_SECONDS / 3, UTC).date().isoformat()
    with tempfile.TemporaryDirectory() as directory, extract_released_package() as released:
        Path(directory, "inference.toml").write_text(CONFIG)
        old_path, new_path = Path(directory, "old.sqlite"), Path(directory, "new.sqlite")
        create_oracle(released, old_path, run_count)
        create_oracle(PACKAGE_DIRECTORY, new_path, run_count)
        print("| `cascade savings` | Priced runs | CPU, s | Peak memory, MB |\n|---|---|---|---|")
        expected = measure_savings("0.1.0", released, old_path, round_count=1)
        for name, path in (("Current, oracle of 0.1.0", old_path), ("Current", new_path)):
            actual = measure_savings(name, PACKAGE_DIRECTORY, path)
            for key in ("tasks", "cost", "baseline_cost"):
                if not isclose(actual[key], expected[key]):
                    sys.exit(f"{key} is {actual[key]}, but {expected[key]} in 0.1.0.")
            measure_savings(f"{name}, last 30 days", PACKAGE_DIRECTORY, path, "--since", since)
        flags = ("--baseline", "middle")
        measure_savings(
            "Current, another baseline", PACKAGE_DIRECTORY, new_path, *flags, round_count=1
        )
    print(f"\nTarget: {MAX_CPU_SECONDS} s and {MAX_MEGABYTES} MB.")


if __name__ == "__main__":
    main()
