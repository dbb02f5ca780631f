"""Measure the peak memory and CPU time of `cascade import` on a month of LiteLLM logs.

The log goes through a named pipe, because it would take 30 GB on disk. The sample takes 4 GB.
"""

import argparse
import json
import os
import sys
import tempfile
import threading
from pathlib import Path

from process_usage import measure_process

SAMPLE_RATE = 0.05
MAX_MEMORY_MB = 1000
START_TIMESTAMP = 1_798_761_600  # 2027-01-01
MONTH_SECONDS = 30 * 86_400
ANSWER_TOKENS = 500
CONFIG = """
[openai_compat]
base_url = "http://127.0.0.1:8081/v1"
[router]
fast_model = "small"
strong_model = "large"
"""


def write_log(path: Path, request_count: int, prompt_bytes: int) -> None:
    """Write `request_count` records, of which every 100th is a failure."""
    message = {"role": "assistant", "content": "word " * ANSWER_TOKENS}
    record = {
        "id": "chatcmpl-%(index)d",
        "call_type": "acompletion",
        "status": "%(status)s",
        "startTime": "%(time).3f",
        "model": "large",
        "messages": [
            {"role": "system", "content": "Summarize the ticket."},
            {"role": "user", "content": "Ticket %(index)d: " + "text " * (prompt_bytes // 5)},
        ],
        "model_parameters": {"temperature": 0},
        "response": {
            "model": "large-2026-04-14",
            "choices": [{"message": message, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": prompt_bytes // 4, "completion_tokens": ANSWER_TOKENS},
        },
    }
    template = json.dumps(record).encode() + b"\n"
    with path.open("wb", buffering=1 << 20) as file:
        for index in range(request_count):
            status = b"success" if index % 100 else b"failure"
            time = START_TIMESTAMP + MONTH_SECONDS * index / request_count
            file.write(template % {b"index": index, b"status": status, b"time": time})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=3_000_000)
    parser.add_argument("--prompt-bytes", type=int, default=8000)
    arguments = parser.parse_args()
    sample_size = round(SAMPLE_RATE * arguments.requests)
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "inference.toml").write_text(CONFIG)
        log_path = Path(directory, "litellm.jsonl")
        os.mkfifo(log_path)
        log_arguments = log_path, arguments.requests, arguments.prompt_bytes
        threading.Thread(target=write_log, args=log_arguments, daemon=True).start()
        command = [sys.executable, "-m", "cascade", "import", log_path.name]
        usage = measure_process([*command, f"--sample-size={sample_size}"], Path(directory))
    print(usage.stdout.decode())
    print(
        f"import, {sample_size:,} of {arguments.requests:,} requests with prompts of "
        f"{arguments.prompt_bytes:,} bytes: {usage.cpu_seconds:.0f} s of CPU, "
        f"{usage.peak_memory_mb:.0f} MB at peak (target: {MAX_MEMORY_MB:,} MB)"
    )


if __name__ == "__main__":
    main()
