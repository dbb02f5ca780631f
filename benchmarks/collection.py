"""Measure how fully `cascade collect` utilizes a scripted server with variable response times."""

import random
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from helpers.model_server import make_completion, run_scripted_server

PROMPT_COUNT = 400
MEDIAN_RESPONSE_SECONDS = 0.1
SLOT_COUNTS = (4, 8)
MIN_UTILIZATION = 0.9


def measure_utilization(slot_count: int) -> float:
    """Return the busy fraction of the server's slots, from the first request to the last response.

    The logprobs check at the start of the collection is included.
    """
    rng = random.Random(slot_count)
    free_slots = threading.Semaphore(slot_count)
    busy_intervals = []

    def handle_request(request: dict) -> dict:
        with free_slots:
            start_time = time.perf_counter()
            time.sleep(MEDIAN_RESPONSE_SECONDS * rng.lognormvariate(0, 0.8))
            busy_intervals.append((start_time, time.perf_counter()))
        return make_completion(model=request["model"])

    with run_scripted_server(handle_request) as url, tempfile.TemporaryDirectory() as directory:
        prompts = "".join(f"Prompt {index}\n" for index in range(PROMPT_COUNT))
        Path(directory, "prompts.txt").write_text(prompts)
        Path(directory, "inference.toml").write_text(
            f'[openai_compat]\nbase_url = "{url}"\n[router]\nfast_model = "a"\nstrong_model = "b"\n'
        )
        command = [sys.executable, "-m", "cascade", "collect", "--prompts", "prompts.txt"]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)
    start_times, end_times = zip(*busy_intervals, strict=True)
    busy_seconds = sum(end - start for start, end in busy_intervals)
    return busy_seconds / (slot_count * (max(end_times) - min(start_times)))


def main() -> None:
    for slot_count in SLOT_COUNTS:
        print(
            f"{slot_count} slots, default concurrency: {measure_utilization(slot_count):.1%} busy "
            f"(target: {MIN_UTILIZATION:.0%})"
        )


if __name__ == "__main__":
    main()
