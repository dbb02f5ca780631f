import json
from pathlib import Path

import pytest
from helpers.files import write_rows
from helpers.monitoring import LABELLED_LOSS, format_request_time, make_live_log
from helpers.review_sheets import fill_verdicts, save_sheet
from helpers.synthetic_data import fit_rows, make_rows

from cascade.cli import main

CONFIG = '[router]\nucci_fast_router = "router.json"\nucci_observations = "live.jsonl"\n' + "".join(
    f'[tiers.{tier}]\nbase_url = "http://127.0.0.1:9/v1"\nmodel = "{model}"\n'
    for tier, model in (("fast", "small"), ("strong", "large"))
)


@pytest.fixture(scope="module")
def fit_result():
    return fit_rows(make_rows())


@pytest.fixture
def log_path(tmp_path, monkeypatch, fit_result):
    """The log of a workspace with a router. The working directory is a subdirectory of it."""
    (tmp_path / "inference.toml").write_text(CONFIG)
    fit_result.export(tmp_path / "router.json")
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    return tmp_path / "live.jsonl"


@pytest.fixture
def run_json(capsys):
    def run_monitor(*flags):
        capsys.readouterr()
        exit_code = main(["monitor", "--json", *map(str, flags)])
        return exit_code, json.loads(capsys.readouterr().out)

    return run_monitor


@pytest.mark.parametrize(
    ("request_count", "options", "expected_status", "expected_exit_code"),
    [
        (600, {}, "holds", 0),
        (10, {}, "too early to say", 0),
        (10, {"sampled": False}, "too early to say", 5),
        (50, {"answer": "wrong"}, "label", 5),
        (50, {"answer": "wrong", **LABELLED_LOSS}, "refit", 4),
        (10, {"model_id": "newer"}, "refit", 4),
    ],
)
def test_monitor_exit_code_without_flags(
    log_path, run_json, request_count, options, expected_status, expected_exit_code
):
    write_rows(log_path, make_live_log(range(request_count), **options))
    exit_code, document = run_json()
    assert (document["status"], exit_code) == (expected_status, expected_exit_code)
    assert main(["monitor"]) == expected_exit_code


def test_monitor_refit_names_since_flag(log_path, capsys):
    write_rows(log_path, make_live_log(range(10), model_id="newer"))
    main(["monitor"])
    assert f"--since {format_request_time(0)}" in capsys.readouterr().err


def test_monitor_without_router_names_fit_command(log_path, capsys):
    write_rows(log_path, make_live_log(range(10)))
    (log_path.parent / "router.json").unlink()
    assert main(["monitor"]) == 3
    assert "cascade fit" in capsys.readouterr().err


def test_monitor_reads_several_logs(log_path, run_json):
    paths = [write_rows(Path(f"gate-{index}.jsonl"), make_live_log([index])) for index in range(3)]
    assert run_json("--logs", *paths)[1]["sampled"] == 3


def test_monitor_uses_verdicts_of_imported_sheet(log_path, run_json):
    write_rows(log_path, make_live_log(range(250), "wrong"))
    assert run_json("--sheet", "review.csv")[1]["sheet"] == "review.csv"
    rows = fill_verdicts(Path("review.csv"), is_correct=lambda prompt, answer: answer == "right")
    save_sheet(Path("review.csv"), rows)
    exit_code = main(["sheet", "import", "--sheet", "review.csv", "--reviewer", "script"])
    assert (len(rows), exit_code) == (100, 0)
    assert run_json()[1]["status"] == "refit"


def test_monitor_keeps_existing_sheet(log_path, run_json):
    write_rows(log_path, make_live_log(range(50), "wrong"))
    Path("review.csv").write_text("unsaved verdicts")
    assert run_json("--sheet", "review.csv")[0] == 5
    assert Path("review.csv").read_text() == "unsaved verdicts"


def test_monitor_reports_alarm_if_sheet_is_unwritable(log_path, run_json):
    write_rows(log_path, make_live_log(range(50), "wrong"))
    exit_code, document = run_json("--sheet", log_path / "review.csv")
    assert (exit_code, document["alarm"], document["sheet"]) == (5, True, None)


@pytest.mark.parametrize("flags", [["--sheet", "review.pdf"], ["--rows", "0"]])
def test_monitor_rejects_invalid_sheet_flag_before_it_is_needed(log_path, flags):
    write_rows(log_path, make_live_log(range(10)))
    assert main(["monitor", *flags]) == 2
