"""Run a command, and measure its time and peak memory."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class ProcessUsage(NamedTuple):
    wall_seconds: float
    cpu_seconds: float
    peak_memory_mb: float  # at least that of the calling process
    stdout: bytes

    def __str__(self) -> str:
        return f"{self.cpu_seconds:.1f} s, {self.peak_memory_mb:,.0f} MB"


def measure_process(
    command: Sequence[str | Path],
    directory: Path | None = None,
    environment: Mapping[str, str] = frozendict(),
) -> ProcessUsage:
    """Run `command` in `directory`, with `environment` added. Exit if it fails."""
    with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=directory, env={**os.environ, **environment}, stdout=stdout, stderr=stderr
        )
        _, process.returncode, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start_time
        stdout.seek(0)
        stderr.seek(0)
        if process.returncode:
            output = (stdout.read() + stderr.read()).decode()
            sys.exit(f"`{shlex.join(map(str, command))}` failed:\n{output}")
        cpu_seconds = usage.ru_utime + usage.ru_stime
        return ProcessUsage(wall_seconds, cpu_seconds, usage.ru_maxrss / 1024, stdout.read())
