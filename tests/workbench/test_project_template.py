import subprocess

import papermill
import pytest
from helpers.files import REPOSITORY_ROOT, read_json

from cascade.workbench.project_template import create_workspace


@pytest.fixture(
    params=sorted(REPOSITORY_ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)
def notebook_path(request):
    return request.param


def read_code_cells(path):
    return [cell for cell in read_json(path)["cells"] if cell["cell_type"] == "code"]


def test_init_copies_notebooks_and_demo_data(workspace):
    assert len(list(workspace.glob("notebooks/*.ipynb"))) == 8
    assert (workspace / "data/demo/observations.jsonl.gz").exists()


def test_create_workspace_keeps_existing_file(tmp_path):
    config_path = tmp_path / "inference.toml"
    config_path.write_text("edited")

    files = create_workspace(tmp_path)

    assert config_path.read_text() == "edited"
    assert files.existing == [config_path]
    assert tmp_path / "notebooks/04_fit.ipynb" in files.created


def test_template_notebook_has_no_outputs(notebook_path):
    assert not any(cell["outputs"] for cell in read_code_cells(notebook_path))


def test_template_notebook_calls_start_after_parameters(notebook_path):
    parameters_cell, start_cell, *_ = read_code_cells(notebook_path)

    assert parameters_cell["metadata"]["tags"] == ["parameters"]
    assert f'start("{notebook_path.stem}", globals())' in "".join(start_cell["source"])


def test_template_notebook_parameters_are_visible_to_papermill(notebook_path):
    lines = read_code_cells(notebook_path)[0]["source"]
    expected = [line.split()[0] for line in lines if line.strip() and not line.startswith("#")]

    assert list(papermill.inspect_notebook(notebook_path)) == expected


def list_ignored(directory, paths):
    subprocess.run(["git", "init", "--quiet"], cwd=directory, check=True)
    command = ["git", "check-ignore", *paths]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True).stdout.split()


def test_create_workspace_adds_rules_to_existing_gitignore(tmp_path):
    (tmp_path / ".gitignore").write_text("*.pyc")
    expected = ["a.pyc", "data/pairs.jsonl", "reports/a.ipynb", "mine.csv", "live.jsonl.1.gz"]

    create_workspace(tmp_path)

    assert list_ignored(tmp_path, [*expected, "src/app.py", "inference.toml"]) == expected


@pytest.mark.parametrize("has_gitignore", [False, True])
def test_create_workspace_adds_rules_once(tmp_path, has_gitignore):
    if has_gitignore:
        (tmp_path / ".gitignore").touch()
    create_workspace(tmp_path)
    expected = (tmp_path / ".gitignore").read_text()

    create_workspace(tmp_path)

    assert (tmp_path / ".gitignore").read_text() == expected
