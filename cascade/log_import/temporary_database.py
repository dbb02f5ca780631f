"""A private SQLite database for what an import must not keep in memory."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from cascade.errors import InputError


@contextmanager
def open_temporary_database() -> Iterator[sqlite3.Connection]:
    """Yield a database in an unlinked file. Raise `InputError` if that cannot be written."""
    try:
        with closing(sqlite3.connect("")) as database:
            database.execute("PRAGMA journal_mode = OFF")
            yield database
    except sqlite3.OperationalError as error:
        raise InputError(
            f"Cannot write a temporary file ({error}). Free some space, or set TMPDIR to a "
            "directory on another disk."
        ) from error
