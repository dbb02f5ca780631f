"""Start and stop the loopback servers of the serving benchmarks."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx

STARTUP_TIMEOUT_SECONDS = 120
PORT_PLACEHOLDER = "PORT"
ROUTER_DOCUMENT = {
    "format": "ucci-router",
    "version": 1,
    "calibrator": {"x": [step / 40 for step in range(41)], "y": [step / 40 for step in range(41)]},
    "theta": 0.5,
    "c_small": 1,
    "c_large": 10,
    "cost_model": "sequential",
}


class ServerProcess(NamedTuple):
    base_url: str
    process: subprocess.Popen[bytes]


@contextmanager
def run_server(
    command: Sequence[object], directory: Path, **environment: str
) -> Iterator[ServerProcess]:
    """Run `command` in `directory`, with a free port substituted for `PORT_PLACEHOLDER`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    arguments = [str(port if argument == PORT_PLACEHOLDER else argument) for argument in command]
    base_url = f"http://127.0.0.1:{port}/v1"
    output_path = directory / f"{port}.out"
    with (
        output_path.open("wb") as output,
        subprocess.Popen(
            arguments, cwd=directory, env=os.environ | environment, stdout=output, stderr=output
        ) as process,
    ):
        try:
            deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
            while not _is_responding(f"{base_url}/models"):
                if process.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{arguments} did not start:\n{output_path.read_text()}")
                time.sleep(0.2)
            yield ServerProcess(base_url, process)
        finally:
            process.terminate()


def _is_responding(url: str) -> bool:
    try:
        httpx.get(url)
    except httpx.TransportError:
        return False
    return True


def build_upstream_command(fault_rate: float = 0.0) -> list[object]:
    script_path = Path(__file__).resolve().with_name("scripted_upstream.py")
    return [sys.executable, script_path, PORT_PLACEHOLDER, fault_rate]


def prepare_gate(directory: Path, upstream_url: str, extra_config: str = "") -> list[object]:
    """Write a gate's router file and config, and return the command that serves them.

    `extra_config` is appended to the config, whose last table is [router].
    """
    (directory / "router.json").write_text(json.dumps(ROUTER_DOCUMENT))
    (directory / "inference.toml").write_text(
        f'[openai_compat]\nbase_url = "{upstream_url}"\ntimeout_seconds = 2\n'
        '[router]\nfast_model = "small"\nstrong_model = "large"\n'
        f'ucci_fast_router = "router.json"\n{extra_config}'
    )
    return [sys.executable, "-m", "cascade", "serve", "--port", PORT_PLACEHOLDER]
