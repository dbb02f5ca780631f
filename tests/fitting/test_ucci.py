import json

import numpy as np
import pytest
from helpers.files import read_json, write_rows
from helpers.synthetic_data import fit_rows, make_rows, run_fit
from ucci.cli import main as run_ucci

from cascade import TargetUnreachable
from cascade.fitting.ucci import RouterCostsMore


@pytest.mark.parametrize("seed", range(40))
def test_ucci_method_matches_ucci_router(tmp_path, seed):
    random = np.random.default_rng(seed)
    decimals = random.choice([1, 2, 9])
    rows = [
        row | {"u": round(row["u"], decimals)} for row in make_rows(random.integers(12, 300), seed)
    ]
    pairs_path = write_rows(tmp_path / "pairs.jsonl", rows)
    budget = ("--budget", str(random.integers(1, 24) / 2))
    target = ("--tau", str(random.integers(60, 101) / 100)) if seed % 2 else budget
    options = [*target, "--c-small", "1", "--c-large", "10", "--cost-model", "sequential"]
    expected_path, actual_path = tmp_path / "expected.json", tmp_path / "actual.json"
    exit_code = run_ucci(["fit", "--data", str(pairs_path), "--out", str(expected_path), *options])
    assert run_fit(pairs_path, actual_path, "--method", "ucci", target=target) == exit_code
    if exit_code == 0:
        for key in ("theta", "calibrator"):
            assert read_json(actual_path)[key] == read_json(expected_path)[key]
        assert read_json(actual_path)["fit"]["certificate"] is None


def test_ucci_method_warns_of_expensive_small_tier():
    result = fit_rows(make_rows(), c_small=9, method="ucci")
    assert RouterCostsMore in map(type, result.diagnostics)
    assert "saves no money" in str(result)


def test_ucci_method_reports_large_model_if_no_theta_escalates():
    rows = [
        row | {"small_correct": 1} if row["split"] == "cal" else row
        for row in make_rows(large_correct=1)
    ]
    with pytest.raises(TargetUnreachable, match="always calling the large model gives 100"):
        fit_rows(rows, tau=0.9, method="ucci")


@pytest.fixture(params=["certified", "ucci"])
def result_and_arguments(tmp_path, request):
    """A result, and the arguments with which ucci-router reads the test set of its export."""
    result = fit_rows(make_rows(), method=request.param)
    (path,) = result.export(tmp_path / "router.json")
    files = ["--router", str(path), "--data", f"{path}.reviewed.jsonl"]
    return result, [*files, "--split", "test", "--bootstrap", "0"]


def test_ucci_report_accepts_export(result_and_arguments, capsys):
    _, arguments = result_and_arguments
    assert run_ucci(["report", *arguments]) == 0
    assert capsys.readouterr().err == ""


def test_ucci_evaluate_reproduces_test_metrics(result_and_arguments, capsys):
    result, arguments = result_and_arguments
    assert run_ucci(["evaluate", *arguments, "--json"]) == 0
    output = capsys.readouterr()
    assert output.err == ""
    metrics = json.loads(output.out)["ucci"]
    assert metrics["accuracy"] == pytest.approx(result.test.accuracy.value)
    assert metrics["cost"] == pytest.approx(result.test.cost.value)
