import shutil
import sqlite3
from contextlib import closing

import pytest
from helpers.dollars import FIXTURES, TASK, simulate_run

from cascade.dollars import DollarRouter
from cascade.dollars.oracle import database
from cascade.dollars.oracle.database import OracleLockedError


@pytest.fixture(autouse=True)
def fail_instead_of_waiting(monkeypatch):
    monkeypatch.setattr(database, "_BUSY_TIMEOUT_SECONDS", 0)


def load_fixture(cli, version):
    shutil.copy(FIXTURES / "oracle-v1.toml", cli.config_path)
    with closing(sqlite3.connect("oracle.sqlite")) as connection:
        connection.executescript((FIXTURES / f"oracle-v{version}.sql").read_text())
    return cli.directory / "oracle.sqlite"


def test_open_reader_does_not_block_writes(cli):
    router = cli.create_router(on_disk=True)
    router.route(TASK)
    with closing(sqlite3.connect(cli.oracle_path)) as reader:
        reader.executescript("BEGIN; SELECT * FROM runs")
        assert simulate_run(router, lambda model: True).number == 2


def test_open_writer_does_not_block_reads(cli):
    router = cli.create_router(on_disk=True)
    simulate_run(router, lambda model: True)
    with closing(sqlite3.connect(cli.oracle_path)) as writer:
        writer.execute("BEGIN EXCLUSIVE")
        assert cli.run_json("savings")["tasks"] == 1
        with pytest.raises(OracleLockedError):
            router.route(TASK)


def test_write_ahead_log_is_private(cli):
    cli.create_router(on_disk=True).route(TASK)
    paths = list(cli.oracle_path.parent.iterdir())
    assert [path.stat().st_mode & 0o777 for path in paths] == [0o600] * 3


def test_reads_leave_version_1_file_unchanged(cli):
    path = load_fixture(cli, 1)
    original_bytes = path.read_bytes()
    cli.run_command("savings", "--baseline", "small")
    cli.run_command("route", TASK, "--dry-run")
    assert path.read_bytes() == original_bytes


def test_upgrade_keeps_every_run(cli):
    load_fixture(cli, 1)
    with DollarRouter() as reader, DollarRouter() as writer:
        runs = reader.run_store.list_runs()
        writer.record_error(writer.route(TASK).number, "down")
        *old_runs, new_run = reader.run_store.list_runs()
    assert (len(runs), old_runs) == (7, runs)
    assert new_run.unpriced_call_count == 1


def test_version_2_database_is_readable(cli):
    load_fixture(cli, 2)
    savings = cli.run_json("savings")
    assert (savings["tasks"], savings["unpriced_calls"]) == (2, 1)
    assert savings["cost"] == pytest.approx(0.011)
    assert [run.fallback_candidate for run in cli.read_runs()] == ["large", None]
