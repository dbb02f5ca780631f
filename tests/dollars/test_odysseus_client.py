import itertools

import pytest
from helpers.dollars import TASK, format_model_table, get_rejection_reasons
from helpers.fake_odysseus import ANSWER, TOKEN

from cascade.dollars import DollarRouter, execute_task
from cascade.dollars.odysseus_client import MAX_TASK_LENGTH, OdysseusClient
from cascade.dollars.savings import EstimatedTokenCounts


def test_execute_sends_task_verbatim_in_chat_mode(cli, odysseus):
    task = "fix a&b=c + 100% ünïcode\nmode=agent"
    cli.run_command("route", task, "--execute")
    (session,) = odysseus.sessions.values()
    assert session["form"]["message"].endswith(f"\n\n{task}")
    assert (session["form"]["mode"], session["name"]) == ("chat", "cascade-1")


@pytest.mark.parametrize("flags", [[], ["--no-wait"]])
@pytest.mark.parametrize("task", ["fix the email validator", "fix this, and remind me later"])
def test_execute_disables_agent_and_tools(cli, odysseus, task, flags):
    cli.run_command("route", task, "--execute", *flags)
    (session,) = odysseus.sessions.values()
    assert (session["runs_agent"], session["blocks_tools"]) == (False, True)


def test_execute_stops_run_when_tool_starts(cli, odysseus):
    odysseus.tool_name = "send_email"
    assert "'send_email'" in cli.run_command("route", TASK, "--execute", exit_code=3)
    assert odysseus.stopped_session_ids == ["s0"]
    assert [run.status for run in cli.read_runs()] == ["error"]


@pytest.mark.parametrize(
    ("fault_name", "value", "expected_status"),
    [
        ("answer", "", "error"),
        ("answer", " \n", "error"),
        ("truncates_after_metrics", True, "open"),
        ("is_stopped_by_owner", True, "open"),
    ],
)
def test_execute_does_not_finish_incomplete_run(cli, odysseus, fault_name, value, expected_status):
    setattr(odysseus, fault_name, value)
    cli.run_command("route", TASK, "--execute", exit_code=3)
    assert [run.status for run in cli.read_runs()] == [expected_status]


def test_execute_accepts_task_of_maximum_length(cli, odysseus):
    assert cli.run_json("route", "x" * MAX_TASK_LENGTH, "--execute")["answer"] == ANSWER


def test_execute_returns_answer_without_thinking_deltas(cli, odysseus):
    assert cli.run_json("route", TASK, "--execute")["answer"] == ANSWER
    assert cli.run_command("route", TASK, "--execute").endswith(f"\n\n{ANSWER}\n")


def test_execute_records_reported_tokens(cli, odysseus):
    run = cli.run_json("route", TASK, "--execute")["run"]
    assert run["tokens"] == {
        "input": 90,
        "output": 7,
        "cached": 0,
        "cache_write": 0,
        "source": "measured",
    }
    assert (run["cost"], run["outcome"]) == (pytest.approx(97e-6), "unknown")


def test_execute_bills_fallback_model(cli, odysseus):
    odysseus.answered_by = "m2"
    run = cli.run_json("route", TASK, "--execute")["run"]
    assert (run["model"], run["cost"]) == ("m2", pytest.approx(970e-6))


def test_estimated_usage_is_flagged(cli, odysseus):
    odysseus.metrics["usage_source"] = "estimated"
    assert "97 tokens (estimated)" in cli.run_command("route", TASK, "--execute")
    assert cli.read_diagnostics() == {EstimatedTokenCounts(): 1}
    assert "the server estimated" in cli.run_command("savings")


def test_estimated_usage_is_not_used_for_prediction(cli, odysseus):
    odysseus.metrics["usage_source"] = "estimated"
    cli.run_command("route", TASK, "--execute")
    assert cli.run_json("route", TASK)["basis"] == "Cold start"


def test_execute_excludes_absent_and_unpriced_local_models(cli, odysseus):
    cli.write_config(
        format_model_table("absent", 0.001)
        + format_model_table("deepseek-r1", None)
        + format_model_table("anthropic/claude-haiku-4-5", None)
        + odysseus.config_table
    )
    result = cli.run_json("route", TASK, "--execute")
    reasons = get_rejection_reasons(result)
    assert result["run"]["model"] == "anthropic/claude-haiku-4-5"
    assert "does not offer" in reasons["absent"]
    assert "locally" in reasons["deepseek-r1"]


@pytest.mark.parametrize(
    ("fault_name", "value", "message"),
    [
        ("error_event", {"status": 502, "error": f"upstream saw {TOKEN}"}, "upstream saw [key]"),
        ("error_event", {"status": 503, "text": "overloaded"}, "overloaded"),
        ("error_response", (429, {"detail": {"limit": 5}}), "daily cap"),
        ("error_response", (422, {"detail": [{"msg": "field required"}]}), "field required"),
    ],
)
def test_failed_run_is_closed_without_outcome(cli, odysseus, fault_name, value, message):
    setattr(odysseus, fault_name, value)
    assert message in cli.run_command("route", TASK, "--execute", exit_code=3)
    (run,) = cli.read_runs()
    assert (run.status, run.success, run.cost) == ("error", None, None)


def test_execute_rejects_long_task_before_creating_session(cli, odysseus):
    task = "x" * (MAX_TASK_LENGTH + 1)
    assert "odysseus accepts at most" in cli.run_command("route", task, "--execute", exit_code=3)
    assert not odysseus.sessions


def test_execute_reports_invalid_token(cli, odysseus, monkeypatch):
    monkeypatch.setenv("ODYSSEUS_TOKEN", "ody_wrong")
    assert "Invalid API token" in cli.run_command("route", TASK, "--execute", exit_code=3)
    assert not odysseus.sessions


def test_execute_reports_missing_token(cli, odysseus, monkeypatch):
    monkeypatch.delenv("ODYSSEUS_TOKEN")
    assert "Export ODYSSEUS_TOKEN" in cli.run_command("route", TASK, "--execute", exit_code=3)
    assert not odysseus.sessions


def test_execute_times_out_while_stream_is_active(cli, odysseus, monkeypatch):
    clock = itertools.count(step=1000)
    monkeypatch.setattr("cascade.dollars.odysseus_client.monotonic", lambda: next(clock))
    odysseus.truncates_stream = True
    assert "timeout_seconds" in cli.run_command("route", TASK, "--execute", exit_code=3)
    assert [run.status for run in cli.read_runs()] == ["open"]


def test_keyboard_interrupt_stops_run(cli, odysseus, monkeypatch):
    def raise_interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr(OdysseusClient, "_iter_events", raise_interrupt)
    with DollarRouter() as router, pytest.raises(KeyboardInterrupt):
        execute_task(router, TASK)
    assert odysseus.stopped_session_ids == ["s0"]


def test_execute_bills_empty_answer(cli, odysseus):
    odysseus.answer = ""
    cli.run_command("route", TASK, "--execute", exit_code=3)
    assert cli.run_json("savings")["cost"] == pytest.approx(97e-6)
