import re
import shutil
from datetime import UTC, datetime

import nbformat
import pytest
from helpers.dollars import format_model_table, simulate_run
from helpers.files import REPOSITORY_ROOT
from matplotlib.figure import Figure

from cascade.dollars import DollarRouter, read_history
from cascade.workbench.dollar_plots import plot_spend, plot_success, plot_tokens, success_table

MARKUP_NAME = "<i>$x^$"  # both HTML and invalid mathtext


@pytest.fixture
def history(cli):
    tables = format_model_table("small", 1) + format_model_table(MARKUP_NAME, 10, 2)
    router = cli.create_router(tables, on_disk=True)
    for _ in range(5):
        simulate_run(router, lambda model: model == MARKUP_NAME)
    simulate_run(router, lambda model: None, task="explain")
    return read_history()


def draw_plot(plot, history):
    figure = Figure()
    ax = figure.subplots()
    assert plot(history, ax=ax) is ax
    figure.draw_without_rendering()
    return ax


def test_plot_spend_ends_at_total_costs(history):
    baseline, routed = draw_plot(plot_spend, history).lines
    assert (baseline.get_ydata()[-1], routed.get_ydata()[-1]) == pytest.approx((0.06, 0.024))


def test_plot_success_omits_models_without_outcomes(history):
    assert len(draw_plot(plot_success, history).get_yticks()) == 2


def test_plot_tokens_draws_one_point_per_run(history):
    collections = draw_plot(plot_tokens, history).collections
    assert sum(len(collection.get_offsets()) for collection in collections) == 6


def test_success_table_formats_each_state(history):
    table = success_table(history)
    assert table.loc["small", "fix"] == "0% (0% to 63%, n=3); 1,000 tokens; dropped"
    assert table.loc["small", "explain"].startswith("1 run(s), no outcome")
    assert table.loc[MARKUP_NAME, "explain"] == "not tried"


def test_success_table_escapes_html(history):
    assert "<i>" not in success_table(history)._repr_html_()


def run_notebook(cli, *flags):
    """Return the outputs of all cells."""
    notebook_directory = cli.directory / "notebooks"
    notebook_directory.mkdir()
    shutil.copy(REPOSITORY_ROOT / "notebooks" / "07_dollars.ipynb", notebook_directory)
    cli.run_command("run", "07_dollars", *flags)
    (executed_path,) = (cli.directory / "reports").rglob("07_dollars*.ipynb")
    cells = nbformat.read(executed_path, 4).cells
    return [output for cell in cells for output in cell.get("outputs", [])]


def test_notebook_covers_date_range(cli):
    cli.write_config()
    for day in (1, 2, 2, 3):
        with DollarRouter(clock=datetime(2026, 3, day, 12, tzinfo=UTC).timestamp) as router:
            simulate_run(router, lambda model: True)
    outputs = run_notebook(cli, "-p", "since", "2026-03-02", "-p", "until", "2026-03-02")
    assert re.search(r"total +: +2 task", str(outputs))


def test_notebook_runs_without_database(cli):
    cli.write_config()
    outputs = run_notebook(cli)
    assert "No routed task has finished" in str(outputs)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    assert not cli.oracle_path.exists()
