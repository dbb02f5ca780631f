import os
import random

import pytest
from helpers.gate import ENABLE_SHADOWS, HIGH_UNCERTAINTY, LOW_UNCERTAINTY
from helpers.model_server import make_completion

from cascade.gate.sampling import shadow_sampler
from cascade.gate.sampling.schedule import INITIAL_REQUEST_COUNT, WARM_UP_SAMPLE_SIZE

UNLIMITED_SHADOWS = ENABLE_SHADOWS + "ucci_shadow_max_inflight = 999"


@pytest.fixture(autouse=True)
def seeded_sampler(monkeypatch):
    generator = random.Random(0)
    monkeypatch.setattr(shadow_sampler, "Random", lambda: generator)


def draw_sample(gate_harness, request_count):
    with gate_harness.open_gate() as gate:
        return [gate.complete("Hello").route.sampled for _ in range(request_count)]


def test_default_rate_drops_after_warm_up_of_new_router(gate_harness):
    gate_harness.write_config(UNLIMITED_SHADOWS)
    sampled = draw_sample(gate_harness, 650)
    assert all(sampled[:INITIAL_REQUEST_COUNT])
    assert sum(sampled[:250]) == pytest.approx(WARM_UP_SAMPLE_SIZE, abs=25)
    assert 5 < sum(sampled[250:]) < 40  # the mean is 20


def test_default_rate_has_no_warm_up_for_old_router(gate_harness):
    gate_harness.write_config(UNLIMITED_SHADOWS)
    os.utime(gate_harness.get_router_path(), (0, 0))
    assert sum(draw_sample(gate_harness, 50)) < 10


def test_default_rate_samples_all_requests_that_reach_every_tier(gate_harness):
    gate_harness.write_config(ENABLE_SHADOWS)
    gate_harness.get_router_path().unlink()
    assert all(draw_sample(gate_harness, 30))


@pytest.mark.parametrize(
    ("tiers_with_router", "small_price", "kept_share", "hard_token_count"),
    [
        ([], 0.1, 1.0, 10),
        (["fast"], 0.1, 0.8, 10),
        (["fast"], 0.2, 0.25, 10),  # a small saving
        (["fast"], 0.1, 0.5, 60),  # the escalated requests are the long ones
    ],
)
def test_default_shadows_cost_less_than_no_cascade(
    gate_harness, tiers_with_router, small_price, kept_share, hard_token_count
):
    gate_harness.write_config(
        UNLIMITED_SHADOWS,
        tiers_with_router=tiers_with_router,
        toml_by_tier={
            name: f"price_input = {price}\nprice_output = {price}"
            for name, price in (("fast", small_price), ("strong", 1))
        },
    )

    def respond(body):
        is_hard = body["messages"][0]["content"] == "hard"
        usage = {"prompt_tokens": hard_token_count if is_hard else 10, "completion_tokens": 0}
        u = HIGH_UNCERTAINTY if is_hard else LOW_UNCERTAINTY
        return make_completion(u=u, model=body["model"]) | {"usage": usage}

    gate_harness.responses = dict.fromkeys(["fast", "strong"], respond)
    prompts = random.Random(1).choices(["easy", "hard"], [kept_share, 1 - kept_share], k=400)
    with gate_harness.open_gate() as gate:
        for prompt in prompts:
            gate.complete(prompt)
    baseline = sum(hard_token_count if prompt == "hard" else 10 for prompt in prompts) / 1e6
    assert gate.metrics.total("dollars", purpose="shadow") > 0
    assert gate.metrics.total("dollars") < baseline


def test_default_rate_falls_to_zero_without_saving(gate_harness, caplog):
    gate_harness.write_config(
        UNLIMITED_SHADOWS,
        toml_by_tier=dict.fromkeys(["fast", "strong"], "price_input = 1\nprice_output = 1"),
    )
    assert sum(draw_sample(gate_harness, 120)) == INITIAL_REQUEST_COUNT
    assert "set sample_rate under [serving]" in caplog.text
