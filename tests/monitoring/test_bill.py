from pathlib import Path

import numpy as np
import pytest
from helpers.monitoring import make_live_log, make_priced_log, make_priced_request, make_usage_row
from helpers.synthetic_data import (
    JOINT_OPTIONS,
    add_token_counts,
    fit_rows,
    make_observation,
    make_rows,
    make_three_tier_pairs,
)

from cascade.config.stages import STAGES
from cascade.fitting.pipeline import fit
from cascade.monitoring.diagnostics import BypassedRequest, OtherModelCall

SMALL_COST, LARGE_COST = 14e-6, 280e-6  # of 100 input and 10 output tokens
UNKNOWN_TOKENS = None, None
PRICED_CONFIG = "".join(
    f'[tiers.{tier}]\nbase_url = "http://models.test/v1"\nmodel = "{model}"\n'
    f"price_input = {price}\nprice_output = {4 * price}\n"
    for tier, model, price in (("fast", "small", 0.2), ("strong", "large", 4))
)


def make_long_hard_log():
    """Return 80 short requests that are kept, and 20 that are 16 times as long and escalated."""
    return make_priced_log(range(80)) + make_priced_log(range(80, 100), (1600, 160), escalated=True)


def make_sampled_log():
    return make_priced_log(range(40), sampled=True) + make_priced_log(range(40, 100))


def test_saving_is_net_of_shadows(monitor_rows, priced_router_path):
    result = monitor_rows(make_sampled_log(), priced_router_path)
    assert result.bill.cost == pytest.approx(100 * SMALL_COST + 40 * LARGE_COST)
    assert (result.bill.serving_saving, result.saving) == pytest.approx((0.95, 0.55))
    assert "All calls cost $0.0126, against about $0.028" in str(result)


def test_baseline_without_sample_has_ratio_of_fit(monitor_rows, priced_router_path):
    bill = monitor_rows(make_priced_log(range(10), (200, 20)), priced_router_path).bill
    assert bill.baseline_cost == pytest.approx(10 * (200 * 2 + 70 * 8) / 1e6)


def test_bill_prices_cached_tokens(monitor_rows, tmp_path):
    prices = {"small": {"input": 1, "output": 1, "cached": 0.1}, "large": {"input": 9, "output": 9}}
    rows = [add_token_counts(row, 100, 10) for row in make_rows()]
    (path,) = fit_rows(rows, c_small=None, c_large=None, prices=prices).export(tmp_path / "r.json")
    result = monitor_rows(make_priced_request(0, cached_tokens=100), path)
    assert result.bill.cost == pytest.approx(20e-6)


@pytest.mark.parametrize("has_fitted_counts", [False, True])
def test_costs_per_call_are_weighted_by_tokens(monitor_rows, tmp_path, has_fitted_counts):
    rows = [add_token_counts(row, 100, 10) if has_fitted_counts else row for row in make_rows()]
    (path,) = fit_rows(rows).export(tmp_path / "router.json")
    result = monitor_rows(make_long_hard_log(), path)
    assert (result.saving, result.bill.is_in_dollars) == (pytest.approx(0.2 - 0.1), False)


def test_config_prices_replace_costs_per_call(monitor_rows, router_path):
    Path("inference.toml").write_text(PRICED_CONFIG)
    result = monitor_rows(make_long_hard_log(), router_path)
    assert (result.saving, result.bill.is_in_dollars) == (pytest.approx(0.2 - 0.05), True)


def test_config_prices_replace_those_of_fit(monitor_rows, priced_router_path):
    Path("inference.toml").write_text(PRICED_CONFIG)
    bill = monitor_rows(make_priced_request(0), priced_router_path).bill
    assert bill.cost == pytest.approx(2 * SMALL_COST)


@pytest.mark.parametrize("config", ["", PRICED_CONFIG], ids=["no prices", "prices"])
def test_duduclaw_log_has_costs_per_call(monitor_rows, router_path, config):
    Path("inference.toml").write_text(config)
    rows = [make_observation(f"d{index}", "local_fast", escalated=index < 4) for index in range(10)]
    rows += [make_observation(f"d{index}", "local_strong") for index in range(6)]
    bill = monitor_rows(rows, router_path).bill
    assert (bill.serving_cost, bill.sampling_cost, bill.baseline_cost) == pytest.approx(
        (50, 20, 100)
    )
    assert (bill.unpriced_count, bill.is_in_dollars) == (16, False)


def test_escalation_without_row_is_unpriced_call(monitor_rows, router_path):
    rows = make_live_log(range(10), sampled=False, escalated=True)
    result = monitor_rows(rows, router_path)
    assert (result.saving, result.bill.unpriced_count) == (pytest.approx(-0.1), 20)


