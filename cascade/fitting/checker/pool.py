"""Call the checker in worker processes, so that a hang or a crash affects one answer only.

`multiprocessing` and `concurrent.futures` cannot end a single task, and they run the user's main
script again in each worker.
"""

import os
import signal
import subprocess
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from time import monotonic

from cascade.errors import InputError
from cascade.fitting.checker.protocol import Case, Outcome

_MAX_WORKER_COUNT = 8
_IMPORT_TIMEOUT_SECONDS = 120


class _Worker:
    """A process that has at most one case at a time. It is started again after a failure."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._process: subprocess.Popen[bytes] | None = None
        self._timeout_seconds = 0.0
        self.connection: Connection
        self.deadline = 0.0

    def _start_process(self) -> None:
        self.connection, worker_connection = Pipe()
        with worker_connection:
            descriptor = worker_connection.fileno()
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.worker", str(descriptor)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[descriptor],
                start_new_session=True,
            )
        reply: str | float = (
            f"checker = {str(self._name)!r}: importing its module ended the process, or took more "
            f"than {_IMPORT_TIMEOUT_SECONDS} seconds. Import it in Python to see why."
        )
        with suppress(EOFError, OSError):
            self.connection.send((self._name, sys.path))
            if self.connection.poll(_IMPORT_TIMEOUT_SECONDS):
                reply = self.connection.recv()
        if isinstance(reply, str):
            raise InputError(reply)
        self._timeout_seconds = reply

    def submit_case(self, case: Case) -> None:
        if self._process is None:
            self._start_process()
        with suppress(OSError):  # `poll_outcome` reports a process that has ended
            self.connection.send(case)
        self.deadline = monotonic() + self._timeout_seconds

    def poll_outcome(self) -> Outcome | None:
        """Return the outcome of the submitted case, or None if the call is still in time."""
        try:
            if self.connection.poll():
                outcome: Outcome = self.connection.recv()
                return outcome
            if monotonic() < self.deadline:
                return None
            failure = f"exceeded timeout_seconds={self._timeout_seconds:g}"
        except EOFError, OSError:
            failure = "ended its process"
        self.kill_process()
        return Outcome(failure=failure)

    def kill_process(self) -> None:
        """End the process, and any that the checker started."""
        if self._process is not None:
            with suppress(ProcessLookupError, PermissionError):  # the group has no live process
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()
            self._process = None
            self.connection.close()


def run_checker[Key](name: str, cases: Iterable[tuple[Key, Case]]) -> Iterator[tuple[Key, Outcome]]:
    """Yield the key and the outcome of each case, in order of completion.

    Raises `InputError` if the function `name` is not trusted or cannot be imported.
    """
    workers = [_Worker(name) for _ in range(min(os.process_cpu_count() or 1, _MAX_WORKER_COUNT))]
    pending_cases = iter(cases)
    key_by_worker: dict[_Worker, Key] = {}
    try:
        while True:
            idle_workers = [worker for worker in workers if worker not in key_by_worker]
            for worker, (key, case) in zip(idle_workers, pending_cases, strict=False):
                worker.submit_case(case)
                key_by_worker[worker] = key
            if not key_by_worker:
                return
            deadline = min(worker.deadline for worker in key_by_worker)
            wait([worker.connection for worker in key_by_worker], max(deadline - monotonic(), 0))
            for worker in list(key_by_worker):
                if (outcome := worker.poll_outcome()) is not None:
                    yield key_by_worker.pop(worker), outcome
    finally:
        for worker in workers:
            worker.kill_process()
