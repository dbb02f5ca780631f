"""A lock between processes, which the operating system releases when its holder ends."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
lazy import fcntl

lazy from filelock import FileLock


@contextmanager
def hold_lock(path: Path, *, blocking: bool = True) -> Iterator[None]:
    """Lock the file `path`. With `blocking=False`, raise `OSError` if it is already locked."""
    if sys.platform == "win32":
        with FileLock(path, blocking=blocking):
            yield
    else:  # filelock imports asyncio and sqlite3, which would slow every short command
        with path.open("ab") as file:
            fcntl.flock(file, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
            yield
