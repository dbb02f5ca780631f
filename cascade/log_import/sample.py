"""A seeded, uniform random sample of calls, taken in one pass and stored on disk."""

import hashlib
import sqlite3
from collections.abc import Iterator

import msgspec

from cascade.log_import.logged_call import LoggedCall

_decode_call = msgspec.json.Decoder(LoggedCall).decode


class CallSample:
    """Keeps the `size` calls whose identity has the lowest hash.

    The sample therefore does not depend on the order of the calls or on repeated copies of one,
    and a larger sample with the same seed contains a smaller one.

    Attributes
    ----------
    offered_count : int
        The number of calls to `add_call`.
    """

    def __init__(self, database: sqlite3.Connection, table_name: str, size: int, seed: int) -> None:
        self.offered_count = 0
        self._execute = database.execute
        self._table_name = table_name
        self._size = size
        self._seed = seed
        self._stored_count = 0
        self._max_key: int | None = None  # None until the sample is full
        self._execute(f"CREATE TABLE {table_name} (key INTEGER PRIMARY KEY, is_repeated, call)")

    def add_call(self, call: LoggedCall) -> None:
        self.offered_count += 1
        digest = hashlib.blake2b(f"{self._seed} {call.identity}".encode(), digest_size=8).digest()
        key = int.from_bytes(digest, signed=True)
        if self._max_key is not None and key > self._max_key:
            return
        table = self._table_name
        if self._execute(f"UPDATE {table} SET is_repeated = 1 WHERE key = ?", (key,)).rowcount:
            return
        self._execute(f"INSERT INTO {table} VALUES (?, 0, ?)", (key, msgspec.json.encode(call)))
        if self._stored_count == self._size:
            self._execute(f"DELETE FROM {table} WHERE key = ?", (self._max_key,))
        else:
            self._stored_count += 1
        if self._stored_count == self._size:
            (self._max_key,) = self._execute(f"SELECT max(key) FROM {table}").fetchone()

    def count_repeated_calls(self) -> int:
        """Return the number of sampled calls that were offered more than once."""
        return int(
            self._execute(f"SELECT total(is_repeated) FROM {self._table_name}").fetchone()[0]
        )

    def __iter__(self) -> Iterator[LoggedCall]:
        """Yield the calls in hash order, so that every prefix is a random sample too."""
        for (encoded,) in self._execute(f"SELECT call FROM {self._table_name} ORDER BY key"):
            yield _decode_call(encoded)
