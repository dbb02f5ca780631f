"""Limit a worker's client connections to its file descriptors, and to its share of all of them."""

import asyncio
import socket
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress, islice
from math import ceil
lazy import resource

import uvicorn

from cascade.config.loader import ProjectConfig
from cascade.gate.worker_state import WorkerState
from cascade.llm.client import MAX_IDLE_CONNECTIONS
from cascade.utils.rate_limited_logger import RateLimitedLogger

_TARGET_FILE_LIMIT = 65_536
_RESERVED_FILE_COUNT = 64  # the log, its lock, router files, DNS, the oracle and the event loop
_POLL_INTERVAL_SECONDS = 0.01
_IDLE_GRACE_SECONDS = 1.0
_BALANCE_DELAY_SECONDS = 0.005
_REBALANCE_INTERVAL_TICKS = 10  # uvicorn ticks every 0.1 s
_MAX_SURPLUS_CONNECTIONS = 1


def raise_file_limit() -> int:
    """Raise the soft limit on open files toward the hard limit, and return the soft limit."""
    if sys.platform == "win32":  # sockets are not limited there
        return _TARGET_FILE_LIMIT
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft_limit != resource.RLIM_INFINITY and soft_limit < _TARGET_FILE_LIMIT:
        is_bounded = hard_limit != resource.RLIM_INFINITY and hard_limit < _TARGET_FILE_LIMIT
        target_limit = hard_limit if is_bounded else _TARGET_FILE_LIMIT
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (target_limit, hard_limit))
        except OSError, ValueError:  # macOS has a further limit for each process
            return soft_limit
        return target_limit
    return _TARGET_FILE_LIMIT


def compute_max_connections(
    configs: Sequence[ProjectConfig], file_limit: int, *, dry_run: bool
) -> int:
    """Return how many clients of the applications `configs` fit in `file_limit`."""
    shadow_count = sum(
        config.serving.dry_run_max_inflight if dry_run else config.router.ucci_shadow_max_inflight
        for config in configs
    )
    servers = [
        server for config in configs for server in (*config.tiers, *config.candidates.values())
    ]
    idle_count = sum(max(MAX_IDLE_CONNECTIONS, server.concurrency) for server in servers)
    # A client has its own connection, one to a tier, and one to a verifier if there may be one.
    client_file_count = 3 if any(config.candidates for config in configs) else 2
    available_count = file_limit - _RESERVED_FILE_COUNT
    # The second bound is for a low limit: no pool keeps more connections than were ever in use.
    return max(
        (available_count - shadow_count - idle_count) // client_file_count,
        available_count // (2 * len(servers) + 1),
        1,
    )


class ConnectionLimitedServer(uvicorn.Server):
    """A server that leaves connections beyond `max_connections` in the listen backlog.

    uvicorn's `limit_concurrency` applies after a connection is accepted, so a burst would still
    take the file descriptors that the running requests need for their tiers and for the log.

    A worker that has more connections than another accepts slowly. Otherwise the first worker to
    wake up would take a client's whole pool of keep-alive connections. A worker also closes its
    connections above the mean after their next response, so that one that starts late or replaces
    another gets its share of an existing pool.
    """

    def __init__(
        self,
        config: uvicorn.Config,
        listener: socket.socket,
        max_connections: int,
        worker_state: WorkerState,
    ) -> None:
        super().__init__(config)
        self._listener = listener
        self._max_connections = max_connections
        self._ready_flags = worker_state.ready_flags
        self._connection_counts = worker_state.open_counter("connections")
        self._retired_connections: set[object] = set()
        self._logger = RateLimitedLogger()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        self._listener.setblocking(False)
        self._accept_task = asyncio.create_task(self._accept_connections())
        self._ready_flags.set_value(1)

    async def on_tick(self, counter: int) -> bool:
        self._connection_counts.set_value(len(self.server_state.connections))
        if counter % _REBALANCE_INTERVAL_TICKS == 0:
            self._retire_surplus_connections()
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._accept_task.cancel()
        await asyncio.wait([self._accept_task])
        await super().shutdown(sockets=[self._listener])

    async def _accept_connections(self) -> None:
        loop = asyncio.get_running_loop()
        protocol_class: Callable[..., asyncio.Protocol] = self.config.http_protocol_class
        create_protocol = partial(
            protocol_class,
            config=self.config,
            server_state=self.server_state,
            app_state=self.lifespan.state,
        )
        while True:
            if self._is_busier_than_others(0):
                await asyncio.sleep(_BALANCE_DELAY_SECONDS)
            try:
                clients = [(await loop.sock_accept(self._listener))[0]]
            except OSError as error:
                self._logger.log_warning("accept", f"Cannot accept a connection: {error}.")
                await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                continue
            if self._count_free_slots() <= 0:
                await self._wait_for_free_slot()
            # Accept in batches, because one iteration of a busy event loop can take milliseconds.
            with suppress(OSError):
                while not self._is_busier_than_others(len(clients)) and (
                    len(clients) < self._count_free_slots()
                ):
                    clients.append(self._listener.accept()[0])
            await asyncio.gather(
                *(loop.connect_accepted_socket(create_protocol, client) for client in clients),
                return_exceptions=True,  # the client has already disconnected
            )

    def _is_busier_than_others(self, accepted_count: int) -> bool:
        """Publish this worker's number of connections, and compare it with the other workers'."""
        count = len(self.server_state.connections) + accepted_count
        self._connection_counts.set_value(count)
        return count > min(self._list_connection_counts(), default=count)

    def _list_connection_counts(self) -> list[int]:
        """Return the number of connections of each worker that is ready."""
        return list(compress(self._connection_counts.values, self._ready_flags.values))

    def _retire_surplus_connections(self) -> None:
        connections = self.server_state.connections
        self._retired_connections &= connections
        counts = self._list_connection_counts()  # not empty, because this worker is ready
        mean_count = ceil(sum(counts) / len(counts))
        surplus_count = len(connections) - len(self._retired_connections) - mean_count
        if surplus_count > _MAX_SURPLUS_CONNECTIONS:
            for connection in islice(connections - self._retired_connections, surplus_count):
                connection.retire(within=_IDLE_GRACE_SECONDS)  # its next response closes it
                self._retired_connections.add(connection)

    def _count_free_slots(self) -> int:
        return self._max_connections - len(self.server_state.connections)

    async def _wait_for_free_slot(self) -> None:
        """Wait until a connection closes. Keep-alive connections give up their slots."""
        self._logger.log_warning(
            "full",
            f"New connections wait, because the limit on open files allows only "
            f"{self._max_connections:,} at a time. Raise it (ulimit -n, or LimitNOFILE).",
        )
        connections = self.server_state.connections
        for connection in connections:
            connection.retire(within=_IDLE_GRACE_SECONDS)  # its next response closes it
        loop = asyncio.get_running_loop()
        grace_end_time = loop.time() + _IDLE_GRACE_SECONDS
        while self._count_free_slots() <= 0:
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)
            if loop.time() >= grace_end_time:
                grace_end_time += _IDLE_GRACE_SECONDS
                for connection in list(connections):
                    connection.shutdown()  # closes it now if it is idle, or after its response
