"""No order of notebook runs mixes the demo's data with a user's.

The test runs every notebook, current and of 0.1.0, in every state that those runs can reach. A
state is the set of files that exist, with the origin of each file's data. The user names their
prompts either before the demo has written any file, or after it has written all of them.
"""

import gzip
import json
import shutil
from contextlib import chdir, suppress
from pathlib import Path

import pytest
from helpers.files import REPOSITORY_ROOT, read_json
from helpers.model_server import run_scripted_server
from helpers.workspaces import SMALL_MODEL, answer_sum, edit_config, write_prompts_csv

from cascade.errors import CascadeError
from cascade.workbench.project_template import create_workspace

DEMO_MODEL = "smollm2-135m"
DEMO_FILES = ("data/demo-pairs.jsonl", "data/demo-labels.jsonl", "reports/demo-router.json")
USER_FILES = (
    "data/observations.jsonl",
    "data/pairs.jsonl",
    "data/labels.jsonl",
    "reports/fast-router.json",
)
REPORT = "reports/report.html"
DISPLAY_ONLY_CELLS = ("plot_", "preview(", "BenchWidget(")
NOTEBOOKS = [
    path
    for directory in ("notebooks", "tests/fixtures/workspace-0.1.0/notebooks")
    for path in sorted((REPOSITORY_ROOT / directory).glob("0[1-6]*.ipynb"))
]


def run_cells(notebook_path):
    """Run every cell even after an error, as Run All may, and return the notebook's variables."""
    namespace = {}
    for cell in read_json(notebook_path)["cells"]:
        source = "".join(cell["source"])
        if cell["cell_type"] == "code" and not source.startswith(DISPLAY_ONLY_CELLS):
            # After a failed cell, a later one misses a variable or a parameter.
            with suppress(CascadeError, NameError, KeyError):
                exec(source, namespace)
    if bench := namespace.get("bench"):
        label_calibration_rows(bench)
    return namespace


def label_calibration_rows(bench):
    """Give the verdicts that a fit needs, unless an earlier run gave them."""
    for prompt_index in bench.list_queue(50) if not bench.labels_path.exists() else ():
        task = bench.get_task(prompt_index)
        pair = task.pairs[0]
        labels = {index: text == pair.large_answer for index, text in enumerate(task.texts)}
        bench.record_event(prompt_index, "verdict", labels)


def find_origins(path):
    """Return which of "demo" and "user" the file has data of, by its models or its pair ids."""
    text = Path(path).read_text(encoding="utf-8")
    if "labels" in path:
        ids = {json.loads(line)["id"] for line in text.splitlines()}
        return frozenset("demo" if id_.startswith("callback-") else "user" for id_ in ids)
    markers = {"demo": DEMO_MODEL, "user": SMALL_MODEL}
    return frozenset(origin for origin, model in markers.items() if model in text)


def read_state():
    paths = [path for path in (*DEMO_FILES, *USER_FILES, REPORT) if Path(path).exists()]
    return frozendict({path: find_origins(path) for path in paths})


def get_write_times(paths):
    return {path: Path(path).stat().st_mtime_ns for path in paths if Path(path).exists()}


def check_notebook_run(notebook_path, has_own_data):
    """Run the notebook in the working directory, and check what it read and wrote."""
    other_files = DEMO_FILES if has_own_data else USER_FILES
    other_times, report_time = get_write_times(other_files), get_write_times([REPORT])

    namespace = run_cells(notebook_path)

    origin, model = ("user", SMALL_MODEL) if has_own_data else ("demo", DEMO_MODEL)
    assert get_write_times(other_files) == other_times
    for path, origins in read_state().items():
        if path != REPORT:
            assert origins == {"demo" if path in DEMO_FILES else "user"}, path
        elif get_write_times([REPORT]) != report_time:
            assert origins == {origin}
    if "pairs" in namespace:
        assert {pair.small_model for pair in namespace["pairs"]} == {model}
    if "result" in namespace:
        assert namespace["result"].router.metadata.models.small == model


@pytest.fixture
def new_workspace(tmp_path):
    """A new workspace whose demo has fewer rows, and a loss limit that they can certify."""
    directory = tmp_path / "new"
    create_workspace(directory)
    log_path = directory / "data/demo/observations.jsonl.gz"
    lines = gzip.decompress(log_path.read_bytes()).splitlines(keepends=True)
    kept_lines = [line for line in lines if json.loads(line)["request_id"] < "callback-0300"]
    log_path.write_bytes(gzip.compress(b"".join(kept_lines)))
    config_path = directory / "inference.toml"
    config_path.write_text(config_path.read_text().replace("max_loss = 0.02", "max_loss = 0.15"))
    return directory


def test_no_notebook_order_mixes_demo_and_user_data(new_workspace, tmp_path):
    with run_scripted_server(answer_sum) as base_url:
        pending = [(new_workspace, False, frozendict())]
        visited = set()
        copy_count = 0
        while pending:
            source, has_own_data, files = pending.pop()
            can_name_prompts = not has_own_data and set(files) in (set(), {*DEMO_FILES, REPORT})
            for action in [*NOTEBOOKS, "name the prompts"] if can_name_prompts else NOTEBOOKS:
                copy_count += 1
                directory = shutil.copytree(source, tmp_path / str(copy_count))
                with chdir(directory):
                    if action in NOTEBOOKS:
                        check_notebook_run(action, has_own_data)
                    else:
                        config_path = Path("inference.toml")
                        config_path.write_text(
                            edit_config(config_path.read_text(), base_url, "tickets.csv")
                        )
                        write_prompts_csv(Path("tickets.csv"), 300)
                    state = (has_own_data or action not in NOTEBOOKS, read_state())
                if state in visited:
                    shutil.rmtree(directory)
                else:
                    visited.add(state)
                    pending.append((directory, *state))

    # The search reached the end of both flows, and of one after the other.
    reached = {(frozenset(files), files.get(REPORT)) for _, files in visited}
    assert ({*DEMO_FILES, REPORT}, {"demo"}) in list(reached)
    assert ({*USER_FILES, REPORT}, {"user"}) in list(reached)
    assert ({*DEMO_FILES, *USER_FILES, REPORT}, {"user"}) in list(reached)
