"""Measure the CPU time and peak memory of `cascade monitor` on long rows.

"routers" monitors 3,000 rows with a learned router from few pairs and with one from many, against
version 0.1.0. "month" monitors a month of logs. These go through a named pipe, because they would
take 125 GB on disk. The sampled rows take 14 GB of temporary files.
"""

import argparse
import fcntl
import os
import random
import tempfile
from collections.abc import Callable
from datetime import timedelta
from multiprocessing import Process
from pathlib import Path

import msgspec
from long_rows import NEWER_PAIR_KEYS, START_TIME, LongRowGenerator, omit_keys
from real_sizes import FIT_FLAGS, measure_python
from released_version import extract_released_package
from scale import write_jsonl

lazy from cascade.router.model import Router

SMALL_PAIR_COUNT = 2000
LOG_ROW_COUNT = 3000
SAMPLE_RATE = 0.05
MAX_MEMORY_MB = 1000
LIVE_START_TIME = START_TIME + timedelta(days=30)
FIT_ARGUMENTS = (
    f"-m cascade fit {FIT_FLAGS} --signal learned --accept-labels reference --out r.json"
)
MONITOR_ARGUMENTS = "-m cascade monitor --logs log.jsonl --router r.json"
_TEMPLATE_COUNT = 1000
_ID_PLACEHOLDER, _TIME_PLACEHOLDER = "<id>", "<time>"
_PIPE_BYTES = 1 << 20


def write_pairs(directory: Path, pair_count: int) -> None:
    """Write pairs with only the keys that version 0.1.0 records."""
    pairs = LongRowGenerator().generate_pairs(pair_count)
    rows = (omit_keys(row, NEWER_PAIR_KEYS) for row in pairs)
    write_jsonl(directory / "pairs.jsonl", rows)


def write_sampled_log(directory: Path) -> None:
    """Write rows that name no router, so that the monitor scores each kept answer again."""
    requests = LongRowGenerator(1, "live").generate_requests(LOG_ROW_COUNT // 2, LIVE_START_TIME)
    rows = (
        row | {"sampled": True}
        for small, large in requests
        for row in (small | {"escalated": small["u"] > 0.3}, large)
    )
    write_jsonl(directory / "log.jsonl", rows)


def write_month_log(directory: Path, request_count: int) -> None:
    """Write the rows of a gate. They repeat a few texts, but each has its own id and prompt."""
    router = Router.load(directory / "r.json")
    templates = []
    for small, large in LongRowGenerator(1).generate_requests(_TEMPLATE_COUNT):
        is_escalated = router.escalates_row(msgspec.json.decode(msgspec.json.encode(small)))
        shared = {
            "request_id": _ID_PLACEHOLDER,
            "prompt": _ID_PLACEHOLDER + small["prompt"],
            "time": _TIME_PLACEHOLDER,
            "router_id": router.fit_id,
        }
        small |= shared | {"id": f"{_ID_PLACEHOLDER}-local-fast", "escalated": is_escalated}
        large |= shared | {"id": f"{_ID_PLACEHOLDER}-local-strong"}
        shadow = large if is_escalated else large | {"shadow": True}
        templates.append(
            [
                _encode_template([small, large] if is_escalated else [small], is_sampled=False),
                _encode_template([small, shadow], is_sampled=True),
            ]
        )
    rng, interval = random.Random(0), timedelta(days=30) / request_count
    with (directory / "log.jsonl").open("wb", buffering=_PIPE_BYTES) as pipe:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        for index in range(request_count):
            time = (LIVE_START_TIME + index * interval).isoformat(timespec="milliseconds")
            template = rng.choice(templates)[rng.random() < SAMPLE_RATE]
            pipe.write(template % {b"id": b"%036x" % index, b"time": time.encode()})


def _encode_template(rows: list[dict], *, is_sampled: bool) -> bytes:
    content = b"".join(msgspec.json.encode(row | {"sampled": is_sampled}) + b"\n" for row in rows)
    content = content.replace(b"%", b"%%").replace(_ID_PLACEHOLDER.encode(), b"%(id)b")
    return content.replace(_TIME_PLACEHOLDER.encode(), b"%(time)b")


def start_writer(write_rows: Callable[..., None], *arguments: object) -> Process:
    """Generate rows in another process, because a child's peak memory includes this one's."""
    process = Process(target=write_rows, args=arguments, daemon=True)
    process.start()
    return process


def compare_routers(pair_count: int) -> None:
    print(f"| `monitor` on {LOG_ROW_COUNT:,} rows | 0.1.0 | Now |\n|---|---|---|")
    with extract_released_package() as released_path, tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        start_writer(write_sampled_log, directory).join()
        for count in (SMALL_PAIR_COUNT, pair_count):
            start_writer(write_pairs, directory, count).join()
            usages = []
            for python_path in (released_path, ""):
                (directory / "r.json").unlink(missing_ok=True)
                measure_python(FIT_ARGUMENTS, directory, python_path)
                usages.append(measure_python(MONITOR_ARGUMENTS, directory, python_path))
            print(f"| Router from {count:,} pairs | {usages[0]} | {usages[1]} |", flush=True)


def measure_month(request_count: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        start_writer(write_pairs, directory, SMALL_PAIR_COUNT).join()
        measure_python(FIT_ARGUMENTS, directory)
        os.mkfifo(directory / "log.jsonl")
        writer = start_writer(write_month_log, directory, request_count)
        usage = measure_python(MONITOR_ARGUMENTS, directory)
        writer.join()
    if writer.exitcode:
        raise SystemExit(
            f"The log is incomplete, because its writer exited with {writer.exitcode}."
        )
    print(
        f"monitor, {request_count:,} requests with {SAMPLE_RATE:.0%} sampled: {usage} "
        f"(target: {MAX_MEMORY_MB:,} MB)"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=30_000, help="default: %(default)s")
    parser.add_argument("--requests", type=int, default=3_000_000, help="default: %(default)s")
    parser.add_argument("--only", choices=("routers", "month"))
    arguments = parser.parse_args()
    if arguments.only != "month":
        compare_routers(arguments.pairs)
    if arguments.only != "routers":
        measure_month(arguments.requests)


if __name__ == "__main__":
    main()
