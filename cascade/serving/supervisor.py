"""Run several workers on one listening socket, and replace any that exits."""

import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep
lazy import fcntl

from cascade.config.loader import ProjectConfig
from cascade.errors import InputError
from cascade.gate.metrics import METRICS_DIRECTORY_VARIABLE
from cascade.gate.worker_state import WorkerState
from cascade.serving import worker

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.05
_RETRY_DELAY_SECONDS = 1.0  # after a replacement that failed to start


def run_workers(
    config: ProjectConfig,
    listener: socket.socket,
    worker_count: int,
    *,
    dry_run: bool,
    on_ready: Callable[[], None],
) -> None:
    """Serve until a signal arrives, wait for the workers to finish, and raise that signal again.

    `on_ready` is called once all workers accept connections. Raise `InputError` if one exits first.
    """
    with _defer_stop_signals() as received_signals, _create_state_directory() as directory:
        state = WorkerState(directory, worker_count)
        supervisor = _Supervisor(worker.WorkerSettings(config, dry_run, listener.fileno(), state))
        try:
            supervisor.start_workers()
            while not (received_signals or supervisor.check_startup()):
                sleep(_POLL_INTERVAL_SECONDS)
            if not received_signals:
                on_ready()
            while not received_signals:
                supervisor.replace_exited_workers()
                sleep(_POLL_INTERVAL_SECONDS)
        finally:
            listener.close()
            supervisor.stop_workers()


class _Supervisor:
    def __init__(self, settings: worker.WorkerSettings) -> None:
        self._settings = settings
        self._state = settings.state
        self._processes: list[subprocess.Popen[bytes]] = []

    def start_workers(self) -> None:
        for index in range(self._state.worker_count):
            self._processes.append(self._start_worker(index))

    def check_startup(self) -> bool:
        """Return whether all workers are ready. Raise `InputError` if one has exited."""
        for process in self._processes:
            if process.poll() is not None:
                raise InputError(
                    f"A worker exited during start-up, with the code {process.returncode}. "
                    "Its output above gives the cause."
                )
        return self._state.ready_flags.total == self._state.worker_count

    def replace_exited_workers(self) -> None:
        for index, process in enumerate(self._processes):
            if process.poll() is None:
                continue
            was_ready = self._state.ready_flags.values[index]
            _close_input(process)
            replace(self._state, index=index).reset_counters()  # this frees its shadow slots
            logger.warning(
                "The worker with the pid %d exited with the code %d, and is being replaced.",
                process.pid,
                process.returncode,
            )
            if not was_ready:
                sleep(_RETRY_DELAY_SECONDS)
            self._processes[index] = self._start_worker(index)

    def stop_workers(self) -> None:
        for process in self._processes:
            _close_input(process)
        for process in self._processes:
            process.wait()

    def _start_worker(self, index: int) -> subprocess.Popen[bytes]:
        environment = {
            METRICS_DIRECTORY_VARIABLE: str(self._state.directory),
            "PYTHONPATH": os.pathsep.join(sys.path),
        }
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", worker.__name__],
            stdin=subprocess.PIPE,
            env=os.environ | environment,
            pass_fds=[self._settings.listener_descriptor],
        )
        assert process.stdin
        settings = self._settings._replace(state=replace(self._state, index=index))
        with suppress(BrokenPipeError):  # the next poll finds that it has exited
            pickle.dump(settings, process.stdin)
            process.stdin.flush()
        return process


def _close_input(process: subprocess.Popen[bytes]) -> None:
    """Close a worker's standard input, which makes it shut down."""
    assert process.stdin
    with suppress(BrokenPipeError):
        process.stdin.close()


@contextmanager
def _defer_stop_signals() -> Iterator[list[int]]:
    """Yield the list of the stop signals received so far, and raise the first one on exit."""
    received_signals: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, _: received_signals.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if signal.getsignal(number) is not signal.SIG_IGN  # as nohup sets it
    }
    try:
        yield received_signals
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if received_signals:
        signal.raise_signal(received_signals[0])


@contextmanager
def _create_state_directory() -> Iterator[Path]:
    with TemporaryDirectory(prefix="cascade-workers-") as name:
        descriptor = os.open(name, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH)  # systemd-tmpfiles skips a locked directory
            yield Path(name)
        finally:
            os.close(descriptor)
