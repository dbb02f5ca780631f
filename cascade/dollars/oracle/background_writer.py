"""Write to the oracle from an event loop, in order, without waiting for a locked database."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from math import inf
from time import monotonic
from typing import Any

from cascade.dollars.oracle.database import OracleLockedError

logger = logging.getLogger(__name__)

_STALL_SECONDS = 1.0  # a write that takes this long is waiting for another program's lock
_POLL_INTERVAL_SECONDS = 0.1


class BackgroundWriter:
    """Runs writes on one thread. A write that finds the oracle locked is retried until `aclose`."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(max_workers=1, thread_name_prefix="oracle")
        self._write_start_time = inf  # inf while no write is running
        self._is_closed = False

    def submit_write[T](self, write: Callable[[], T]) -> Future[T]:
        """Queue `write`, which must be one transaction."""
        return self._executor.submit(self._run_write, write)

    async def wait_for_write(self, future: Future[Any]) -> bool:
        """Wait until `future` is done, or until the writes stall. Return whether it is done."""
        waiter = asyncio.wrap_future(future)
        # The caller reads any exception from `future`, so asyncio must not report it as lost.
        waiter.add_done_callback(lambda done: done.cancelled() or done.exception())
        while not future.done() and monotonic() - self._write_start_time < _STALL_SECONDS:
            await asyncio.wait([waiter], timeout=_POLL_INTERVAL_SECONDS)
        return future.done()

    async def aclose(self) -> None:
        """Finish the queued writes. If the oracle stays locked, discard them with a warning."""
        self._is_closed = True
        last_write = self.submit_write(lambda: None)
        if not await self.wait_for_write(last_write):
            logger.warning("Waiting for another program to unlock the oracle.")
        await asyncio.to_thread(self._executor.shutdown)

    def _run_write[T](self, write: Callable[[], T]) -> T:
        self._write_start_time = monotonic()
        try:
            while True:
                try:
                    return write()
                except OracleLockedError as error:
                    if self._is_closed:
                        logger.warning("The queued runs are discarded. %s", error)
                        self._executor.shutdown(wait=False, cancel_futures=True)
                        raise
                    logger.warning("Runs are queued in memory. %s", error)
        finally:
            self._write_start_time = inf
