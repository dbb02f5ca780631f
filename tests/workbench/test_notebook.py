import json
import re

import papermill
import pytest
from helpers.files import read_json, write_rows
from helpers.logs import make_litellm_record
from helpers.model_server import run_scripted_server
from helpers.workspaces import answer_sum

from cascade.cli import main
from cascade.workbench import get_status, load_workspace
from cascade.workbench.notebook import fit_arguments
from cascade.workbench.status import Step

PARAMETERS = {
    "pairs_path": "data/pairs.jsonl",
    "labels_path": "",
    "stage": "local_fast",
    "max_loss": 0.02,
    "tau": 0.0,
    "c_small": 1.0,
    "c_large": 10.0,
    "accept_labels": "",
}


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"maxloss": 0.1}, "no parameter 'maxloss'"),
        ({"stage": 3.1}, "must be a string"),
        (
            {"observations_path": "log.jsonl", "pairs_path": "data/demo-pairs.jsonl"},
            "Set pairs_path too",
        ),
    ],
)
def test_start_rejects_invalid_papermill_parameter(workspace, parameters, message):
    with pytest.raises(papermill.PapermillExecutionError) as error:
        papermill.execute_notebook("notebooks/03_split.ipynb", None, parameters, progress_bar=False)

    assert message in error.value.evalue
    assert not (workspace / "data/demo-pairs.jsonl").exists()


@pytest.mark.parametrize(
    "check",
    ["assert probe is False", "open('inference.toml').close()"],
    ids=["converts_boolean_text", "changes_to_workspace_root"],
)
def test_start_under_papermill_in_notebooks_directory(workspace, check):
    path = workspace / "notebooks/01_collect.ipynb"
    document = read_json(path)
    document["cells"][3:] = [document["cells"][2] | {"id": "check", "source": [check]}]
    path.write_text(json.dumps(document))

    executed = papermill.execute_notebook(
        "notebooks/01_collect.ipynb", None, {"probe": "false"}, cwd="notebooks", progress_bar=False
    )

    assert executed.cells[-1].metadata.papermill["status"] == "completed"


def test_fit_arguments_omits_unset_options():
    assert fit_arguments(PARAMETERS) == {
        "stage": "local_fast",
        "max_loss": 0.02,
        "c_small": 1.0,
        "c_large": 10.0,
        "labels": None,
    }


@pytest.mark.parametrize("target", ["tau", "budget"])
def test_fit_arguments_replaces_max_loss_with_other_target(target):
    arguments = fit_arguments(PARAMETERS | {target: 0.9})

    assert arguments[target] == 0.9
    assert "max_loss" not in arguments


@pytest.mark.parametrize(("has_label_file", "expected"), [(False, "reference"), (True, None)])
def test_fit_arguments_accepts_reference_labels_for_unlabelled_demo(
    workspace, has_label_file, expected
):
    paths = {"pairs_path": "data/demo-pairs.jsonl", "labels_path": "data/demo-labels.jsonl"}
    if has_label_file:
        (workspace / paths["labels_path"]).touch()

    assert fit_arguments(PARAMETERS | paths).get("accept_labels") == expected


def test_collect_notebook_imports_logs_and_calls_only_small_model(workspace):
    write_rows(workspace / "export.json", [make_litellm_record(index) for index in range(20)])
    models = []

    def answer_request(request):
        models.append(request["model"])
        return answer_sum(request)

    with run_scripted_server(answer_request) as base_url:
        path = workspace / "inference.toml"
        config = re.sub(r"http://127.0.0.1:808\d/v1", base_url, path.read_text())
        path.write_text(config.replace("smollm2-1.7b", "large"))
        assert main(["run", "01_collect", "-p", "log_files", "export.json"]) == 0

    assert models == ["smollm2-135m"] * 20
    assert get_status(load_workspace()).next_step is Step.PAIR
