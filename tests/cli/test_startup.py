"""What each command imports. Imports take most of the run time of a short command."""

import subprocess
import sys

import pytest
from helpers.files import write_rows
from helpers.synthetic_data import make_rows

ANALYSIS_MODULES = {
    "IPython",
    "ipywidgets",
    "matplotlib",
    "pandas",
    "papermill",
    "scipy",
    "sklearn",
}


def list_imported_modules(*python_arguments):
    command = [sys.executable, "-X", "importtime", *map(str, python_arguments)]
    stderr = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    modules = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "cascade" in modules
    assert "Traceback" not in stderr
    return modules


@pytest.mark.parametrize(
    "arguments",
    [
        "--help",
        "fit --stage none",
        "fit --data d --stage both --max-loss 2 --c-small 1 --c-large 2 --out r",
    ],
)
def test_help_and_usage_errors_import_no_heavy_module(arguments):
    modules = list_imported_modules("-m", "cascade", *arguments.split())

    assert not modules & (ANALYSIS_MODULES | {"numpy", "httpx", "msgspec"})


def test_fit_imports_no_unused_library(tmp_path):
    pairs_path = write_rows(tmp_path / "pairs.jsonl", make_rows(800))
    router_path = tmp_path / "router.json"
    flags = "--stage local_fast --signal u --max-loss 0.05 --c-small 1 --c-large 10"

    modules = list_imported_modules(
        "-m", "cascade", "fit", "--data", pairs_path, "--out", router_path, *flags.split()
    )

    assert router_path.exists()
    assert "numpy" in modules  # The listing includes lazy imports.
    assert not modules & (ANALYSIS_MODULES | {"httpx", "openpyxl", "jinja2", "filelock"})
    assert not modules & {"cascade.fitting.savings.selection", "_colorize"}


def test_router_imports_no_numpy():
    modules = list_imported_modules("-c", "from cascade import Router, uncertainty")

    assert "cascade.router.model" in modules
    assert not modules & (ANALYSIS_MODULES | {"numpy"})


def test_route_imports_no_other_command_module():
    modules = list_imported_modules("-m", "cascade", "route", "--help")

    assert "cascade.cli.dollar_commands" in modules
    assert "cascade.cli.pipeline_commands" not in modules
