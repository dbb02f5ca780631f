"""The SQLite file of the oracle: its schema, its upgrades, and connections to it."""

import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from cascade.errors import InputError
from cascade.io.files import PRIVATE_MODE, translate_file_errors

IN_MEMORY_PATH = Path(":memory:")
_SCHEMA_VERSION = 2
_APPLICATION_ID = 0x43534344
_BUSY_TIMEOUT_SECONDS = 60
_RETRY_INTERVAL_SECONDS = 0.02

_VERSION_1_STATEMENTS = (
    """CREATE TABLE runs (
        id INTEGER PRIMARY KEY AUTOINCREMENT, created REAL NOT NULL, category TEXT NOT NULL,
        task_characters INTEGER NOT NULL, chosen TEXT NOT NULL, basis TEXT NOT NULL,
        predicted_input INTEGER NOT NULL, predicted_output INTEGER NOT NULL,
        predicted_cost REAL NOT NULL, status TEXT NOT NULL, gateway TEXT, session TEXT,
        finished REAL, model TEXT NOT NULL, calls TEXT NOT NULL, named_by_hand INTEGER NOT NULL,
        token_source TEXT NOT NULL, escalated INTEGER, cost REAL, baseline TEXT,
        baseline_cost REAL, success INTEGER, error TEXT)""",
    "CREATE INDEX waiting ON runs (gateway) WHERE status = 'open' AND session IS NOT NULL",
    "CREATE INDEX unpriced ON runs (id) WHERE status = 'finished' AND cost IS NULL",
    # Daily aggregates of `runs`, so that the time to route does not grow with the number of runs.
    """CREATE TABLE cells (
        category TEXT, model TEXT, day INTEGER, samples INTEGER, successes INTEGER,
        failures INTEGER, gated INTEGER, escalated INTEGER, counted INTEGER, split INTEGER,
        input INTEGER, output INTEGER, cached INTEGER, characters INTEGER,
        characters_squared REAL, characters_by_input REAL,
        PRIMARY KEY (category, model, day)) WITHOUT ROWID""",
    "CREATE TABLE quotes (key TEXT PRIMARY KEY, expires REAL NOT NULL, quote TEXT NOT NULL)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
)
# Version 2 adds these columns to `runs`, with their types and defaults, and the table below.
_ADDED_COLUMNS = (
    ("fallback", "TEXT", "NULL"),
    ("extra_calls", "TEXT", "'[]'"),
    ("partial_cost", "REAL", "NULL"),
    ("unpriced_calls", "INTEGER", "NULL"),
)
_ADDED_TABLE = "category_models (key TEXT PRIMARY KEY, model BLOB NOT NULL)"
# These temporary objects let a reader use a version 1 file without changing it.
_EMULATION_SQL = f"""
    CREATE TEMP VIEW runs AS
        SELECT *, {", ".join(f"{default} AS {name}" for name, _, default in _ADDED_COLUMNS)}
        FROM main.runs;
    CREATE TEMP TABLE {_ADDED_TABLE}"""
_END_EMULATION_SQL = "DROP VIEW IF EXISTS temp.runs; DROP TABLE IF EXISTS temp.category_models"


class OracleError(InputError):
    """SQLite cannot use the database."""


class OracleLockedError(OracleError):
    """Another program has held a lock on the database for the whole timeout."""


