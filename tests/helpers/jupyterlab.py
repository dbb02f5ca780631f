"""Drive a real JupyterLab in Chromium, with 02_label open in a temporary workspace."""

import json
import os
import re
import secrets
import subprocess
import sys
from contextlib import contextmanager
from typing import NamedTuple

from helpers.files import REPOSITORY_ROOT, read_json, write_rows
from helpers.labelling import FIT_OPTIONS, is_correct_sum
from helpers.processes import find_free_port, wait_for_server
from playwright.sync_api import expect, sync_playwright

# The key for each combination of labels, with the answers in order from left to right.
KEY_BY_LABELS = {(1,): "1", (0,): "4", (1, 0): "1", (0, 1): "2", (1, 1): "3", (0, 0): "4"}
PATH_PARAMETERS = {
    "observations_path": "",
    "pairs_path": "pairs.jsonl",
    "labels_path": "labels.jsonl",
}
_TIMEOUT_MS = 120_000
_SETTINGS_BY_PLUGIN = {
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/apputils-extension/themes": {"adaptive-theme": True},
}


@contextmanager
def start_jupyterlab(root_directory, chromium_path, **page_options):
    """Start a server in `root_directory` with its own configuration, and yield a `JupyterLab`."""
    home = root_directory / "jupyter"
    for plugin, settings in _SETTINGS_BY_PLUGIN.items():
        path = home / "config/lab/user-settings" / f"{plugin}.jupyterlab-settings"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(settings))
    token, port = secrets.token_hex(), find_free_port()
    base_url = f"http://127.0.0.1:{port}"
    environment = os.environ | {
        "JUPYTER_CONFIG_DIR": str(home / "config"),
        "JUPYTER_DATA_DIR": str(home / "data"),
        "JUPYTER_RUNTIME_DIR": str(home / "runtime"),
        "JUPYTER_TOKEN": token,
        "IPYTHONDIR": str(home / "ipython"),
    }
    command = [
        *(sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"),
        *(f"--port={port}", "--ServerApp.port_retries=0", "--expose-app-in-browser"),
        "--LabApp.extension_manager=readonly",
        "--MappingKernelManager.transport_encryption=auto",
    ]
    with (
        (home / "server.log").open("wb") as log_file,
        subprocess.Popen(
            command, cwd=root_directory, env=environment, stdout=log_file, stderr=log_file
        ) as server,
    ):
        try:
            with sync_playwright() as playwright:
                browser = playwright.chromium.launch(executable_path=chromium_path)
                wait_for_server(server, f"{base_url}/api/status?token={token}")
                expect.set_options(timeout=_TIMEOUT_MS)
                page = browser.new_page(viewport={"width": 1280, "height": 900}, **page_options)
                page.set_default_timeout(_TIMEOUT_MS)
                page.goto(f"{base_url}/lab?token={token}")
                page.wait_for_function("() => window.jupyterapp?.restored.then(() => true)")
                yield JupyterLab(root_directory, server.pid, page)
        finally:
            server.terminate()


class JupyterLab:
    """A running server and the browser page that is connected to it."""

    def __init__(self, root_directory, server_pid, page):
        self.root_directory = root_directory
        self.server_pid = server_pid
        self.page = page
        self._error_stacks = []
        page.on("pageerror", lambda error: self._error_stacks.append(error.stack or ""))

    def open_widget(self, workspace, rows, **options):
        """Return a context manager that runs 02_label on `rows` and yields its `WidgetPage`."""
        write_rows(workspace / "pairs.jsonl", rows)
        parameters = PATH_PARAMETERS | FIT_OPTIONS | options
        return self.run_notebook(workspace, **{"reviewer": "script-a"} | parameters)

    @contextmanager
    def run_notebook(self, workspace, last_cell_source=None, **parameters):
        """Run a copy of 02_label with `parameters` in its parameters cell."""
        notebook = read_json(REPOSITORY_ROOT / "notebooks/02_label.ipynb")
        source = "".join(notebook["cells"][1]["source"])
        for name, value in parameters.items():
            source, match_count = re.subn(f"(?m)^{name} = .*", f"{name} = {value!r}", source)
            assert match_count == 1, name
        notebook["cells"][1]["source"] = source
        if last_cell_source:
            notebook["cells"][-1]["source"] = last_cell_source
        path = workspace / "notebooks/02_label.ipynb"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(notebook))
        self.page.evaluate(
            "async path => { await window.jupyterapp.commands.execute('docmanager:open', {path}) }",
            path.relative_to(self.root_directory).as_posix(),
        )
        try:
            widget = WidgetPage(self.page)
            widget.run_all_cells()
            yield widget
            # anywidget loads the widget's script from a blob: URL.
            assert not [stack for stack in self._error_stacks if "blob:" in stack]
        finally:
            self.page.evaluate(
                """async () => {
                    window.jupyterapp.shell.currentWidget.dispose();
                    await window.jupyterapp.serviceManager.sessions.shutdownAll();
                }"""
            )


class TaskTexts(NamedTuple):
    question: str
    answers: list[str]


class WidgetPage:
    """The page object of a BenchWidget."""

    def __init__(self, page):
        self.page = page
        self.root = page.locator(".cb-bench")
        self.status = self.root.locator(".cb-status")
        self.alert = self.root.locator(".cb-alert")

    def run_all_cells(self):
        """Run the notebook once its kernel is idle, and focus the widget."""
        self.page.wait_for_function(
            """() => {
                const panel = window.jupyterapp?.shell.currentWidget;
                const kernel = panel?.sessionContext?.session?.kernel;
                return kernel?.status === "idle" && kernel.connectionStatus === "connected";
            }"""
        )
        self.page.evaluate("() => window.jupyterapp.commands.execute('notebook:run-all-cells')")
        self.root.scroll_into_view_if_needed()
        name_input = self.root.get_by_label("Your name")
        self.status.filter(has_text="verdict").or_(name_input).click()

    def wait_for_paint(self):
        """Wait until the current task has been painted, and therefore accepts a verdict."""
        self.page.wait_for_function(
            "() => document.querySelector('.cb-bench').dataset.paintedPrompt"
        )

    def wait_for_verdict_count(self, count):
        expect(self.status).to_contain_text(re.compile(f"^{count} verdict"))

    def get_texts(self):
        """Return the texts of the current task, once it has been painted."""
        question, *answers = self.page.wait_for_function(
            """() => document.querySelector(".cb-bench").dataset.paintedPrompt && Array.from(
                document.querySelectorAll(".cb-question, .cb-answer .cb-text"),
                (element) => element.textContent,
            )"""
        ).json_value()
        return TaskTexts(question, answers)

    def press_key(self, key):
        self.wait_for_paint()
        self.page.keyboard.press(key)

    def label_task(self):
        """Press the key of the correct verdict for the current addition prompt."""
        question, answers = self.get_texts()
        labels = tuple(is_correct_sum(question, answer) for answer in answers)
        self.page.keyboard.press(KEY_BY_LABELS[labels])
