import json
from pathlib import Path

import pytest
from helpers.files import read_json, write_rows
from helpers.model_server import run_scripted_server
from helpers.workspaces import answer_sum, edit_config

from cascade.cli import main
from cascade.cli.app import build_parser
from cascade.config.fit_table import FIT_KEYS, save_fit_options
from cascade.workbench.notebook_parameters import parse_assignments
from cascade.workbench.project_template import create_workspace

MODULE_SOURCE = """\
import re

def parse(answer):
    return int(answer)

def check(prompt, answer, row):
    return int(answer) == sum(map(int, re.findall(r"\\d+", prompt)))
"""
FUNCTION_OPTIONS = {"extract": "python:mine:parse", "checker": "mine:check"}
FUNCTION_FLAGS = [f"--{name}={value}" for name, value in FUNCTION_OPTIONS.items()]


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    create_workspace(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def paired_workspace(workspace, capsys):
    """A workspace with the user's own pairs and module, and no label or gold answer."""
    Path("mine.py").write_text(MODULE_SOURCE)
    write_rows(Path("mine.jsonl"), [{"prompt": f"{number} + 7"} for number in range(300)])
    with run_scripted_server(answer_sum) as base_url:
        path = Path("inference.toml")
        path.write_text(edit_config(path.read_text(), base_url, "mine.jsonl"))
        save_fit_options(path, {"max_loss": 0.1, "accept_labels": "checker"})
        assert [main(["collect"]), main(["pair"])] == [0, 0]
    capsys.readouterr()
    return workspace


def test_fit_has_flag_for_every_option():
    usage = build_parser(["fit"]).parse_args(["fit"]).command_parser.format_usage()

    assert [name for name in FIT_KEYS if f"--{name.replace('_', '-')} " not in usage] == []


def test_fit_notebook_has_parameter_for_every_option(workspace):
    cell = read_json(workspace / "notebooks/04_fit.ipynb")["cells"][1]

    assert set(FIT_KEYS) <= parse_assignments("".join(cell["source"])).keys()


def test_fit_flags_find_functions_beside_config(paired_workspace, monkeypatch):
    monkeypatch.chdir("notebooks")

    assert main(["fit", *FUNCTION_FLAGS, "--label-budget", "20"]) == 0

    options = read_json(paired_workspace / "reports/fast-router.json")["fit"]["options"]
    assert options.items() >= (FUNCTION_OPTIONS | {"label_budget": 20}).items()


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_fit_names_router_on_u(paired_workspace, capsys, flags):
    assert main(["fit", *FUNCTION_FLAGS, *flags]) == 0

    output = capsys.readouterr().out
    paths = json.loads(output)["u_router"]["paths"] if flags else output.splitlines()[-1]
    assert "reports/fast-router-u.json" in paths


# The monitor exits with 5, because no request was sampled since the fit.
@pytest.mark.parametrize(("command", "exit_code"), [("report", 0), ("monitor", 5)])
def test_command_imports_function_only_if_config_names_it(paired_workspace, command, exit_code):
    assert main(["fit", *FUNCTION_FLAGS]) == 0
    Path("trusting.toml").write_text(Path("inference.toml").read_text())
    save_fit_options("trusting.toml", FUNCTION_OPTIONS)

    assert [main([command]), main([command, "--config", "trusting.toml"])] == [3, exit_code]
