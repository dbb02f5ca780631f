"""The notebooks and config that `cascade init` copied to users in 0.1.0 still run."""

import json
import shutil

from helpers.files import REPOSITORY_ROOT

from cascade.cli import main

NOTEBOOK_ARGUMENTS = {
    "01_collect": [],
    "02_label": [],
    "03_split": [],
    "04_fit": ["-p", "labels_path", "", "-p", "accept_labels", "reference"],
    "05_evaluate": ["-p", "segments", "category"],
    "06_monitor": [],
    "07_dollars": [],
}


def test_released_notebooks_run_in_released_workspace(tmp_path, monkeypatch):
    workspace = shutil.copytree(
        REPOSITORY_ROOT / "tests/fixtures/workspace-0.1.0", tmp_path / "workspace"
    )
    shutil.copytree(REPOSITORY_ROOT / "data/demo", workspace / "data/demo")
    monkeypatch.chdir(workspace)

    for notebook, arguments in NOTEBOOK_ARGUMENTS.items():
        assert main(["run", notebook, *arguments]) == 0, notebook

    router = json.loads((workspace / "reports/demo-router.json").read_bytes())
    assert router["fit"]["certified"] is True
    assert (workspace / "reports/report.html").stat().st_size > 0
