import numpy as np
import pytest
from helpers.synthetic_data import (
    PRICED,
    add_token_counts,
    fit_rows,
    make_long_hard_rows,
    make_rows,
)
from ucci import UCCIRouter

from cascade.data.splits import CAL
from cascade.errors import TargetUnreachable, UsageError
from cascade.fitting.costs import diagnostics
from cascade.fitting.costs.call_plan import CallPlan
from cascade.workbench import PairTable, load_result, preview
from cascade.workbench.labelling import Bench

SMALL_COST, LARGE_COST = 14e-6, 280e-6  # of 100 input and 10 output tokens
FREE = {"input": 0, "output": 0}


def make_uniform_rows(**fields):
    return [add_token_counts(row, 100, 10) | fields for row in make_rows()]


def compute_billed_saving(result, rows):
    """Price the validation rows one by one, at `PRICED`."""
    bill = baseline = 0
    for row in (row for row in rows if row["split"] == "val"):
        large_cost = 2 * row["prompt_tokens"] + 8 * row["completion_tokens"]
        bill += large_cost / 20 + large_cost * result.router.escalates(row["u"])
        baseline += large_cost
    return 1 - bill / baseline


@pytest.mark.parametrize("options", [PRICED, {"c_large": 20}], ids=["prices", "costs per call"])
def test_saving_equals_bill_if_hard_prompts_are_long(options):
    rows = make_long_hard_rows()
    result = fit_rows(rows, **options)
    assert result.saving == pytest.approx(compute_billed_saving(result, rows))
    assert result.kept_share > 0.45
    assert result.saving < 0.02


def test_fit_refuses_router_that_saves_only_per_call():
    assert fit_rows(make_rows()).saving > 0.3
    with pytest.raises(TargetUnreachable, match="weighted by its token counts"):
        fit_rows(make_long_hard_rows())


def test_preview_uses_costs_of_fit():
    rows = make_long_hard_rows()
    result = fit_rows(rows, **PRICED)
    analysis = preview(
        PairTable.from_rows(rows), stage="local_fast", max_loss=0.02, **PRICED
    ).analysis
    step = np.searchsorted(
        analysis.sweep.thresholds[:, 0], result.decision_rules[0].score_threshold
    )
    assert analysis.sweep.saving[step] == pytest.approx(result.saving)


def test_ucci_file_has_mean_costs(tmp_path):
    (path,) = fit_rows(make_uniform_rows(), **PRICED).export(tmp_path / "router.json")
    router = UCCIRouter.load(path)
    assert (router.c_small, router.c_large) == pytest.approx((SMALL_COST, LARGE_COST))


def test_ucci_file_accepts_free_small_model(tmp_path):
    result = fit_rows(
        make_uniform_rows(), **PRICED | {"prices": PRICED["prices"] | {"small": FREE}}
    )
    assert result.saving == pytest.approx(result.kept_share)
    assert UCCIRouter.load(result.export(tmp_path / "router.json")[0]).c_small > 0


def test_published_prices_are_recorded_in_router(tmp_path):
    rows = make_uniform_rows(small_model="gpt-4.1-nano", large_model="gpt-4.1-2025-04-14")
    result = fit_rows(rows, c_small=None, c_large=None)
    assert result.summary.mean_costs == pytest.approx((SMALL_COST, LARGE_COST))
    loaded = load_result(result.export(tmp_path / "router.json")[0])
    assert loaded.options.prices["large"]["output"] == 8
    assert loaded.test == result.test


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        (make_uniform_rows(), {"prices": None}, r"small model \(small\) has no published price"),
        (make_rows(), {}, "no token counts"),
        (make_uniform_rows(), {"prices": {"small": FREE, "large": FREE}}, "prices are 0"),
    ],
)
def test_fit_refuses_unknown_costs(rows, options, cause):
    with pytest.raises(UsageError, match=cause):
        fit_rows(rows, **PRICED | options)


