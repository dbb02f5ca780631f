import inspect
import tomllib
from pathlib import Path

import pytest
from helpers.demo_rows import make_demo_rows
from helpers.synthetic_data import (
    COSTS,
    JOINT_OPTIONS,
    PRICED,
    fit_rows,
    make_long_hard_rows,
    make_rows,
    make_three_tier_pairs,
    make_topical_rows,
    remove_labels,
)

from cascade import TargetUnreachable
from cascade.workbench import PairTable, fit, load_result
from cascade.workbench.explorer import Explorer

CONFIG_PATH = Path("inference.toml")
ROUTER_PATH = Path("reports/fast-router.json")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    CONFIG_PATH.write_text("[fit]\n# agreed with support\ntau = 0.9\n")


def create_explorer(rows, **options):
    target = {} if options.keys() & {"tau", "budget"} else {"max_loss": 0.02}
    return Explorer(PairTable.from_rows(rows), stage="local_fast", **COSTS | target | options)


def read_fit_table():
    return tomllib.loads(CONFIG_PATH.read_text())["fit"]


def test_explorer_ignores_test_rows():
    rows = make_rows()
    rows_without_test_set = [row for row in rows if row["split"] != "test"]

    assert create_explorer(rows).image.value == create_explorer(rows_without_test_set).image.value


@pytest.mark.parametrize(
    ("options", "values"),
    [
        ({"max_loss": 0.02}, {"max_loss": 0.053, "c_large": 20}),
        ({"tau": 0.9}, {"tau": 0.85}),
        ({"budget": 5}, {"budget": 7, "c_small": 2}),
        ({"method": "ucci"}, {"max_loss": 0.053}),
    ],
)
def test_explorer_exports_fit_of_slider_values(options, values):
    rows = make_rows()
    explorer = create_explorer(rows, **options)

    for name, value in values.items():
        explorer.sliders[name].value = value
    explorer.export_button.click()

    expected, exported = fit_rows(rows, **options | values), load_result(ROUTER_PATH)
    assert (exported.options, exported.router.theta) == (expected.options, expected.router.theta)
    assert exported.headline() in explorer.headline.value


def test_explorer_matches_three_tier_fit_after_slider_change():
    pairs = make_three_tier_pairs(1200, 0)
    explorer = Explorer(pairs, **JOINT_OPTIONS)

    explorer.sliders["c_middle"].value = 2

    expected = fit(pairs, **JOINT_OPTIONS | {"c_middle": 2})
    assert explorer.result.validation == expected.validation
    assert explorer.operating_point.saving == pytest.approx(expected.saving)


def test_explorer_redraws_after_slider_change():
    explorer = create_explorer(make_rows())
    initial_image = explorer.image.value

    explorer.sliders["max_loss"].value = 0.06

    assert explorer.image.value != initial_image


@pytest.mark.parametrize(
    ("text", "expected"), [("3%", 0.03), (" 5.3 % ", 0.053), ("0.0325", 0.0325), ("25%", 0.25)]
)
def test_explorer_reads_typed_value(text, expected):
    explorer = create_explorer(make_rows())

    explorer.controls["max_loss"].text.value = text

    assert explorer.result.options.max_loss == explorer.sliders["max_loss"].value == expected


@pytest.mark.parametrize("text", ["3", "", "3,5%", "-1%", "nan", "<b>"])
def test_explorer_exports_nothing_after_invalid_text(text):
    explorer = create_explorer(make_rows())

    explorer.controls["max_loss"].text.value = text
    explorer.export_button.click()

    assert "max_loss must be" in explorer.headline.value
    assert explorer.export_button.disabled
    assert not ROUTER_PATH.exists()


@pytest.mark.parametrize(("unlabelled_split", "options"), [("cal", {}), (None, {"c_small": 9})])
def test_explorer_shows_no_point_that_fit_refuses(unlabelled_split, options):
    rows = [remove_labels(row) if row["split"] == unlabelled_split else row for row in make_rows()]
    with pytest.raises(TargetUnreachable):
        fit_rows(rows, **options)

    explorer = create_explorer(rows, **options)

    assert explorer.operating_point.kept_share == 0
    assert explorer.export_button.disabled
    with pytest.raises(TargetUnreachable):
        explorer.export_router()


def test_explorer_writes_nothing_without_click(tmp_path):
    create_explorer(make_rows()).sliders["max_loss"].value = 0.06

    assert [path.name for path in tmp_path.iterdir()] == [CONFIG_PATH.name]
    assert read_fit_table() == {"tau": 0.9}


def test_explorer_shows_export_error():
    explorer = create_explorer(make_rows(), router_path=CONFIG_PATH)

    explorer.export_button.click()

    assert "Wrote" not in explorer.status.value
    assert CONFIG_PATH.name in explorer.status.value
    assert read_fit_table() == {"tau": 0.9}


def test_explorer_saves_slider_values_to_config():
    explorer = create_explorer(make_rows())

    explorer.sliders["max_loss"].value = 0.05300000000000001
    explorer.save_button.click()

    assert read_fit_table() == {"max_loss": 0.053, **COSTS}
    assert "# agreed with support" in CONFIG_PATH.read_text()


def test_explorer_saves_one_stage_costs_to_three_tier_table():
    CONFIG_PATH.write_text("[fit]\nc_small = 1\nc_middle = 8\nc_large = 40\n")

    create_explorer(make_rows()).save_button.click()

    assert read_fit_table() == {"max_loss": 0.02, "c_small": 1, "c_middle": 10, "c_large": 40}


def test_explorer_does_not_save_demo_costs():
    create_explorer(make_demo_rows()).save_button.click()

    assert read_fit_table() == {"max_loss": 0.02}


def test_explorer_takes_parameters_of_fit():
    assert list(inspect.signature(Explorer.__init__).parameters) == [
        "self",
        *inspect.signature(fit).parameters,
        "router_path",
        "config_path",
    ]


def test_explorer_with_label_budget_and_extract_equals_fit():
    rows = [row | {"answer": "so: reworded"} for row in make_rows()]
    options = {"label_budget": 200, "extract": r"regex:\w+$"}

    explorer, expected = create_explorer(rows, **options), fit_rows(rows, **options)

    assert explorer.result.validation == expected.validation
    assert expected.validation.n < 1000
    assert explorer.operating_point.kept_share == pytest.approx(expected.kept_share)


def test_explorer_selects_auto_signal_for_current_target():
    explorer = create_explorer(make_topical_rows(600), signal="auto", max_loss=0.4)
    assert explorer.result.decision_rules[0].signal.name == "u"

    explorer.sliders["max_loss"].value = 0.05

    assert explorer.result.decision_rules[0].signal.name == "learned"


def test_explorer_with_prices_has_no_cost_slider_and_shows_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = make_long_hard_rows()
    explorer = Explorer(PairTable.from_rows(rows), stage="local_fast", max_loss=0.02, **PRICED)
    explorer.sliders["max_loss"].value = 0.06
    assert list(explorer.sliders) == ["max_loss"]
    expected_saving = fit_rows(rows, max_loss=0.06, **PRICED).saving
    assert explorer.operating_point.saving == pytest.approx(expected_saving)
