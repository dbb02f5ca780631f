import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from helpers.dollars import FIXTURES, TASK, simulate_run

from cascade.dollars import Call, DollarRouter, Tokens
from cascade.dollars.oracle.aggregates import RunAggregate, sum_aggregates

WORKER_SCRIPT = """
import sys
from cascade.dollars import Call, DollarRouter, Tokens, reconcile_runs
router = DollarRouter()
for _ in range(int(sys.argv[1])):
    run_id = router.route("fix it").number
    router.finish(run_id, [Call("small", Tokens(800, 200))])
    router.record_outcome(run_id, True)
    list(reconcile_runs(router))
    print(run_id, flush=True)
"""


def start_worker(run_count):
    command = [sys.executable, "-c", WORKER_SCRIPT, str(run_count)]
    return subprocess.Popen(command, stdout=subprocess.PIPE)


def execute_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_concurrent_processes_keep_acknowledged_runs_after_kill(cli):
    router = cli.create_router(on_disk=True)
    with start_worker(10) as first, start_worker(10) as second, start_worker(10**6) as killed:
        try:
            run_ids = [int(killed.stdout.readline()) for _ in range(5)]
        finally:
            killed.kill()
        for process in (first, second, killed):
            run_ids += map(int, process.communicate()[0].split())
    assert (first.returncode, second.returncode) == (0, 0)
    assert len(set(run_ids)) == len(run_ids) >= 25
    runs = {run.id: run for run in router.run_store.list_runs()}
    assert all(runs[run_id].success and runs[run_id].cost for run_id in run_ids)
    expected = sum_aggregates(map(RunAggregate.from_run, runs.values()))
    assert router.read_aggregates("fix")["small"] == expected


@pytest.mark.parametrize("seed", range(5))
def test_aggregates_match_runs_after_random_corrections(cli, seed):
    generator = random.Random(seed)
    router = cli.create_router()
    models = list(router.catalog.models)
    run_ids = [router.route(TASK + "!" * generator.randrange(99)).number for _ in range(12)]
    for run_id in generator.choices(run_ids, k=120):
        tokens = Tokens(generator.randint(9, 999), generator.randint(1, 999), 9)
        match generator.randrange(4):
            case 0:
                source = generator.choice(["measured", "estimated"])
                router.finish(run_id, [Call(generator.choice(models), tokens)], token_source=source)
            case 1:
                router.record_error(run_id, "down")
            case 2:
                router.record_outcome(run_id, generator.choice([True, False, None]))
            case 3:
                counts = generator.choice([tokens, tokens.total, None])
                router.record_tokens(run_id, counts, model=generator.choice([*models, None]))
    runs = router.run_store.list_runs()
    for model in models:
        expected = sum_aggregates(RunAggregate.from_run(run) for run in runs if run.model == model)
        actual = router.read_aggregates("fix").get(model, RunAggregate())
        # run_count also includes the runs for which `model` was chosen and another answered.
        assert actual._replace(run_count=0) == expected._replace(run_count=0)


@pytest.mark.skipif(os.name == "nt", reason="Windows has no POSIX file modes")
@pytest.mark.parametrize("is_created_by_user", [False, True])
def test_database_mode_is_private(cli, is_created_by_user):
    if is_created_by_user:
        cli.oracle_path.parent.mkdir()
        cli.oracle_path.touch(0o644)
    simulate_run(cli.create_router(on_disk=True), lambda model: True)
    assert cli.oracle_path.stat().st_mode & 0o777 == 0o600


def test_database_omits_task_text(cli):
    with cli.create_router(on_disk=True) as router:
        simulate_run(router, lambda model: True, task="fix zebracorn's salary")
    assert b"zebracorn" not in cli.oracle_path.read_bytes()


def test_commands_that_write_nothing_create_no_database(cli):
    cli.write_config()
    assert "No routed task" in cli.run_command("savings")
    assert cli.run_command("learn") == "Closed 0 run(s).\n"
    cli.run_command("route", TASK, "--dry-run")
    cli.run_command("record", 1, "--outcome", "success", exit_code=3)
    assert not cli.oracle_path.parent.exists()


def test_foreign_database_is_rejected_unchanged(cli):
    cli.write_config()
    path = cli.directory / "other.sqlite"
    execute_sql(path, "CREATE TABLE customers (name)")
    original_bytes = path.read_bytes()
    assert "not an oracle" in cli.run_command("route", TASK, "--oracle", path, exit_code=3)
    assert path.read_bytes() == original_bytes


@pytest.mark.parametrize(
    ("statement", "arguments", "message"),
    [
        ("UPDATE runs SET calls = 'x'", ["record", 1, "--tokens", 9], "malformed"),
        ("PRAGMA user_version = 3", ["route", TASK], "version 3"),
    ],
)
def test_malformed_or_newer_database_is_rejected(cli, statement, arguments, message):
    cli.write_config()
    cli.run_command("route", TASK)
    execute_sql(cli.oracle_path, statement)
    assert message in cli.run_command(*arguments, exit_code=3)


@pytest.mark.parametrize(
    ("path", "message"), [(".", "cannot use this oracle"), ("inference.toml", "not a database")]
)
def test_oracle_path_must_be_database(cli, path, message):
    cli.config_path.write_text(f'[dollars]\noracle = "{path}"')
    assert message in cli.run_command("route", TASK, exit_code=3)


@pytest.fixture
def version_1_database(cli):
    shutil.copy(FIXTURES / "oracle-v1.toml", cli.config_path)
    execute_sql("oracle.sqlite", (FIXTURES / "oracle-v1.sql").read_text())


def test_version_1_database_is_readable(cli, version_1_database):
    savings = cli.run_json("savings")
    assert (savings["tasks"], savings["cost"]) == (5, pytest.approx(3 * 0.001 + 2 * 0.01))
    assert [run.status for run in cli.read_runs()][-2:] == ["error", "open"]


def test_version_1_database_accepts_new_runs(version_1_database):
    with DollarRouter(clock=lambda: 1.8e9) as router:
        decision = simulate_run(router, lambda model: True)
    assert (decision.number, decision.model, decision.chosen.outcomes) == (8, "large", (1, 0))
