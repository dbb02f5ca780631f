import os
import re
import shutil
from contextlib import chdir
from pathlib import Path

import pytest
from helpers.files import read_json, read_rows, write_rows
from helpers.model_server import run_scripted_server
from helpers.workspaces import SMALL_MODEL, answer_sum, edit_config, write_prompts_csv

from cascade.cli import main
from cascade.workbench import get_status, load_workspace
from cascade.workbench.project_template import create_workspace
from cascade.workbench.status import FileState, Step

FUNCTION_LINE = 'extract = "python:mine:parse"'


def get_next_step():
    return get_status(load_workspace()).next_step


def list_files(state):
    return [
        name for name, file in get_status(load_workspace()).files.items() if file.state is state
    ]


def replace_in_config(old, new):
    Path("inference.toml").write_text(Path("inference.toml").read_text().replace(old, new))


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """A workspace after the four commands, and the next step before and after each of them."""
    directory = tmp_path_factory.mktemp("finished")
    create_workspace(directory)
    with run_scripted_server(answer_sum) as base_url, chdir(directory):
        path = Path("inference.toml")
        text = edit_config(path.read_text(), base_url, "mine.jsonl", 'accept_labels = "reference"')
        path.write_text(text.replace("max_loss = 0.02", "max_loss = 0.1"))
        write_prompts(300)
        os.chdir("notebooks")
        steps = [get_next_step()]
        for command in ("collect", "pair", "fit", "report"):
            assert main([command]) == 0, command
            steps.append(get_next_step())
    return directory, steps


@pytest.fixture
def own_workspace(finished_run, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(finished_run[0], tmp_path / "copy"))


def write_prompts(count):
    rows = [{"prompt": f"{number} + 7", "reference": str(number + 7)} for number in range(count)]
    write_rows(Path("mine.jsonl"), rows)


def test_next_step_leads_through_commands_without_flags(finished_run):
    directory, steps = finished_run

    assert steps == [Step.COLLECT, Step.PAIR, Step.FIT, Step.REPORT, Step.SERVE]
    metadata = read_json(directory / "reports/fast-router.json")["fit"]
    assert (metadata["models"]["small"], metadata["options"]["max_loss"]) == (SMALL_MODEL, 0.1)
    assert not list(directory.glob("*/demo-*"))


def test_get_status_asks_for_labels_without_reference(own_workspace):
    replace_in_config('accept_labels = "reference"', "")
    shutil.rmtree("reports")

    assert get_next_step() is Step.LABEL


def test_get_status_marks_later_files_stale_after_new_prompts(own_workspace):
    write_prompts(301)

    assert list_files(FileState.STALE) == ["log", "pairs", "router", "report"]
    assert get_next_step() is Step.COLLECT


def test_get_status_ignores_prompts_file_saved_unchanged(own_workspace):
    os.utime("mine.jsonl")

    assert get_next_step() is Step.SERVE


def test_get_status_marks_router_stale_after_target_change(own_workspace):
    replace_in_config("max_loss = 0.1", "max_loss = 0.2")

    assert list_files(FileState.STALE) == ["router", "report"]


def test_get_status_leads_to_new_log_after_model_change(own_workspace):
    with run_scripted_server(answer_sum) as base_url:
        path = Path("inference.toml")
        path.write_text(re.sub(r"http://127.0.0.1:\d+/v1", base_url, path.read_text()))
        replace_in_config(SMALL_MODEL, "another")
        steps = [get_next_step()]
        replace_in_config("data/observations.jsonl", "data/second.jsonl")
        for command in ("collect", "pair", "fit"):
            steps.append(get_next_step())
            assert main([command]) == 0, command

    assert steps == [Step.CHANGE_LOG, Step.COLLECT, Step.PAIR, Step.FIT]
    assert read_json(Path("reports/fast-router.json"))["fit"]["models"]["small"] == "another"


def test_get_status_accepts_few_missing_answers_after_pairing(own_workspace):
    write_prompts(301)
    assert main(["pair"]) == 0

    assert get_next_step() is Step.FIT


def test_get_status_asks_for_answers_of_new_candidate(own_workspace):
    with Path("inference.toml").open("a") as file:
        file.write('[candidates.new]\nbase_url = "http://127.0.0.1:1/v1"\nmodel = "new"\n')

    assert get_next_step() is Step.COLLECT


def test_get_status_ignores_rows_of_other_application(own_workspace):
    with Path("inference.toml").open("a") as file:
        file.write("[applications.other]\n")
    with Path("data/observations.jsonl").open("a") as log:
        log.write('{"request_id": "a", "stage": "local_fast", "application": "other"}\n')

    status = get_status(load_workspace())

    assert (status.next_step, status.applications["other"].next_step) == (Step.SERVE, Step.PAIR)


def test_get_status_suggests_monitor_while_gate_logs(own_workspace):
    with Path("data/observations.jsonl").open("a") as log:
        log.write('{"request_id": "live", "stage": "local_fast", "router_id": "a1"}\n')

    assert get_next_step() is Step.MONITOR


def test_get_status_suggests_monitor_after_usage_row(own_workspace):
    with Path("data/observations.jsonl").open("a") as log:
        log.write('{"request_id": "live", "stage": "local_fast", "router_id": "a1"}\n')
        log.write('{"request_id": "embedding", "stage": "usage:strong"}\n')

    assert get_next_step() is Step.MONITOR


