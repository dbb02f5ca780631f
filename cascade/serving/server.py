"""Run the proxy on a TCP socket, for `cascade serve`."""

import asyncio
import socket
import sys

from cascade.config.loader import load_config
from cascade.config.serving import MAX_WORKER_COUNT
from cascade.errors import InputError, UsageError
from cascade.gate.async_gate import Gate
from cascade.io.files import PathLike
from cascade.serving.auth import DEFAULT_API_KEY_VARIABLE, is_loopback, read_proxy_key
from cascade.serving.worker import create_server
lazy from cascade.serving.supervisor import run_workers

_LISTEN_BACKLOG = 4096


def run_server(
    config_path: PathLike | None = None,
    *,
    host: str | None = None,
    port: int | None = None,
    workers: int | None = None,
    application: str | None = None,
    dry_run: bool = False,
) -> None:
    """Serve until interrupted, then finish the running requests and shadow calls.

    `config_path` defaults to the nearest inference.toml. `host`, `port` and `workers` default to
    their values under [serving]. Port 0 selects a free port. With `application`, only that one is
    served.
    """
    config = load_config(config_path, application=application)
    workers = config.serving.workers if workers is None else workers
    _validate_worker_count(workers)
    host = config.serving.host if host is None else host
    port = config.serving.port if port is None else port
    if read_proxy_key(config.serving) is None and not is_loopback(host):
        raise UsageError(
            f"host must be a loopback address when no API key is set; got {host!r}. Anyone who "
            f"can reach it could call your models. Export {DEFAULT_API_KEY_VARIABLE} with a key "
            "for clients to send, or listen on 127.0.0.1."
        )
    with _create_listener(host, port) as listener:
        url_host = f"[{host}]" if ":" in host else host
        banner = f"Serving at http://{url_host}:{listener.getsockname()[1]}/v1"
        gate = Gate(config, dry_run=dry_run)
        if workers == 1:
            server = create_server(gate, listener)
            print(banner, flush=True)
            server.run()
        else:
            asyncio.run(gate.aclose())  # it has checked the config and logged the warnings, once
            run_workers(
                config,
                listener,
                workers,
                dry_run=dry_run,
                on_ready=lambda: print(banner, flush=True),
            )


def _validate_worker_count(workers: int) -> None:
    if not 1 <= workers <= MAX_WORKER_COUNT:
        raise UsageError(f"workers must be from 1 to {MAX_WORKER_COUNT}; got {workers}.")
    if workers > 1 and sys.platform == "win32":
        raise UsageError(f"workers must be 1 on Windows; got {workers}. Use WSL for more.")


def _create_listener(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65_535:
        raise UsageError(f"port must be from 1 to 65535, or 0 for any free port; got {port}.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=_LISTEN_BACKLOG)
    except OSError as error:
        raise InputError(
            f"Cannot listen on host={host!r}, port={port}: {error.strerror}. "
            "Choose another port or host."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
