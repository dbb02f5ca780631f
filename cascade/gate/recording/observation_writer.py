"""Append to the observation log on a thread, so that no request waits for the lock or the disk."""

import asyncio
import atexit
import threading
from concurrent.futures import Future
from pathlib import Path
from queue import SimpleQueue
from time import sleep
from typing import Any

from cascade.gate.file_limit import is_file_limit_error
from cascade.gate.metrics import Metrics
from cascade.io.jsonl import append_rows
from cascade.schemas.observation import Observation
from cascade.utils.rate_limited_logger import RateLimitedLogger

MAX_BACKLOG_BYTES = 256 << 20
_ROW_OVERHEAD_BYTES = 2048
# Rows are batched because one append costs about as much CPU time as a whole request.
_BATCH_INTERVAL_SECONDS = 0.2
CLOSE_TIMEOUT_SECONDS = 10.0


class ObservationWriter:
    """Queues rows and appends them in batches. A row that cannot be written is counted as lost."""

    def __init__(self, path: Path, metrics: Metrics) -> None:
        append_rows(path, [])  # fail at start-up if the log is not writable
        self._path = path
        self._metrics = metrics
        self._logger = RateLimitedLogger()
        # A Future is completed once the rows before it are written. None stops the thread.
        self._queue: SimpleQueue[Observation | Future[None] | None] = SimpleQueue()
        self._flush_requested = threading.Event()
        # The backlog is the difference of these totals. Each has one writer, so no lock is needed.
        self._enqueued_bytes = self._dequeued_bytes = 0
        self._thread = threading.Thread(target=self._process_queue, name="cascade-log", daemon=True)
        self._thread.start()
        atexit.register(self.close)

    def enqueue_row(self, row: Observation) -> None:
        """Queue `row` without blocking. Drop it if the backlog is full or the writer is closed."""
        if self._enqueued_bytes - self._dequeued_bytes > MAX_BACKLOG_BYTES:
            self._record_dropped_rows(
                1,
                f"{self._path}: the backlog exceeds {MAX_BACKLOG_BYTES:,} bytes. "
                f"Check which process holds {self._path}.lock.",
            )
        elif not self._thread.is_alive():
            self._record_dropped_rows(
                1, f"{self._path}: the gate is closed. Close it only after its last request."
            )
        else:
            self._enqueued_bytes += _estimate_row_bytes(row)
            self._queue.put(row)

    async def flush(self) -> None:
        """Wait until all rows queued so far are written or counted as lost."""
        if self._thread.is_alive():
            written: Future[None] = Future()
            written.set_running_or_notify_cancel()  # a cancelled caller must not cancel it
            self._queue.put(written)
            self._flush_requested.set()
            await asyncio.wrap_future(written)

    def close(self) -> None:
        """Write the remaining rows and stop the thread, within `CLOSE_TIMEOUT_SECONDS`."""
        atexit.unregister(self.close)
        self._queue.put(None)
        self._flush_requested.set()
        self._thread.join(CLOSE_TIMEOUT_SECONDS)
        if self._thread.is_alive():
            self._logger.log_warning(
                "close",
                f"{self._path}: the last rows were not written within {CLOSE_TIMEOUT_SECONDS:g} s, "
                f"and are lost if the process exits. Check which process holds {self._path}.lock.",
            )

    def _process_queue(self) -> None:
        while True:
            batch = [self._queue.get()]
            self._flush_requested.clear()
            batch += [self._queue.get() for _ in range(self._queue.qsize())]
            if rows := [entry for entry in batch if isinstance(entry, Observation)]:
                self._write_rows(rows)
            for entry in batch:
                if isinstance(entry, Future):
                    entry.set_result(None)
            if None in batch:
                return
            self._flush_requested.wait(_BATCH_INTERVAL_SECONDS)

    def _write_rows(self, rows: list[Observation]) -> None:
        try:
            self._append_rows([row.to_log_row() for row in rows])
        except ValueError as error:
            # No retry: part of the batch may be in the log already, and would be duplicated.
            self._record_dropped_rows(len(rows), str(error))
        else:
            self._metrics.log_rows("written").inc(len(rows))
        self._dequeued_bytes += sum(map(_estimate_row_bytes, rows))

    def _append_rows(self, rows: list[dict[str, Any]]) -> None:
        """Append `rows`, waiting for a free file descriptor if the process has none."""
        while True:
            try:
                return append_rows(self._path, rows)
            except ValueError as error:
                if not is_file_limit_error(error):  # which is raised before any row is written
                    raise
            sleep(_BATCH_INTERVAL_SECONDS)

    def _record_dropped_rows(self, row_count: int, cause: str) -> None:
        self._metrics.log_rows("lost").inc(row_count)
        self._logger.log_warning("lost", f"Log rows are being lost. {cause}")


def _estimate_row_bytes(row: Observation) -> int:
    """Return the approximate memory that a queued row occupies."""
    text_length = len(row.system_prompt or "") + len(row.prompt or "") + len(row.answer or "")
    return _ROW_OVERHEAD_BYTES + text_length + len(row.top2_logprobs)