def test_prices_replace_costs_per_call():
    result = fit_rows(make_uniform_rows(), prices=PRICED["prices"])
    assert result.saving == pytest.approx(result.kept_share - 0.05)


def test_costs_per_call_apply_to_pairs_without_counts():
    result = fit_rows(make_rows(), prices=PRICED["prices"])
    assert result.saving == pytest.approx(result.kept_share - 0.1)
    assert diagnostics.PricesWithoutCounts() in result.diagnostics


@pytest.mark.parametrize("count", [None, 0])
def test_call_without_counts_is_reported_and_not_free(count):
    rows = make_uniform_rows()
    for row in rows[::5]:
        row["large_prompt_tokens"] = row["large_completion_tokens"] = count
    result = fit_rows(rows, **PRICED)
    assert result.cost_model.call_costs[-1] == pytest.approx(LARGE_COST)
    assert diagnostics.UncountedCalls("large", 400, 2000) in result.diagnostics


def test_cached_tokens_have_their_own_price():
    prices = PRICED["prices"] | {"large": {"input": 2, "output": 8, "cached": 0.5}}
    result = fit_rows(make_uniform_rows(large_cached_tokens=80), **PRICED | {"prices": prices})
    assert result.summary.mean_costs[-1] == pytest.approx((20 * 2 + 80 * 0.5 + 10 * 8) / 1e6)


def test_recurring_prompt_costs_mean_of_its_requests():
    rows = make_uniform_rows()
    rows.append(add_token_counts(rows[0], 300, 30) | {"id": "repeat"})
    result = fit_rows(rows, **PRICED)
    assert result.cost_model.call_costs[-1].max() == pytest.approx(2 * LARGE_COST)


@pytest.mark.parametrize("options", [PRICED, {"c_large": 100}])
def test_cal_costs_do_not_depend_on_other_splits(options):
    rows = make_long_hard_rows()
    other_rows = [row if row["split"] == "cal" else add_token_counts(row, 7, 7) for row in rows]
    first, second = (
        result.cost_model.call_costs[:, result.dataset.split == CAL]
        for result in (fit_rows(rows, **options), fit_rows(other_rows, **options))
    )
    assert first.tolist() == second.tolist()


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        (CallPlan(token_cap=5), 12e-6),
        (CallPlan(has_verifier=True), SMALL_COST + 70e-6),
        (CallPlan(has_verifier=True, is_skipped=np.ones(2000, dtype=bool)), 0),
    ],
)
def test_call_plan_changes_cost_of_small_tier(plan, expected):
    answer = {"answer": "right", "prompt_tokens": 50, "completion_tokens": 20}
    prices = PRICED["prices"] | {"verifier": {"input": 1, "output": 1}}
    rows = make_uniform_rows(candidates={"other": answer})
    result = fit_rows(rows, verifier="other", **PRICED | {"prices": prices})
    assert result.priced_calls.build_cost_model([plan]).call_costs[0] == pytest.approx(expected)


def test_effective_prices_give_cost_per_call_on_average():
    rows = make_long_hard_rows()
    prices = fit_rows(rows, c_large=100).priced_calls.get_effective_prices("large")
    costs = [prices.compute_cost(row["prompt_tokens"], row["completion_tokens"]) for row in rows]
    assert np.mean(costs) == pytest.approx(100)


def test_bench_shows_saving_of_fit(tmp_path):
    rows = make_long_hard_rows()
    options = {"stage": "local_fast", "max_loss": 0.02, "labels": tmp_path / "labels.jsonl"}
    bench = Bench(PairTable.from_rows(rows), reviewer="a", **options, **PRICED)
    assert bench.analysis.certified.saving == pytest.approx(fit_rows(rows, **PRICED).saving)


def test_bench_refuses_unknown_costs_before_any_label(tmp_path):
    options = {"stage": "local_fast", "max_loss": 0.02, "labels": tmp_path / "labels.jsonl"}
    with pytest.raises(UsageError, match="cost of a call is unknown"):
        Bench(PairTable.from_rows(make_rows()), reviewer="a", **options)
