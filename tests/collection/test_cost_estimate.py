import pytest
from helpers.collection import CollectionHarness, make_response, write_inputs

from cascade.cli import main
from cascade.collection.collector import plan_collection

PRICES = "[tiers.strong]\nprice_input = 2000\nprice_output = 10000"


def test_collect_prints_plan_before_first_call(tmp_path, capsys):
    outputs = []

    def record_output(body):
        outputs.append(capsys.readouterr().out)
        return make_response(body)

    CollectionHarness(tmp_path).run_collect(record_output, extra_toml=PRICES)
    assert "20 calls to make." in outputs[0]
    assert "fast (org/small): 10 calls, no known price." in outputs[0]
    assert "strong (large): 10 calls, about $" in outputs[0]


def test_plan_limits_assumed_output_to_max_tokens(tmp_path):
    prices = "[tiers.strong]\nprice_input = 0\nprice_output = 10000"
    calls = plan_collection(*write_inputs(tmp_path, extra_toml=prices, max_tokens=8)).calls[1]
    assert (calls.dollars, calls.is_output_assumed) == (pytest.approx(10 * 8 * 0.01), True)


def test_plan_uses_logged_token_counts(tmp_path):
    CollectionHarness(tmp_path).run_collect()
    candidate = PRICES.replace("[tiers.strong]", '[candidates.one]\nmodel = "b"')
    (calls,) = plan_collection(*write_inputs(tmp_path, extra_toml=candidate)).calls
    assert calls.dollars == pytest.approx(10 * (10 * 0.002 + 2 * 0.01))


def test_collect_dry_run_writes_nothing(tmp_path, capsys):
    _, config_path = write_inputs(tmp_path)
    assert main(["collect", "--config", str(config_path), "--dry-run"]) == 0
    assert "20 calls to make" in capsys.readouterr().out
    assert not list(tmp_path.glob("log*"))