@pytest.mark.parametrize(
    ("row", "expected_cost", "expected_unpriced_count"),
    [
        (make_usage_row(0, "fast", (100, 10), shadow=True, request_id="0-probe"), SMALL_COST, 0),
        (make_usage_row(50, "strong", UNKNOWN_TOKENS, shadow=True), LARGE_COST, 1),
        (make_usage_row(50, "strong", (0, 0), shadow=True), 0, 0),
        (make_usage_row(100, "fast", UNKNOWN_TOKENS), SMALL_COST, 1),
        (make_usage_row(50, "other", (100, 10), shadow=True), LARGE_COST, 1),
        (make_usage_row(100, "auto", (100, 10)), 0, 0),
    ],
    ids=["probe", "failed shadow", "refused shadow", "cancelled", "no price", "dollar routing"],
)
def test_bill_counts_call_without_answer(
    monitor_rows, priced_router_path, row, expected_cost, expected_unpriced_count
):
    before = monitor_rows(make_sampled_log(), priced_router_path).bill
    result = monitor_rows([*make_sampled_log(), row], priced_router_path)
    assert result.bill.cost - before.cost == pytest.approx(expected_cost, abs=1e-9)
    assert result.bill.baseline_cost == pytest.approx(before.baseline_cost)
    assert (result.bill.unpriced_count, len(result.kept)) == (expected_unpriced_count, 100)


def test_unpriced_calls_widen_interval(monitor_rows, priced_router_path):
    shadows = [
        make_usage_row(index, "strong", UNKNOWN_TOKENS, shadow=True) for index in range(40, 60)
    ]
    result = monitor_rows(make_sampled_log() + shadows, priced_router_path)
    assert result.saving == pytest.approx(0.35)
    assert result.bill.saving.high > 0.55
    assert "20 calls are unpriced" in str(result)


def test_bypassed_requests_save_nothing(monitor_rows, priced_router_path):
    rows = [
        make_usage_row(index, "strong", (100, 10), gate_reason="tools") for index in range(100, 200)
    ]
    result = monitor_rows(make_sampled_log() + rows, priced_router_path)
    assert (result.saving, result.kept.mean()) == (pytest.approx(0.55 / 2), 1)
    assert result.diagnostics == {BypassedRequest(): 100}


def test_forwarded_call_to_other_model_is_left_out(monitor_rows, priced_router_path):
    row = make_usage_row(100, "strong", (9000, 0), gate_reason="forwarded", requested_model="embed")
    result = monitor_rows([*make_sampled_log(), row], priced_router_path)
    assert (result.saving, result.diagnostics) == (pytest.approx(0.55), {OtherModelCall(): 1})


def test_dry_run_costs_more_than_no_cascade(monitor_rows, priced_router_path):
    rows = make_priced_log(range(40), sampled=True, dry_run=True, escalated=None)
    result = monitor_rows(rows, priced_router_path)
    assert (result.bill.serving_saving, result.saving) == pytest.approx((0.95, -0.05))


def test_saving_interval_covers_true_saving(monitor_rows, priced_router_path):
    random, covered_count, draw_count = np.random.default_rng(0), 0, 20
    for _ in range(draw_count):
        rows, baseline_cost = [], 0
        for index in range(400):
            input_tokens, output_tokens = (random.lognormal((5, 4), 0.8) + 1).astype(int).tolist()
            baseline_cost += (2 * input_tokens + 8 * output_tokens) / 1e6
            rows += make_priced_request(
                index,
                (input_tokens, 10),
                large_tokens=(input_tokens, output_tokens),
                sampled=random.random() < 0.2,
                escalated=input_tokens > 300,
            )
        bill = monitor_rows(rows, priced_router_path).bill
        covered_count += bill.saving.low < 1 - bill.cost / baseline_cost < bill.saving.high
    assert covered_count >= draw_count - 2


def test_bill_follows_each_path_through_three_tiers(monitor_rows, tmp_path):
    options = JOINT_OPTIONS | {"c_middle": 3}
    fit(make_three_tier_pairs(2000, 0), **options).export(tmp_path / "router.json")
    paths = [(False, None, None), (False,), (True, False), (True, True, None)]
    rows = [
        make_observation(f"live-{index}", stage, escalated=escalated, sampled=index == 0)
        for index, path in enumerate(paths)
        for stage, escalated in zip(STAGES, path, strict=False)
    ]
    bill = monitor_rows(rows, tmp_path / "router.json").bill
    assert (bill.serving_cost, bill.sampling_cost) == pytest.approx((1 + 1 + 4 + 44, 3 + 40))
    assert bill.baseline_cost == pytest.approx(4 * 40)
