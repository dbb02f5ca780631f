"""Run coroutines from synchronous code, even in a thread with a running loop (a notebook)."""

import asyncio
import threading
from collections.abc import Coroutine
from typing import Any, Self


class EventLoopThread:
    """An asyncio event loop on a daemon thread.

    anyio's blocking portal cannot replace this class. `portal.call` leaves the task running after
    a KeyboardInterrupt. Cancelling a `portal.start_task_soon` future does stop the task, but it
    also cancels every `await` in its `finally` blocks, so asynchronous cleanup does not complete.
    """

    def __init__(self) -> None:
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def run_coroutine[T](self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Block until `coroutine` returns its result. A KeyboardInterrupt cancels it."""
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()

    def close(self) -> None:
        """Cancel the pending tasks, wait for their cleanup, and stop the thread."""
        self.run_coroutine(self._cancel_pending_tasks())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _cancel_pending_tasks(self) -> None:
        pending_tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in pending_tasks:
            if not task.cancelling():  # a second cancellation would interrupt the task's cleanup
                task.cancel()
        await asyncio.gather(*pending_tasks, return_exceptions=True)
        await self._loop.shutdown_asyncgens()
        await self._loop.shutdown_default_executor()
