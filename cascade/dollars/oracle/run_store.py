"""Read and write the rows of the oracle. It stores neither tasks nor answers."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import inf
from typing import Any

import msgspec

from cascade.dollars.oracle.aggregates import RunAggregate
from cascade.dollars.oracle.database import Database
from cascade.dollars.runs import SECONDS_PER_DAY, Run
from cascade.errors import InputError
from cascade.llm.price_lookup import PriceQuote

_MAX_ROW_ID = 2**63 - 1
_JSON_COLUMNS = ("calls", "extra_calls")
_RUN_COLUMNS = Run.__struct_encode_fields__
_COLUMN_BY_AGGREGATE_FIELD = {
    "run_count": "samples",
    "success_count": "successes",
    "failure_count": "failures",
    "gated_count": "gated",
    "escalated_count": "escalated",
    "measured_count": "counted",
    "split_count": "split",
    "input_token_sum": "input",
    "output_token_sum": "output",
    "cached_token_sum": "cached",
    "length_sum": "characters",
    "squared_length_sum": "characters_squared",
    "length_input_product_sum": "characters_by_input",
}
_AGGREGATE_COLUMNS = [_COLUMN_BY_AGGREGATE_FIELD[name] for name in RunAggregate._fields]

_SELECT_RUNS_SQL = f"SELECT {', '.join(_RUN_COLUMNS)} FROM runs"
_SAVE_RUN_SQL = (
    f"REPLACE INTO runs ({', '.join(_RUN_COLUMNS)}) VALUES ({', '.join('?' * len(_RUN_COLUMNS))})"
)
_SELECT_AGGREGATES_SQL = (
    f"SELECT model, {', '.join(f'sum({column})' for column in _AGGREGATE_COLUMNS)} FROM cells "
    "WHERE category = ? AND day >= ? GROUP BY model"
)
_ADD_AGGREGATE_SQL = (
    f"INSERT INTO cells (category, model, day, {', '.join(_AGGREGATE_COLUMNS)}) "
    f"VALUES (?, ?, ?{', ?' * len(_AGGREGATE_COLUMNS)}) ON CONFLICT DO UPDATE SET "
    + ", ".join(f"{column} = {column} + excluded.{column}" for column in _AGGREGATE_COLUMNS)
)


class RunNotFoundError(InputError):
    """The database has no run with the requested ID."""


class RunStore(Database):
    """The runs in the oracle, their daily aggregates, and its caches."""

    def insert_run(self, run: Run) -> int:
        """Store `run`, which must be open, and return its ID."""
        with self.open_transaction() as connection:
            run_id = connection.execute(_SAVE_RUN_SQL, _encode_run(run)).lastrowid
        assert run_id is not None
        return run_id

    @contextmanager
    def edit_run(self, run_id: int) -> Iterator[Run]:
        """Yield a run to mutate, then save it and replace its contribution to the aggregates."""
        self.get_run(run_id)  # fail before the transaction, which would create a missing file
        with self.open_transaction() as connection:
            run = self.get_run(run_id)
            _update_aggregates(connection, run, sign=-1)
            yield run
            _update_aggregates(connection, run, sign=+1)
            connection.execute(_SAVE_RUN_SQL, _encode_run(run))

    def get_run(self, run_id: int) -> Run:
        """Return the run with ID `run_id`, or raise `RunNotFoundError`."""
        if 0 < run_id <= _MAX_ROW_ID and (runs := self._select_runs("id = ?", run_id)):
            return runs[0]
        raise RunNotFoundError(
            f"{self.path}: there is no prediction #{run_id}. Use the prediction number that "
            "routing returned, with the same config and oracle."
        )

    def list_runs(
        self, start_time: float = -inf, end_time: float = inf, limit: int = -1
    ) -> list[Run]:
        """Return the last `limit` runs with `start_time <= created_at < end_time`, oldest first."""
        return self._select_runs("created >= ? AND created < ?", start_time, end_time, limit=limit)

    def list_pending_runs(self, gateway_url: str) -> list[Run]:
        """Return the open runs that have a session on the gateway at `gateway_url`."""
        condition = "status = 'open' AND session IS NOT NULL AND gateway = ?"
        return self._select_runs(condition, gateway_url)

    def list_unpriced_runs(self) -> list[Run]:
        return self._select_runs("status = 'finished' AND cost IS NULL")

    def list_categories(self) -> list[str]:
        rows = self.fetch_rows("SELECT DISTINCT category FROM cells ORDER BY 1")
        return [category for (category,) in rows]

    def read_aggregates(self, category: str, start_time: float) -> dict[str, RunAggregate]:
        """Return by model the aggregate of the runs on or after the UTC day of `start_time`."""
        rows = self.fetch_rows(_SELECT_AGGREGATES_SQL, category, start_time // SECONDS_PER_DAY)
        return {model: RunAggregate(*sums) for model, *sums in rows}

    def find_quote(self, cache_key: str, timestamp: float) -> PriceQuote | None:
        """Return the cached quote, or None if it is missing or has expired at `timestamp`."""
        query = "SELECT quote FROM quotes WHERE key = ? AND expires > ?"
        rows = self.fetch_rows(query, cache_key, timestamp)
        return msgspec.json.decode(rows[0][0], type=PriceQuote) if rows else None

    def save_quote(self, cache_key: str, quote: PriceQuote, expires_at: float) -> None:
        row = (cache_key, expires_at, msgspec.json.encode(quote).decode())
        with self.open_transaction() as connection:
            connection.execute("REPLACE INTO quotes VALUES (?, ?, ?)", row)

    def find_category_model(self, cache_key: str) -> bytes | None:
        rows = self.fetch_rows("SELECT model FROM category_models WHERE key = ?", cache_key)
        return rows[0][0] if rows else None

    def save_category_model(self, cache_key: str, content: bytes) -> None:
        with self.open_transaction() as connection:
            connection.execute("REPLACE INTO category_models VALUES (?, ?)", (cache_key, content))

    def _select_runs(self, condition: str, *parameters: object, limit: int = -1) -> list[Run]:
        """Return the last `limit` runs that meet `condition`, oldest first."""
        query = f"{_SELECT_RUNS_SQL} WHERE {condition} ORDER BY id DESC LIMIT ?"
        rows = self.fetch_rows(query, *parameters, limit)
        with self.translate_row_errors():
            return [_decode_run(row) for row in reversed(rows)]

    @contextmanager
    def translate_row_errors(self) -> Iterator[None]:
        """Convert an error in decoding a row of `runs` to an `InputError`."""
        try:
            yield
        except (msgspec.DecodeError, TypeError) as error:
            raise InputError(
                f"{self.path}: a row of the table `runs` is malformed ({error}). "
                "Correct or delete the row."
            ) from error


def _update_aggregates(connection: sqlite3.Connection, run: Run, *, sign: int) -> None:
    """Add (`sign=+1`) or subtract (`sign=-1`) the contribution of `run` to its day's sums."""
    aggregate = RunAggregate.from_run(run)
    if not any(aggregate):
        return
    # If another model answered, the run still counts as an attempt of the chosen candidate.
    # Otherwise that candidate would never reach explore_n_min, and be explored indefinitely.
    aggregates = {run.chosen_candidate: RunAggregate(run_count=aggregate.run_count)}
    aggregates[run.model] = aggregate
    day = int(run.created_at // SECONDS_PER_DAY)
    for model, values in aggregates.items():
        signed_values = [sign * value for value in values]
        connection.execute(_ADD_AGGREGATE_SQL, (run.category, model, day, *signed_values))


def _encode_run(run: Run) -> list[object]:
    row = list(msgspec.structs.astuple(run))
    row[_RUN_COLUMNS.index("id")] = run.id or None  # NULL makes SQLite assign the next ID
    for column in _JSON_COLUMNS:
        row[_RUN_COLUMNS.index(column)] = msgspec.json.encode(getattr(run, column)).decode()
    return row


def _decode_run(row: Sequence[Any]) -> Run:
    values = dict(zip(_RUN_COLUMNS, row, strict=True))
    for column in _JSON_COLUMNS:
        values[column] = msgspec.json.decode(values[column])
    return msgspec.convert(values, Run, strict=False)  # SQLite stores booleans as integers
