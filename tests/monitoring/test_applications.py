import json
from pathlib import Path

import pytest
from helpers.files import write_rows
from helpers.monitoring import make_live_log
from helpers.synthetic_data import fit_rows, make_rows

from cascade.cli import main
from cascade.workbench import load_workspace, monitor, monitor_workspace

CONFIG = """
[openai_compat]
base_url = "http://127.0.0.1:9/v1"
[router]
fast_model = "small"
strong_model = "large"
ucci_observations = "live.jsonl"
[applications.billing]
[applications.support]
[applications.legal]
enabled = false
"""
SUPPORT_ROUTER = Path("reports/support/fast-router.json")


@pytest.fixture(scope="module")
def fit_result():
    return fit_rows(make_rows())


@pytest.fixture(autouse=True)
def workspace_directory(tmp_path, monkeypatch, fit_result):
    """Two applications have routers and share a log. The guarantee of billing holds."""
    monkeypatch.chdir(tmp_path)
    Path("inference.toml").write_text(CONFIG)
    for name in ("billing", "support"):
        fit_result.export(f"reports/{name}/fast-router.json")
    write_log()


def write_log(answer="right", **support_fields):
    rows_by_application = {
        "billing": make_live_log(range(400)),
        "support": make_live_log(range(400, 450), answer, **support_fields),
    }
    rows = (
        row | {"application": name} for name, rows in rows_by_application.items() for row in rows
    )
    write_rows(Path("live.jsonl"), rows)


def run_json(capsys, *flags):
    exit_code = main(["monitor", "--json", *flags])
    return exit_code, json.loads(capsys.readouterr().out)


def test_monitor_command_names_every_application(capsys):
    assert main(["monitor"]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if not line.startswith(" ")]
    assert [line.partition(":")[0].partition(" (")[0] for line in lines] == [
        "Application default. It has no router yet",
        "Application billing. Holds",
        "Application support. Too early to say",
        "Application legal. It is not gated, so the top tier answers.",
    ]


def test_monitor_command_gives_each_application_its_requests(capsys):
    _, document = run_json(capsys)
    counts = {name: each.get("requests") for name, each in document["applications"].items()}
    assert counts == {"default": None, "billing": 400, "support": 50, "legal": None}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"answer": "wrong"}, (5, "label")), ({"model_id": "newer"}, (4, "refit"))],
)
def test_monitor_command_exits_with_worst_result(capsys, fields, expected):
    write_log(**fields)
    exit_code, document = run_json(capsys)
    assert (exit_code, document["status"]) == expected
    assert document["applications"]["billing"]["status"] == "holds"


def test_monitor_command_reports_others_beside_damaged_router(capsys):
    SUPPORT_ROUTER.write_text("{")
    exit_code, document = run_json(capsys)
    statuses = [document["applications"][name]["status"] for name in ("billing", "support")]
    assert (exit_code, statuses, document["needs_attention"]) == (3, ["holds", "error"], True)


@pytest.mark.parametrize("flags", [("--application", "support"), ("--router", str(SUPPORT_ROUTER))])
def test_monitor_command_selects_one_application(capsys, flags):
    _, document = run_json(capsys, *flags)
    assert (document["application"], document["requests"]) == ("support", 50)


@pytest.mark.parametrize(
    ("flags", "expected_exit_code"),
    [
        (("--application", "default"), 3),
        (("--application", "sales"), 2),
        (("--labels", "l.jsonl"), 2),
    ],
)
def test_monitor_command_rejects_invalid_selection(flags, expected_exit_code):
    assert main(["monitor", *flags]) == expected_exit_code


def test_monitor_command_without_any_router_names_fit_command(capsys):
    for path in Path("reports").glob("*/fast-router.json"):
        path.unlink()
    assert main(["monitor"]) == 3
    assert "cascade fit --application" in capsys.readouterr().err


def test_monitor_command_writes_sheet_per_application(capsys):
    write_log("wrong")
    support = run_json(capsys, "--sheet", "review.csv")[1]["applications"]["support"]
    assert (
        [path.name for path in Path().glob("*.csv")] == [support["sheet"]] == ["review-support.csv"]
    )
    assert "data/support/monitor-labels.jsonl --application support" in support["next_step"]


def test_monitor_finds_application_by_router():
    assert len(monitor("live.jsonl", SUPPORT_ROUTER).kept) == 50


def test_monitor_workspace_html_names_every_application():
    html = monitor_workspace(load_workspace())._repr_html_()
    assert all(
        f"Application {name}." in html for name in ("default", "billing", "support", "legal")
    )
