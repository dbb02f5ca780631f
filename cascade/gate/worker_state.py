"""Integers that the worker processes of one `cascade serve` share."""

import mmap
from collections.abc import MutableSequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import cast

from xxhash import xxh3_64_hexdigest

_COUNTER_SUFFIX = ".counter"
_VALUE_BYTES = 8


class SharedCounter:
    """One integer for each worker. A worker changes only its own, so no lock is needed."""

    __slots__ = ("_index", "values")

    def __init__(self, values: MutableSequence[int], index: int) -> None:
        self.values = values
        self._index = index

    @property
    def total(self) -> int:
        return sum(self.values)

    def add_value(self, increment: int) -> None:
        self.values[self._index] += increment

    def set_value(self, value: int) -> None:
        self.values[self._index] = value

    def clear_values(self) -> None:
        """Set every worker's value to 0. A concurrent increment may be lost or survive."""
        for index in range(len(self.values)):
            self.values[index] = 0


@dataclass(frozen=True)
class WorkerState:
    """The view that worker `index` has of the state in `directory`. The default shares nothing."""

    directory: Path | None = None
    worker_count: int = 1
    index: int = 0

    @cached_property
    def ready_flags(self) -> SharedCounter:
        """1 for each worker that accepts connections."""
        return self.open_counter("ready")

    def open_counter(self, name: str) -> SharedCounter:
        """Return the counter `name`, which is 0 until a worker changes it."""
        if self.directory is None:
            return SharedCounter([0], 0)
        return self._map_counter(
            self.directory / (xxh3_64_hexdigest(name.encode()) + _COUNTER_SUFFIX)
        )

    def reset_counters(self) -> None:
        """Set this worker's value of every counter to 0. Call it once the worker has exited."""
        for path in self.directory.glob(f"*{_COUNTER_SUFFIX}") if self.directory else ():
            self._map_counter(path).set_value(0)

    def _map_counter(self, path: Path) -> SharedCounter:
        byte_count = self.worker_count * _VALUE_BYTES
        with path.open("a+b") as file:
            file.truncate(byte_count)  # this keeps the values of an existing file
            memory = mmap.mmap(file.fileno(), byte_count, trackfd=False)
        return SharedCounter(cast(MutableSequence[int], memoryview(memory).cast("q")), self.index)
