"""Runs 02_label without a browser."""

import shutil

import pytest
from helpers.files import REPOSITORY_ROOT, write_rows
from helpers.labelling import make_sum_rows

from cascade.cli import main


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A workspace in which `cascade run` has executed 02_label on an observation log."""
    workspace = tmp_path_factory.mktemp("workspace")
    (workspace / "notebooks").mkdir()
    notebook = shutil.copy(REPOSITORY_ROOT / "notebooks/02_label.ipynb", workspace / "notebooks")
    observations = []
    for row in make_sum_rows(300):
        request = {"request_id": row["request_id"], "prompt": row["prompt"], "reference": "1"}
        observations += [
            request | {"stage": "local_fast", "answer": row["answer"], "u": row["u"]},
            request | {"stage": "local_strong", "answer": row["large_answer"]},
        ]
    write_rows(workspace / "log.jsonl", observations)
    flags = "-p observations_path log.jsonl -p pairs_path pairs.jsonl -p labels_path labels.jsonl"
    flags += " -p c_small 1 -p c_large 10"
    assert main(["run", str(notebook), *flags.split()]) == 0
    return workspace


def test_executed_notebook_has_summary_but_no_prompt(workspace):
    executed_notebook = (workspace / "reports/02_label.ipynb").read_text(encoding="utf-8")
    assert "0 of 300 prompts are labelled" in executed_notebook
    assert "What is" not in executed_notebook


def test_executed_notebook_writes_no_label_file(workspace):
    assert not (workspace / "labels.jsonl").exists()
