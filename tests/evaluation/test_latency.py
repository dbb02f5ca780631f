from dataclasses import replace

import numpy as np
import pytest
from helpers.synthetic_data import add_token_counts, fit_rows, make_rows

from cascade.evaluation.latency import compare_latency
from cascade.fitting.costs.call_plan import CallPlan


@pytest.fixture(scope="module")
def result():
    """The small model takes 100 ms and 1 ms per token, the verifier 700 ms, the large one 1 s."""
    rows = []
    for row in make_rows():
        output_tokens = 900 if row["u"] > 0.8 else 100
        row |= {"small_latency_ms": 100 + output_tokens, "large_latency_ms": 1000}
        row["candidates"] = {"other": {"answer": "right", "generation_time_ms": 700}}
        rows.append(add_token_counts(row, 100, output_tokens))
    return fit_rows(rows, c_large=100, max_loss=0.08, verifier="other")


@pytest.mark.parametrize(
    ("plan", "expected"),
    [
        (CallPlan(), (0.2, 2.0)),
        (CallPlan(token_cap=300), (0.2, 1.4)),
        (CallPlan(has_verifier=True), (0.7, 2.0)),
    ],
)
def test_compare_latency_follows_call_plan(result, plan, expected):
    latency = compare_latency(replace(result, call_plans=(plan,)))
    assert latency.router == pytest.approx(expected)
    assert latency.large_model == (1, 1)


def test_compare_latency_has_no_wait_for_pre_routed_prompt(result):
    plan = CallPlan(is_skipped=np.asarray(result.serving_tiers == 1))
    assert compare_latency(replace(result, call_plans=(plan,))).router.p95 == pytest.approx(1)


def test_compare_latency_is_none_without_recorded_latencies():
    assert compare_latency(fit_rows(make_rows())) is None
