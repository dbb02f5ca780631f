import json
import subprocess
import sys
import time

import pytest
from helpers.dollars import TASK, format_model_table

from cascade.dollars import DollarRouter, reconcile_runs
from cascade.dollars.savings import UnpricedCall, UnpricedModel

NO_RUNS_CLOSED = "Closed 0 run(s).\n"


@pytest.fixture
def pending_run(cli, odysseus):
    odysseus.defers_answer = True
    return cli.run_json("route", TASK, "--execute", "--no-wait")["run"]


def test_learn_prices_run_once_model_is_configured(cli, odysseus):
    odysseus.answered_by = "deepseek-r1"
    assert cli.run_json("route", TASK, "--execute")["run"]["cost"] is None
    assert cli.read_diagnostics() == {UnpricedModel("deepseek-r1"): 1, UnpricedCall(): 1}
    assert "deepseek-r1, which has no price" in cli.run_command("savings")
    price_table = format_model_table("deepseek-r1", 2, categories=[])
    cli.config_path.write_text(cli.config_path.read_text() + price_table)
    assert cli.run_json("learn")["cost"] == pytest.approx(194e-6)


def test_learn_closes_run_with_truncated_stream(cli, odysseus):
    odysseus.truncates_stream = True
    message = cli.run_command("route", TASK, "--execute", exit_code=3)
    assert "`cascade learn` will close #1" in message
    assert "97 tokens, $0.000097, outcome unknown" in cli.run_command("learn")
    assert cli.run_command("learn") == NO_RUNS_CLOSED


def test_learn_leaves_unanswered_run_open(cli, pending_run):
    assert pending_run["status"] == "open"
    assert cli.run_command("learn") == NO_RUNS_CLOSED


def test_learn_keeps_outcome_recorded_before_answer(cli, odysseus, pending_run):
    cli.run_command("record", 1, "--outcome", "success")
    assert cli.run_command("learn") == NO_RUNS_CLOSED
    odysseus.complete_runs()
    run = cli.run_json("learn")
    assert (run["status"], run["outcome"], run["tokens"]["input"]) == ("finished", "success", 90)


def test_learn_closes_run_with_deleted_session(cli, odysseus, pending_run):
    del odysseus.sessions["s0"]
    assert "no longer has" in cli.run_json("learn")["error"]


def test_reconcile_closes_run_unanswered_for_a_day(pending_run):
    with DollarRouter(clock=lambda: time.time() + 90_000) as router:
        assert [(run.id, run.status) for run in reconcile_runs(router)] == [(1, "error")]


def test_learn_closes_later_runs_after_malformed_session(cli, odysseus, pending_run):
    cli.run_command("route", TASK, "--execute", "--no-wait")
    odysseus.complete_runs()
    odysseus.sessions["s0"]["history"].append("nonsense")
    assert "unexpected response" in cli.run_command("learn", exit_code=3)
    assert [run.status for run in cli.read_runs()] == ["open", "finished"]


def test_learn_watch_continues_after_malformed_response(odysseus, pending_run):
    odysseus.sessions["s0"]["history"].append("nonsense")
    command = [sys.executable, "-m", "cascade", "learn", "--watch", "--interval", "0.05", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        try:
            assert b"Still watching" in process.stdout.readline()
            odysseus.sessions["s0"]["history"].pop()
            odysseus.complete_runs()
            assert json.loads(process.stdout.readline())["status"] == "finished"
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("fault_name", "value"),
    [("is_stopped_by_owner", True), ("answer", " "), ("tool_name", "manage_memory")],
)
def test_learn_closes_unusable_answer_as_error(cli, odysseus, fault_name, value):
    setattr(odysseus, fault_name, value)
    cli.run_command("route", TASK, "--execute", "--no-wait")
    cli.run_command("learn")
    assert [(run.status, run.cost) for run in cli.read_runs()] == [("error", None)]


@pytest.mark.parametrize(
    ("fault_name", "value", "age_seconds", "expected_status"),
    [("answer", "", 0, "open"), ("answer", "", 600, "error"), ("defers_answer", True, 600, "open")],
)
def test_reconcile_closes_only_ended_run_without_answer(
    cli, odysseus, fault_name, value, age_seconds, expected_status
):
    setattr(odysseus, fault_name, value)
    cli.run_command("route", TASK, "--execute", "--no-wait")
    with DollarRouter(clock=lambda: time.time() + age_seconds) as router:
        list(reconcile_runs(router))
    assert [run.status for run in cli.read_runs()] == [expected_status]
