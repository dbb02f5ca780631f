import json

import httpx
import msgspec
import pytest
from helpers.gate import ENABLE_LOG, LOW_UNCERTAINTY
from helpers.model_server import make_completion
from helpers.router_files import write_router

from cascade import Router
from cascade.llm.request_settings import extract_request_settings
from cascade.router.scope import RequestContext, learn_scope
from cascade.signals import features
from cascade.signals.inputs import SignalInput


def write_learned_router(path, escalating_word):
    """Write a learned router that escalates only the prompts that contain `escalating_word`."""
    _, with_word = features.extract_features(SignalInput(u=0, prompt=escalating_word))
    _, without_word = features.extract_features(SignalInput(u=0, prompt=""))
    word_weights = [0.0] * features.BUCKET_COUNT
    word_weights[(with_word - without_word).pop()] = 9.0
    model = {
        "features_version": features.FEATURES_VERSION,
        "intercept": -3.0,
        "statistic_weights": [0.01] * features.STATISTIC_COUNT,
        "word_weights": word_weights,
    }
    curve = {"x": [0, 1], "y": [0, 1]}
    return write_router(path, format="cascade-learned-router", score_calibrator=curve, model=model)


def test_policy_serves_p_hat_equal_to_theta(gate_harness):
    write_router(gate_harness.get_router_path(), calibrator={"x": [0.5], "y": [0.5]})
    assert gate_harness.send_request().route.tier == "fast"


@pytest.mark.parametrize("tiers_with_router", [["fast"], []])
@pytest.mark.parametrize(
    ("answer", "finish_reason", "expected_reason"),
    [
        (" \n", "stop", "empty_answer"),
        (None, None, "empty_answer"),
        ("The", "content_filter", "filtered"),
        ("The", "length", "truncated"),
    ],
)
def test_policy_escalates_defective_answer(
    gate_harness, tiers_with_router, answer, finish_reason, expected_reason
):
    gate_harness.write_config(ENABLE_LOG, tiers_with_router=tiers_with_router)
    response = make_completion(answer, LOW_UNCERTAINTY, finish_reason=finish_reason)
    gate_harness.responses["fast"] = response
    result = gate_harness.send_request()
    assert (result.text, result.route.reason) == ("from strong", expected_reason)
    assert gate_harness.read_log()[0]["escalated"] is True


def test_policy_scores_negative_infinite_logprob(gate_harness):
    response = make_completion()
    response["choices"][0]["logprobs"]["content"][0]["top_logprobs"][1]["logprob"] = -float("inf")
    gate_harness.responses["fast"] = httpx.Response(200, text=json.dumps(response))
    assert gate_harness.send_request().route.steps[0].u == pytest.approx(0.1)


def test_policy_checks_small_model_reported_by_server(gate_harness, caplog):
    gate_harness.write_fit_metadata(models={"small": "fast-v1", "large": None})
    with gate_harness.open_gate() as gate:
        gate_harness.responses["fast"] = make_completion(model="fast-v1")
        assert gate.complete("Hello").route.reason == "confident"
        gate_harness.responses["fast"] = make_completion(model="fast-v2")
        assert gate.complete("Hello").route.reason == "other_model"
    assert "'fast-v1', and 'fast-v2' is served" in caplog.text


@pytest.mark.parametrize(
    ("reported_model", "expected_reason"), [("big-v1", "confident"), ("v2", "other_large_model")]
)
def test_policy_resolves_large_model_alias_with_one_escalation(
    gate_harness, reported_model, expected_reason
):
    gate_harness.write_fit_metadata(models={"small": "fast", "large": "big-v1"})
    gate_harness.responses["strong"] = make_completion(model=reported_model)
    with gate_harness.open_gate() as gate:
        reasons = [gate.complete("Hello").route.reason for _ in range(2)]
    assert reasons == ["large_model_unconfirmed", expected_reason]


@pytest.mark.parametrize(
    "metadata", [{}, {"data": {"n_records": 9}}, {"models": 3, "server": None}]
)
def test_policy_skips_model_checks_without_recorded_models(gate_harness, metadata):
    gate_harness.write_fit_metadata(**metadata)
    assert gate_harness.send_request().route.reason == "confident"


@pytest.mark.parametrize(
    ("fitted_limit", "requested_limit", "finish_reason", "expected_reason"),
    [
        (2, 2, "length", "truncated"),
        (32, 5, "stop", "confident"),
        (32, 500, "stop", "confident"),
        (32, 2, "length", "other_length"),
        (1, 500, "stop", "other_length"),
    ],
)
def test_policy_escalates_only_if_token_limit_changes_answer(
    gate_harness, fitted_limit, requested_limit, finish_reason, expected_reason
):
    gate_harness.write_fit_metadata(server={"max_tokens": fitted_limit})
    gate_harness.responses["fast"] = make_completion(finish_reason=finish_reason)
    assert gate_harness.send_request(max_tokens=requested_limit).route.reason == expected_reason


@pytest.mark.parametrize(("prompt", "expected_tier"), [("Hello", "fast"), ("My tax", "strong")])
def test_learned_policy_reads_prompt(gate_harness, prompt, expected_tier):
    write_learned_router(gate_harness.get_router_path(), "tax")
    assert gate_harness.send_request(prompt).route.tier == expected_tier


@pytest.mark.parametrize("prompt", ["Hello", "My tax"])
def test_learned_policy_matches_replay_of_logged_row(gate_harness, prompt):
    gate_harness.write_config(ENABLE_LOG)
    router = Router.load(write_learned_router(gate_harness.get_router_path(), "tax"))
    gate_harness.send_request(prompt)
    row = gate_harness.read_log()[0]
    assert row["p_hat"] == router.evaluate_input(SignalInput.from_mapping(row)).error_probability


@pytest.mark.parametrize(
    ("settings", "expected_reason"), [(None, "no_u"), ({"stop": "."}, "confident")]
)
def test_policy_scores_lone_token_before_stop_string_only_if_fit_did(
    gate_harness, settings, expected_reason
):
    gate_harness.write_config("ucci_drop_stop_token = true")
    scope = settings and learn_scope([(RequestContext("", extract_request_settings(settings)), 99)])
    gate_harness.write_fit_metadata(
        server={"drop_stop_token": True}, scope=msgspec.to_builtins(scope)
    )
    assert gate_harness.send_request(stop=".").route.reason == expected_reason
