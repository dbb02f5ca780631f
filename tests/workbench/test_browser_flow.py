"""A new user goes from their CSV to their router and report in JupyterLab."""

import re
import shutil

from helpers.files import read_json
from helpers.jupyterlab import WidgetPage, start_jupyterlab
from helpers.model_server import run_scripted_server
from helpers.processes import require_tool
from helpers.workspaces import LARGE_MODEL, SMALL_MODEL, answer_sum, edit_config, write_prompts_csv
from playwright.sync_api import expect

from cascade.cli import main

CALIBRATION_LABEL_COUNT = 50


def open_notebook(page, name):
    """Open a notebook in place of the open documents, and return its panel."""
    page.evaluate(
        """async path => {
            for (const widget of [...window.jupyterapp.shell.widgets("main")]) widget.dispose();
            await window.jupyterapp.serviceManager.sessions.shutdownAll();
            await window.jupyterapp.commands.execute("docmanager:open", {path});
        }""",
        f"notebooks/{name}.ipynb",
    )
    return page.locator(".jp-NotebookPanel:visible")


def run_notebook(page, name):
    """Run all cells of a notebook, and assert that none of them fails."""
    panel = open_notebook(page, name)
    page.wait_for_function(
        """() => {
            const kernel = window.jupyterapp.shell.currentWidget?.sessionContext?.session?.kernel;
            return kernel?.status === "idle" && kernel.connectionStatus === "connected";
        }"""
    )
    outputs = page.evaluate(
        """async () => {
            await window.jupyterapp.commands.execute("notebook:run-all-cells");
            const {cells} = window.jupyterapp.shell.currentWidget.model.toJSON();
            return cells.flatMap(cell => cell.outputs ?? []);
        }"""
    )
    assert not [output for output in outputs if output["output_type"] == "error"]
    assert "on your own data" in str(outputs[0])
    assert "smollm2" not in str(outputs)
    return panel


def edit_config_in_browser(page, config_path, base_url):
    """Follow the first notebook's link to the config, and save the user's settings there."""
    text = edit_config(config_path.read_text(), base_url, "tickets.csv")
    open_notebook(page, "01_collect").get_by_role("link", name="inference.toml").click()
    editor = page.locator(".jp-FileEditor .cm-content")
    expect(editor).to_contain_text("[paths]")
    editor.fill(text)
    page.evaluate("() => window.jupyterapp.commands.execute('docmanager:save')")


def label_calibration_rows(page):
    widget = WidgetPage(page)
    widget.root.get_by_label("Your name").fill("script")
    page.keyboard.press("Enter")
    for _ in range(CALIBRATION_LABEL_COUNT):
        widget.label_task()
    widget.wait_for_verdict_count(CALIBRATION_LABEL_COUNT)


def test_notebooks_lead_from_csv_to_report_after_config_edit(tmp_path):
    chromium_path = require_tool(shutil.which("chromium"), "chromium on PATH")
    assert main(["init", str(tmp_path)]) == 0
    write_prompts_csv(tmp_path / "tickets.csv", 600)

    with (
        run_scripted_server(answer_sum) as base_url,
        start_jupyterlab(tmp_path, chromium_path) as jupyterlab,
    ):
        page = jupyterlab.page
        edit_config_in_browser(page, tmp_path / "inference.toml", base_url)
        run_notebook(page, "01_collect")
        run_notebook(page, "02_label")
        label_calibration_rows(page)
        run_notebook(page, "03_split")
        run_notebook(page, "04_fit")
        panel = run_notebook(page, "05_evaluate")
        report = panel.frame_locator("iframe[title=Report]").locator("body")
        expect(report).to_contain_text(re.compile(f"{SMALL_MODEL}.*{LARGE_MODEL}"))
        expect(report).not_to_contain_text("demo", ignore_case=True)
        panel.get_by_role("link", name="reports/report.html").click()
        page.wait_for_function(
            "() => window.jupyterapp.shell.currentWidget.context?.path === 'reports/report.html'"
        )

    metadata = read_json(tmp_path / "reports/fast-router.json")["fit"]
    assert metadata["certified"] is True
    assert metadata["models"] == {"small": SMALL_MODEL, "large": LARGE_MODEL}
    assert not list(tmp_path.glob("*/demo-*"))