class Database:
    """The file at `path`, which threads and processes may share.

    It is in WAL mode, in which readers and the writer do not wait for each other. Reads have their
    own connection, so they do not wait for a thread of this process that is writing either.

    A write is durable when its transaction ends. The first write creates the file, or upgrades its
    schema; reads do neither.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._write_lock = threading.RLock()
        self._read_lock = threading.Lock()
        self._writer: sqlite3.Connection | None = None
        self._reader: sqlite3.Connection | None = None
        self._reader_version = 0
        self._writing_thread_id: int | None = None

    def close(self) -> None:
        with self._write_lock, self._read_lock:
            for connection in filter(None, (self._reader, self._writer)):
                connection.close()
            self._reader = self._writer = None

    @contextmanager
    def open_transaction(self) -> Iterator[sqlite3.Connection]:
        """Open a write transaction that excludes other writers. A nested one joins the outer."""
        with self._write_lock, self._translate_errors():
            self._writer = connection = self._writer or _open_writer(self.path)
            if connection.in_transaction:
                yield connection
                return
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                self._writing_thread_id = threading.get_ident()
                try:
                    yield connection
                finally:
                    self._writing_thread_id = None

    def fetch_rows(self, query: str, *parameters: object) -> list[Any]:
        """Return the rows of `query`, or none if the database has not been created."""
        if self._writing_thread_id == threading.get_ident() or self.path == IN_MEMORY_PATH:
            with self.open_transaction() as connection:
                return connection.execute(query, parameters).fetchall()
        with self._read_lock, self._translate_errors():
            reader = self._get_reader()
            return reader.execute(query, parameters).fetchall() if reader else []

    def _get_reader(self) -> sqlite3.Connection | None:
        """Return a connection on which the schema appears as the current version."""
        if self._reader is None:
            with translate_file_errors(self.path, "read"):
                if not self.path.exists():
                    return None
            self._reader, self._reader_version = _connect(self.path), 0
        if self._reader_version < _SCHEMA_VERSION:  # a writer may have upgraded it since
            version = _read_schema_version(self._reader, self.path)
            if version != self._reader_version:
                self._reader.executescript(_EMULATION_SQL if version == 1 else _END_EMULATION_SQL)
                self._reader_version = version
        return self._reader if self._reader_version else None

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            error_type = OracleLockedError if _is_busy(error) else OracleError
            raise error_type(
                f"{self.path}: cannot use this oracle database ({error}). Check its "
                "permissions, the free disk space and that no other program has locked it, "
                "or set oracle to another path."
            ) from error


def _is_busy(error: sqlite3.Error) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def _connect(path: Path, timeout_seconds: float = _BUSY_TIMEOUT_SECONDS) -> sqlite3.Connection:
    return sqlite3.connect(
        path, timeout=timeout_seconds, isolation_level=None, check_same_thread=False
    )


def _open_writer(path: Path) -> sqlite3.Connection:
    with translate_file_errors(path, "write"):
        if path != IN_MEMORY_PATH and not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(PRIVATE_MODE)
    with ExitStack() as stack:
        connection = stack.enter_context(closing(_connect(path)))
        version = _read_schema_version(connection, path)
        with translate_file_errors(path, "write"):
            if not version and path.is_file():  # the user may have created it as world-readable
                path.chmod(PRIVATE_MODE)
        _enable_write_ahead_log(path)
        connection.execute("PRAGMA synchronous = FULL")
        if version < _SCHEMA_VERSION:
            _upgrade_schema(connection, path)
        stack.pop_all()
    return connection


def _enable_write_ahead_log(path: Path) -> None:
    """Switch to WAL mode, which must wait for the readers of a file that is not yet in it.

    This polls, because SQLite's own wait holds a lock that blocks every new reader.
    """
    deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
    with closing(_connect(path, timeout_seconds=0)) as connection:
        while True:
            try:
                connection.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if not _is_busy(error) or time.monotonic() > deadline:
                    raise
            time.sleep(_RETRY_INTERVAL_SECONDS)


def _read_schema_version(connection: sqlite3.Connection, path: Path) -> int:
    """Return the version, or 0 for an empty database. Reject a foreign or a newer one."""
    application_id, version, object_count = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not object_count:
        return 0
    if application_id != _APPLICATION_ID:
        raise InputError(
            f"{path}: this SQLite file is not an oracle database of Cascade. "
            "Set oracle to another path."
        )
    if not 1 <= version <= _SCHEMA_VERSION:
        raise InputError(
            f"{path}: the schema must be version 1 to {_SCHEMA_VERSION}; got version {version}. "
            "Upgrade Cascade, or set oracle to another path."
        )
    return int(version)


def _upgrade_schema(connection: sqlite3.Connection, path: Path) -> None:
    """Create or upgrade the schema. No row is rewritten, so the time is constant."""
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        version = _read_schema_version(connection, path)  # another process may have been first
        if version < 1:
            for statement in _VERSION_1_STATEMENTS:
                connection.execute(statement)
        if version < 2:
            for name, column_type, default in _ADDED_COLUMNS:
                connection.execute(f"ALTER TABLE runs ADD {name} {column_type} DEFAULT {default}")
            connection.execute(f"CREATE TABLE {_ADDED_TABLE}")
        connection.execute(f"PRAGMA user_version = {_SCHEMA_VERSION}")
