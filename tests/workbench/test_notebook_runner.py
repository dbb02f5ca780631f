import json

import pytest
from helpers.files import read_json, write_rows
from helpers.model_server import run_scripted_server
from helpers.synthetic_data import make_rows
from helpers.workspaces import edit_config, write_prompts_csv

from cascade.cli import main


def write_notebook(workspace, parameters_source, code):
    """Write notebooks/custom.ipynb, with a parameters cell and one code cell."""
    document = read_json(workspace / "notebooks/04_fit.ipynb")
    parameters_cell, code_cell = document["cells"][1:3]
    document["cells"] = [
        parameters_cell | {"source": parameters_source},
        code_cell | {"source": code},
    ]
    (workspace / "notebooks/custom.ipynb").write_text(json.dumps(document))


@pytest.fixture
def fit_command(workspace):
    """`cascade run 04_fit` with a path and a model name that look like the number 3.10."""
    write_rows(workspace / "3.10", make_rows(small_model="3.10"))
    return ["run", "04_fit", "-p", "pairs_path", "3.10", "-p", "small_model", "3.10"]


@pytest.mark.parametrize(
    ("notebook", "name", "value", "message"),
    [
        ("04_fit", "maxloss", "0.1", "Did you mean 'max_loss'"),
        ("04_fit", "max_loss", "lots", "must be a number"),
        ("04_fit", "val_sample", "1.5", "must be an integer"),
        ("01_collect", "probe", "perhaps", "must be true or false"),
    ],
)
def test_run_rejects_invalid_parameter_before_execution(
    workspace, capsys, notebook, name, value, message
):
    assert main(["run", notebook, "-p", name, value]) == 2
    assert message in capsys.readouterr().err
    assert not list((workspace / "reports").iterdir())


def test_run_suggests_notebook_name(workspace, capsys):
    assert main(["run", "04_fti"]) == 3
    assert "Did you mean '04_fit'" in capsys.readouterr().err


def test_run_returns_exit_code_of_cell_error(fit_command):
    assert main([*fit_command, "-p", "tau", "0.999"]) == 4


def test_run_keeps_numeric_text_as_string(workspace, fit_command):
    assert main(fit_command) == 0
    assert read_json(workspace / "reports/fast-router.json")["fit"]["models"]["small"] == "3.10"


def test_run_removes_widget_state(workspace):
    write_notebook(workspace, "", "import ipywidgets\nipywidgets.Label('a prompt')")

    assert main(["run", "custom"]) == 0
    assert "widgets" not in read_json(workspace / "reports/custom.ipynb")["metadata"]


def test_run_accepts_parameter_lines_with_equals_and_hash_signs(workspace):
    write_notebook(
        workspace,
        'logs = "logs/day=*/gate #1.jsonl"\nmax_loss = 0.02  # 0.02 = 2 points',
        "assert (logs, max_loss) == ('3.10', 0.05)",
    )

    assert main(["run", "custom", "-p", "logs", "3.10", "-p", "max_loss", "0.05"]) == 0


def test_run_encrypts_kernel_connection(workspace):
    code = "import ipykernel\nassert ipykernel.get_connection_info(unpack=True)['curve_secretkey']"
    write_notebook(workspace, "", code)

    assert main(["run", "custom"]) == 0


def test_run_never_overwrites_non_notebook_file(workspace):
    path = workspace / "pairs.jsonl"
    path.write_text("{}\n")

    assert main(["run", "01_collect", "--out", "pairs.jsonl"]) == 3
    assert path.read_text() == "{}\n"


def test_run_reports_server_error_without_traceback(workspace, capsys):
    write_prompts_csv(workspace / "mine.csv", 5)
    with run_scripted_server(lambda _: (401, {"error": {"message": "bad key"}})) as base_url:
        config_path = workspace / "inference.toml"
        config_path.write_text(edit_config(config_path.read_text(), base_url, "mine.csv"))

        assert main(["run", "01_collect"]) == 3

    assert "401" in capsys.readouterr().err.splitlines()[-1]
    assert "Traceback" not in (workspace / "reports/01_collect.ipynb").read_text()


def test_run_reports_interrupt_without_traceback(workspace):
    code = "import signal\nfrom cascade.workbench.notebook import start\nstart('custom', globals())"
    write_notebook(workspace, "", f"{code}\nsignal.raise_signal(signal.SIGINT)")

    assert main(["run", "custom"]) == 130
    (output,) = read_json(workspace / "reports/custom.ipynb")["cells"][-1]["outputs"]
    assert [line.split(".")[0] for line in output["traceback"]] == ["Interrupted"]


def test_run_finds_workspace_called_notebooks(tmp_path, monkeypatch):
    assert main(["init", str(tmp_path / "notebooks")]) == 0
    monkeypatch.chdir(tmp_path / "notebooks/reports")

    assert main(["run", "03_split"]) == 0
    assert (tmp_path / "notebooks/data/demo-pairs.jsonl").exists()
