import json

import numpy as np
import pytest
from helpers.structured_pairs import EXTRACT, make_json_rows
from helpers.synthetic_data import fit_rows, make_rows, make_three_tier_pairs
from ucci import UCCIRouter

from cascade.data.splits import VAL
from cascade.errors import InputError
from cascade.fitting.pipeline import NoRouterOnU, fit
from cascade.fitting.result_loader import load_result
from cascade.router.model import Router

FUNCTION = "python:fields:get_intent"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def break_confident_answers(rows, stride):
    """Make some of the answers with the lowest u invalid JSON, though labelled as correct."""
    return [
        row | {"answer": '{"intent": ', "small_correct": 1, "u": 0.0}
        if index % stride == 0
        else row
        for index, row in enumerate(rows)
    ]


def test_export_writes_router_on_u_that_ucci_reads(tmp_path):
    result = fit_rows(make_json_rows(), extract=EXTRACT)
    assert result.export(tmp_path / "router.json") == [tmp_path / "router.json"]
    assert UCCIRouter.load(tmp_path / "router-u.json").theta == result.u_result.router.theta
    assert Router.load(tmp_path / "router-u.json").fit_id == result.router.fit_id
    assert "router-u.json" in str(result)
    with pytest.raises(ValueError, match="format"):
        UCCIRouter.load(tmp_path / "router.json")


def test_router_on_u_counts_invalid_answers_as_kept_and_wrong():
    result = fit_rows(break_confident_answers(make_json_rows(), 301), extract=EXTRACT)
    is_invalid = result.dataset.answer_invalid[0]
    assert is_invalid.sum() == 7
    assert (result.serving_tiers[is_invalid] == 1).all()
    assert (result.u_result.serving_tiers[is_invalid] == 0).all()
    assert (result.u_result.dataset.correct[0, is_invalid] == 0).all()


def test_router_on_u_is_absent_if_invalid_answers_exceed_limit(tmp_path):
    result = fit_rows(break_confident_answers(make_json_rows(), 9), extract=EXTRACT)
    result.export(tmp_path / "router.json")
    assert NoRouterOnU() in result.diagnostics
    assert not (tmp_path / "router-u.json").exists()


def test_plain_fit_has_no_router_on_u(tmp_path):
    fit_rows(make_rows()).export(tmp_path / "router.json")
    assert not (tmp_path / "router-u.json").exists()


def test_plain_fit_replaces_earlier_router_on_u(tmp_path):
    fit_rows(make_json_rows(), extract=EXTRACT).export(tmp_path / "router.json")
    result = fit_rows(make_rows(seed=1))
    result.export(tmp_path / "router.json")
    assert Router.load(tmp_path / "router-u.json").fit_id == result.router.fit_id


def test_load_result_restores_router_on_u(tmp_path):
    result = fit_rows(break_confident_answers(make_json_rows(), 301), extract=EXTRACT)
    result.export(tmp_path / "router.json")
    assert load_result(tmp_path / "router.json").u_result.test == result.u_result.test
    assert load_result(tmp_path / "router-u.json").test == result.u_result.test != result.test


def test_load_result_ignores_router_on_u_of_earlier_fit(tmp_path):
    for rows in (make_json_rows(), break_confident_answers(make_json_rows(), 9)):
        fit_rows(rows, extract=EXTRACT).export(tmp_path / "router.json")
    assert load_result(tmp_path / "router.json").u_result is None


def test_refit_without_router_on_u_makes_earlier_one_escalate_everything(tmp_path):
    fit_rows(make_json_rows(), extract=EXTRACT).export(tmp_path / "router.json")
    result = fit_rows(break_confident_answers(make_json_rows(), 9), extract=EXTRACT)
    result.export(tmp_path / "router.json")
    reader = UCCIRouter.load(tmp_path / "router-u.json")
    assert reader.escalate([0.0, 0.5, 1.0]).all()
    assert Router.load(tmp_path / "router-u.json").fit_id == result.router.fit_id
    assert "router-u.json now escalates every request" in str(result)
    with pytest.raises(InputError, match="escalates every request"):
        load_result(tmp_path / "router-u.json")


def test_joint_fit_exports_two_routers_on_u(tmp_path):
    costs = {"c_small": 1, "c_middle": 3, "c_large": 30}
    pairs = make_three_tier_pairs(2000, 0)
    result = fit(pairs, stage="both", max_loss=0.03, extract="regex:.+", **costs)
    result.export(tmp_path / "router.json")
    assert load_result(tmp_path / "router.json").u_result.test == result.u_result.test
    assert load_result(tmp_path / "router-strong-u.json").test == result.u_result.test


def test_load_result_restores_val_sample_of_label_budget(tmp_path):
    rows = [row | {"large_answer": "other"} for row in make_rows(4000)]
    result = fit_rows(rows, label_budget=200, max_loss=0.03)
    result.export(tmp_path / "router.json")
    loaded = load_result(tmp_path / "router.json")
    assert (result.dataset.split == VAL).sum() < 2000
    assert loaded.dataset.looks == result.dataset.looks
    assert np.array_equal(loaded.dataset.split, result.dataset.split)


@pytest.fixture
def function_result(tmp_path):
    source = "import json\ndef get_intent(answer):\n    return json.loads(answer)['intent']\n"
    (tmp_path / "fields.py").write_text(source)
    result = fit_rows(make_json_rows(800), extract=FUNCTION, signal="learned", max_loss=0.05)
    result.export(tmp_path / "router.json")
    return result


@pytest.mark.usefixtures("function_result")
def test_load_result_imports_nothing_from_router_file_alone(tmp_path):
    (tmp_path / "fields.py").write_text("open('imported', 'w').close()")
    with pytest.raises(InputError, match="cannot import code"):
        load_result(tmp_path / "router.json")
    assert not (tmp_path / "imported").exists()


def test_load_result_imports_function_of_argument_or_config(tmp_path, function_result):
    assert load_result("router.json", extract=FUNCTION).test == function_result.test
    (tmp_path / "inference.toml").write_text(f"[fit]\nextract = {json.dumps(FUNCTION)}\n")
    assert load_result("router.json").test == function_result.test
