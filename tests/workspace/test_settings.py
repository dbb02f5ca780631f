import shutil
from pathlib import Path

import pytest

from cascade.config.fit import FitOptions
from cascade.errors import InputError, UsageError
from cascade.workbench import load_workspace, pair
from cascade.workbench.project_template import create_workspace
from cascade.workspace.demo import DEMOS

DEMO_LOG = "data/demo/observations.jsonl.gz"
BOOKING_LOG = "data/demo/booking.jsonl.gz"
THIRD_TIER = '\n[tiers.cloud]\nbase_url = "http://127.0.0.1:1/v1"\nmodel = "top"\n'


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch):
    create_workspace(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def add_config_lines(table, lines):
    path = Path("inference.toml")
    path.write_text(path.read_text().replace(f"[{table}]\n", f"[{table}]\n{lines}\n"))


def test_load_workspace_selects_demo_in_new_workspace():
    workspace = load_workspace()

    assert workspace.is_demo
    assert workspace.pairs_path == Path("data/demo-pairs.jsonl")
    assert workspace.router_path == Path("reports/demo-router.json")
    assert workspace.report_path == Path("reports/report.html")


@pytest.mark.parametrize(
    "path",
    [
        "prompts.jsonl",
        "prompts.csv",
        "data/observations.jsonl",
        "data/pairs.jsonl",
        "reports/fast-router.json",
    ],
)
def test_load_workspace_leaves_demo_if_user_file_exists(path):
    Path(path).write_text("{}\n")

    assert load_workspace().pairs_path == Path("data/pairs.jsonl")


def test_load_workspace_leaves_demo_if_named_prompts_are_missing():
    add_config_lines("paths", 'prompts = "typo.csv"')

    with pytest.raises(InputError, match=r"typo\.csv does not exist"):
        load_workspace().require_input("prompts")
    assert not load_workspace().is_demo


@pytest.mark.parametrize("name", ["prompts", "observations", "pairs"])
def test_load_workspace_leaves_demo_if_argument_names_user_data(name):
    assert load_workspace(**{name: "mine.jsonl"}).router_path == Path("reports/fast-router.json")


def test_load_workspace_keeps_demo_argument_away_from_user_files():
    Path("prompts.jsonl").touch()

    workspace = load_workspace(observations=shutil.copy(DEMO_LOG, "copy.jsonl.gz"))

    assert workspace.pairs_path == Path("data/demo-pairs.jsonl")
    assert workspace.report_path == Path("reports/demo-report.html")


def test_load_workspace_ignores_demo_rows_in_user_pairs_file():
    Path("prompts.jsonl").touch()
    pair(DEMO_LOG, stage="local_fast", out="data/pairs.jsonl")

    assert load_workspace(pairs="data/pairs.jsonl").observations_path != Path(DEMO_LOG)


def test_load_workspace_rejects_user_pairs_path_for_demo_log():
    with pytest.raises(InputError, match="the file for your own pairs"):
        load_workspace(observations=DEMO_LOG, pairs="data/pairs.jsonl")


def test_load_workspace_merges_columns_over_config():
    add_config_lines("columns", 'prompt = "question"\nreference = "gold"')

    config = load_workspace(columns={"reference": "label", "sheet": "B", "id": ""}).config

    assert (config.columns, config.sheet) == ({"prompt": "question", "reference": "label"}, "B")


def test_load_workspace_resolves_paths_from_subdirectory(directory, monkeypatch):
    monkeypatch.chdir("notebooks")

    assert load_workspace().pairs_path == directory / "data/demo-pairs.jsonl"


def test_load_workspace_prefers_argument_to_config():
    add_config_lines("paths", 'prompts = "a.csv"\npairs = "b.jsonl"\nreport = "c.html"')

    workspace = load_workspace(report="d.html", pairs="", tau=0.9, c_large=None)

    assert (workspace.pairs_path, workspace.report_path) == (Path("b.jsonl"), Path("d.html"))
    assert workspace.select_options("tau", "max_loss") == {"tau": 0.9}
    assert workspace.options["c_large"] == workspace.config.fit["c_large"]


def test_load_workspace_rejects_unknown_keyword():
    with pytest.raises(UsageError, match="Did you mean 'max_loss'"):
        load_workspace(maxloss=0.1)


def test_load_workspace_ignores_options_of_user_tiers_in_demo():
    add_config_lines("fit", 'c_middle = 3\nsmall_model = "mine"\nsince = 2030-01-01')
    with Path("inference.toml").open("a") as file:
        file.write(THIRD_TIER)

    options = FitOptions.from_mapping(load_workspace().get_fit_keywords())

    assert (options.stage, options.small_model, options.since) == ("local_fast", None, None)


def test_get_fit_keywords_accepts_reference_labels_only_for_unlabelled_demo():
    assert load_workspace().get_fit_keywords()["accept_labels"] == "reference"
    assert "accept_labels" not in load_workspace().get_labelling_keywords()
    assert "accept_labels" not in load_workspace(pairs="mine.jsonl").get_fit_keywords()


def test_get_fit_keywords_skips_only_default_label_file_if_missing():
    assert load_workspace().get_fit_keywords()["labels"] is None
    assert load_workspace(labels="typo.jsonl").get_fit_keywords()["labels"] == Path("typo.jsonl")


@pytest.mark.parametrize(("log_path", "expected"), [(DEMO_LOG, None), (BOOKING_LOG, "json:day")])
def test_load_workspace_ignores_user_extract_and_checker_in_demo(log_path, expected):
    add_config_lines("fit", 'extract = "python:mine:parse"\nchecker = "mine:check"')
    add_config_lines("fit", 'accept_labels = "checker"')

    workspace = load_workspace(observations=log_path)

    options = FitOptions.from_mapping(workspace.get_fit_keywords())
    assert (options.extract, options.checker) == (expected, None)
    assert options.accept_labels == "reference"
    assert workspace.config.fit.get("extract") == expected


@pytest.mark.parametrize(
    ("config", "expected"), [("", "auto"), ('[fit]\nsignal = "u"', "u"), (None, "u")]
)
def test_load_workspace_defaults_demo_signal_to_auto_only_with_config(config, expected):
    Path("inference.toml").unlink()
    if config is not None:
        Path("inference.toml").write_text(config)

    workspace = load_workspace()

    options = FitOptions.from_mapping(workspace.get_fit_keywords())
    assert (workspace.is_demo, options.signal) == (True, expected)


@pytest.mark.parametrize("has_user_data", [False, True])
@pytest.mark.parametrize("name", ["observations", "pairs", "router"])
def test_load_workspace_selects_booking_demo_by_any_of_its_paths(name, has_user_data):
    if has_user_data:
        Path("prompts.jsonl").touch()
    paths = DEMOS["booking"].paths

    workspace = load_workspace(**{name: paths[name]})

    assert {key: getattr(workspace, f"{key}_path").as_posix() for key in paths} == dict(paths)
    assert workspace.options["c_large"] == 2.7


def test_load_workspace_selects_booking_demo_by_content():
    workspace = load_workspace(observations=shutil.copy(BOOKING_LOG, "copy.jsonl.gz"))

    assert workspace.pairs_path == Path("data/demo-booking-pairs.jsonl")
