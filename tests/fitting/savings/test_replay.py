"""The fit's replay of the validation set equals what a gate does with the same requests."""

import numpy as np
import pytest
from helpers.gate import ENABLE_SHADOWS
from helpers.model_server import make_completion
from helpers.saving_rows import (
    PRICES,
    SAVING_OPTIONS,
    fit_saving_rows,
    list_used_options,
    make_saving_rows,
)

from cascade.data.splits import VAL
from cascade.llm.pricing import TokenPrices

EXTRA_TOML = """
[candidates.second]
base_url = "http://second.test/v1"
model = "second"
[fit]
verifier = "second"
[generation]
max_tokens = 4096
[serving]
sample_rate = 1.0
"""


class RecordedModels:
    """Replies with the recorded answers of `rows`, obeys max_tokens, and counts the dollars."""

    def __init__(self, rows):
        self.row_by_prompt = {row["prompt"]: row for row in rows}
        self.dollars = 0.0

    def handle_request(self, body):
        row = self.row_by_prompt[body["messages"][-1]["content"]]
        large_call = {"answer": row["large_answer"], "finish_reason": "stop"}
        large_call["completion_tokens"] = row["large_completion_tokens"]
        role, call = {
            "fast": ("small", row),
            "strong": ("large", large_call),
            "second": ("verifier", row["candidates"]["second"]),
        }[body["model"]]
        count = min(call["completion_tokens"], body.get("max_tokens") or np.inf)
        finish_reason = "length" if count < call["completion_tokens"] else call["finish_reason"]
        prices = TokenPrices.from_optional(*PRICES[role].values(), None, None)
        self.dollars += prices.compute_cost(row["prompt_tokens"], count)
        completion = make_completion(
            call["answer"], row["u"], model=body["model"], finish_reason=finish_reason
        )
        usage = {"prompt_tokens": row["prompt_tokens"], "completion_tokens": count}
        return completion | {"usage": usage}


@pytest.fixture(scope="module")
def rows():
    rows = make_saving_rows(*SAVING_OPTIONS)
    for row in rows[::23]:
        row["candidates"]["second"]["finish_reason"] = "length"
    return rows


@pytest.fixture(scope="module")
def result(rows):
    result = fit_saving_rows(rows)
    assert list_used_options(result) == list(SAVING_OPTIONS)
    return result


def serve_val_prompts(gate_harness, rows, result, router_toml, count):
    """Return the first `count` validation prompts, with the gate's trace and dollars for each."""
    gate_harness.write_config(router_toml, EXTRA_TOML)
    result.router.save(gate_harness.get_router_path())
    models = RecordedModels(rows)
    gate_harness.responses = dict.fromkeys(("fast", "strong", "second"), models.handle_request)
    prompts = result.dataset.get_split_indices(VAL)[:count]
    pair_by_prompt = dict(result.dataset.iter_pairs(0, prompts))
    traces, totals = [], [0.0]
    with gate_harness.open_gate() as gate:
        for prompt in prompts.tolist():
            traces.append(gate.complete(pair_by_prompt[prompt].prompt).route)
            totals.append(models.dollars)
    return prompts, traces, np.diff(totals)


@pytest.mark.parametrize("router_toml", ["", ENABLE_SHADOWS], ids=["unsampled", "sampled"])
def test_replay_equals_gate_decisions(gate_harness, rows, result, router_toml):
    prompts, traces, _ = serve_val_prompts(gate_harness, rows, result, router_toml, 300)
    expected_tiers = np.array(["fast", "strong"])[result.serving_tiers[prompts]]
    assert [trace.tier for trace in traces] == expected_tiers.tolist()
    reasons = {trace.reason for trace in traces}
    assert reasons == {"confident", "uncertain", "pre_routed", "token_cap", "verifier_failed"}


def test_replay_equals_dollars_billed_upstream(gate_harness, rows, result):
    prompts, _, dollars = serve_val_prompts(gate_harness, rows, result, "", 300)
    costs = result.cost_model.compute_serving_costs()[result.serving_tiers[prompts], prompts]
    assert dollars == pytest.approx(costs)