def test_get_status_keeps_pairs_current_after_usage_row(own_workspace):
    with Path("data/observations.jsonl").open("a") as log:
        log.write('{"request_id": "embedding", "stage": "usage:strong"}\n')

    assert list_files(FileState.STALE) == []


def test_get_status_marks_demo_report_stale_beside_own_prompts(workspace):
    Path("reports/report.html").touch()
    write_prompts_csv(Path("prompts.csv"), 3)

    assert list_files(FileState.STALE) == ["report"]


def test_status_command_says_demo(workspace, capsys):
    capsys.readouterr()
    assert main(["status"]) == 0

    assert "the demo's data" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("command", "fix"),
    [("collect", "[paths]"), ("fit", "`cascade pair`"), ("report", "`cascade fit`")],
)
def test_command_names_missing_step(workspace, capsys, command, fix):
    assert main([command]) == 3
    assert fix in capsys.readouterr().err


def test_commands_without_flags_write_both_routers_of_three_tiers(workspace):
    with run_scripted_server(answer_sum) as base_url:
        path = Path("inference.toml")
        fit_lines = ('accept_labels = "reference"', "c_middle = 3")
        text = edit_config(path.read_text(), base_url, "mine.jsonl", *fit_lines)
        path.write_text(f'{text}\n[tiers.cloud]\nbase_url = "{base_url}"\nmodel = "top"\n')
        replace_in_config("max_loss = 0.02", "max_loss = 0.1")
        replace_in_config("[router]", '[router]\nucci_strong_router = "live/middle.json"')
        write_prompts(300)

        assert [main([command]) for command in ("collect", "pair", "fit", "report")] == [0] * 4

    assert read_json(workspace / "live/middle.json")["fit"]["stage"] == "local_strong"
    assert get_next_step() is Step.SERVE


def add_fit_lines(lines):
    replace_in_config("\n[fit]\n", f"\n[fit]\n{lines}\n")


@pytest.mark.parametrize(
    "line", ['extract = "last_number"', 'checker = "mine:check"', "label_budget = 0"]
)
def test_get_status_marks_router_stale_after_option_is_added(own_workspace, line):
    add_fit_lines(line)

    assert list_files(FileState.STALE) == ["router", "report"]


def test_get_status_marks_router_stale_after_option_is_removed(own_workspace):
    add_fit_lines('extract = "last_number"')
    assert main(["fit"]) == 0
    replace_in_config('\nextract = "last_number"', "")

    assert get_next_step() is Step.FIT


def test_get_status_accepts_option_that_was_a_flag(own_workspace):
    assert main(["fit", "--extract", "last_number"]) == 0

    assert get_next_step() is Step.REPORT


def test_get_status_repeats_refit_of_monitor_until_next_fit(own_workspace):
    rows = read_rows(Path("data/observations.jsonl"))[:200]
    for row in rows:
        row.update(request_id=f"live-{row['request_id']}", time="2040-01-01T00:00:00+00:00")
        row.update(model_id="replaced", sampled=True, router_id="a1", escalated=False)
    write_rows(Path("live.jsonl"), rows)
    assert main(["monitor", "--logs", "live.jsonl"]) == 4
    assert main(["pair"]) == 0

    status = get_status(load_workspace())
    assert status.next_step is Step.REFIT
    assert "`cascade fit --since 2040-01-01T00:00:00+00:00`" in str(status)

    assert main(["fit", "--max-loss", "0.2"]) == 0
    assert get_next_step() is not Step.REFIT


def test_get_status_needs_no_labels_with_accepted_checker(own_workspace):
    replace_in_config('"reference"', '"checker"\nchecker = "mine:check"')
    shutil.rmtree("reports")

    assert get_next_step() is Step.FIT


def test_get_status_accepts_auto_signal_with_ucci_method(own_workspace):
    add_fit_lines('method = "ucci"')
    assert load_workspace().options["signal"] == "auto"
    assert main(["fit"]) == 0

    assert get_next_step() is Step.REPORT


@pytest.fixture
def function_workspace(own_workspace):
    """A workspace that was fitted and reported with an `extract` function of the user's."""
    Path("mine.py").write_text("def parse(answer):\n    return int(answer)\n")
    add_fit_lines(FUNCTION_LINE)
    assert [main(["fit"]), main(["report"])] == [0, 0]
    assert get_next_step() is Step.SERVE


def test_get_status_marks_router_stale_after_function_edit(function_workspace):
    Path("mine.py").write_text("def parse(answer):\n    return float(answer)\n")

    assert get_next_step() is Step.FIT


def test_get_status_marks_router_stale_if_config_omits_its_function(function_workspace):
    replace_in_config(FUNCTION_LINE, "")

    assert get_next_step() is Step.FIT


def test_get_status_skips_default_when_applications_own_all_prompts(workspace):
    request = {"id": "a", "system_prompt": "You are a poet.", "prompt": "Hello"}
    write_rows(Path("prompts.jsonl"), [request])
    with run_scripted_server(answer_sum) as base_url:
        path = Path("inference.toml")
        text = edit_config(path.read_text(), base_url, "prompts.jsonl")
        path.write_text(text)
        assert main(["collect"]) == 0
    path.write_text(f'{text}[applications.poet]\nsystem_prompt_contains = "poet"\n')

    status = get_status(load_workspace())

    assert status.next_step is Step.CONTINUE_APPLICATIONS
    assert status.applications["poet"].next_step is Step.PAIR
