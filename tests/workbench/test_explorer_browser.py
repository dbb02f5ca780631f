"""The explorer in a real JupyterLab."""

import json
import shutil
import tomllib

from helpers.files import write_rows
from helpers.jupyterlab import start_jupyterlab
from helpers.processes import require_tool
from helpers.synthetic_data import make_rows
from playwright.sync_api import expect

from cascade.workbench import load_result

CELL_SOURCE = """from cascade.workbench import read_pairs
from cascade.workbench.explorer import Explorer
Explorer(read_pairs("pairs.jsonl"), stage="local_fast", max_loss=0.02, c_small=1, c_large=10)"""
NOTEBOOK = {
    "nbformat": 4,
    "nbformat_minor": 4,
    "metadata": {"kernelspec": {"name": "python3", "display_name": "Python 3"}},
    "cells": [
        {
            "cell_type": "code",
            "source": CELL_SOURCE,
            "metadata": {},
            "outputs": [],
            "execution_count": None,
        }
    ],
}


def test_explorer_exports_and_saves_typed_percentage(tmp_path):
    chromium_path = require_tool(shutil.which("chromium"), "chromium on PATH")
    write_rows(tmp_path / "pairs.jsonl", make_rows())
    (tmp_path / "inference.toml").write_text("")
    (tmp_path / "explore.ipynb").write_text(json.dumps(NOTEBOOK))
    with start_jupyterlab(tmp_path, chromium_path) as lab:
        page = lab.page
        page.evaluate(
            """async () => {
                const { commands } = window.jupyterapp;
                const panel = await commands.execute("docmanager:open", { path: "explore.ipynb" });
                await panel.sessionContext.ready;
                await panel.sessionContext.session.kernel.info;
                await commands.execute("notebook:run-all-cells");
            }"""
        )
        output = page.locator(".jp-OutputArea")

        output.get_by_role("textbox").first.fill("5.3%")  # the click must commit it
        output.get_by_role("button", name="Export to").click()
        expect(output).to_contain_text("Wrote reports/fast-router.json")
        output.get_by_role("button", name="Save to").click()
        expect(output).to_contain_text("Saved max_loss")

        result = load_result(tmp_path / "reports/fast-router.json")
        expect(output).to_contain_text(result.headline())
    assert result.options.max_loss == 0.053
    assert tomllib.loads((tmp_path / "inference.toml").read_text())["fit"]["max_loss"] == 0.053
