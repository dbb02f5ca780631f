"""One process that serves requests. `python -m cascade.serving.worker` is a supervisor's child."""

import gc
import logging
import os
import pickle
import signal
import socket
import sys
import threading
from contextlib import suppress
from math import ceil
from typing import NamedTuple

import uvicorn

from cascade.config.loader import ProjectConfig
from cascade.gate.async_gate import Gate
from cascade.gate.worker_state import WorkerState
from cascade.serving.app import create_app
from cascade.serving.connection_limit import (
    ConnectionLimitedServer,
    compute_max_connections,
    raise_file_limit,
)

# Longer than the idle timeout of clients and load balancers, so that they close a connection first.
_KEEP_ALIVE_SECONDS = 75
# Running requests hold more objects than the default threshold, and few of them become garbage.
_GC_THRESHOLD = 50_000


class WorkerSettings(NamedTuple):
    """What a supervisor sends, pickled, to a worker's standard input."""

    config: ProjectConfig  # as parsed at start-up, so that a replacement serves the same one
    dry_run: bool
    listener_descriptor: int
    state: WorkerState


def configure_logging() -> None:
    """Log to standard error, with the level INFO for the `cascade` logger only."""
    # Another library may log each upstream URL, which may contain an API key.
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("cascade").setLevel(logging.INFO)


def create_server(gate: Gate, listener: socket.socket) -> uvicorn.Server:
    """Return the server that passes the connections of `listener` to `gate`."""
    configs = gate.application_configs
    uvicorn_config = uvicorn.Config(
        create_app(gate),
        log_level="warning",
        access_log=False,  # a client may put a key in the URL
        proxy_headers=False,
        server_header=False,
        ws="none",
        lifespan="on",
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=ceil(max(config.tiers[-1].timeout_seconds for config in configs)),
    )
    max_connections = compute_max_connections(configs, raise_file_limit(), dry_run=gate.dry_run)
    # Otherwise each full garbage collection traverses all imported modules and stalls requests.
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    return ConnectionLimitedServer(uvicorn_config, listener, max_connections, gate.worker_state)


def _run_worker() -> None:
    config, dry_run, listener_descriptor, state = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_with_supervisor, daemon=True).start()
    configure_logging()
    logging.disable(logging.WARNING)  # the supervisor has logged the start-up messages
    gate = Gate(config, dry_run=dry_run, worker_state=state)
    logging.disable(logging.NOTSET)
    with socket.socket(fileno=listener_descriptor) as listener:
        create_server(gate, listener).run()


def _stop_with_supervisor() -> None:
    """Shut down once standard input ends, which it does even if the supervisor is killed."""
    os.read(sys.stdin.fileno(), 1)
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        _run_worker()
