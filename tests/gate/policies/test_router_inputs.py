"""Routers that extract a value, or that require inputs other than u."""

import pytest
from helpers.gate import ENABLE_LOG
from helpers.model_server import make_completion
from helpers.router_files import build_learned_keys, write_router

from cascade import Router

EXTRACTOR_SOURCE = """
from pathlib import Path
Path(__file__).with_suffix(".imported").touch()

def extract_label(answer):
    return answer.split("label: ")[1]
"""
FUNCTION_NAME = "python:gate_extractors:extract_label"
TOP2_COMPLETION = make_completion("yes")
CHOSEN_COMPLETION = make_completion("yes", entries=[{"token": "yes", "logprob": -0.1}])
TEXT_COMPLETION = make_completion("yes", None)


def route_completion(gate_harness, completion, **router_keys):
    """Return the gate's reason, after checking that the router decides the logged row alike."""
    path = write_router(gate_harness.get_router_path(), **router_keys)
    gate_harness.responses["fast"] = completion
    trace = gate_harness.send_request().route
    assert Router.load(path).escalates_row(gate_harness.read_log()[0]) == (trace.tier == "strong")
    return trace.reason


@pytest.mark.parametrize(
    ("groups", "completion", "expected_reason"),
    [
        ([], TEXT_COMPLETION, "confident"),
        (["value_logprobs"], CHOSEN_COMPLETION, "confident"),
        (["value_logprobs"], TEXT_COMPLETION, "no_u"),
        (["u", "margins"], TOP2_COMPLETION, "confident"),
        (["u", "margins"], CHOSEN_COMPLETION, "no_u"),
        (["confidence"], make_completion("yes. Confidence: 90%", None), "confident"),
        (["confidence"], TOP2_COMPLETION, "no_confidence"),
    ],
)
def test_policy_requires_only_fitted_inputs(gate_harness, groups, completion, expected_reason):
    gate_harness.write_config(ENABLE_LOG)
    router_keys = build_learned_keys(groups)
    assert route_completion(gate_harness, completion, **router_keys) == expected_reason


@pytest.mark.parametrize("model_keys", [{}, {"model": None}], ids=["learned", "u"])
@pytest.mark.parametrize(
    ("answer", "expected_reason"),
    [('```json\n{"intent": "a"}\n```', "confident"), ('{"topic": "a"}', "invalid_answer")],
)
def test_policy_applies_extraction_of_router(gate_harness, model_keys, answer, expected_reason):
    gate_harness.write_config(ENABLE_LOG, '[fit]\nextract = "json:topic"')
    router_keys = build_learned_keys(extract="json:intent") | model_keys
    assert route_completion(gate_harness, make_completion(answer), **router_keys) == expected_reason


def test_policy_bounds_length_of_answer_without_token_count(gate_harness):
    gate_harness.write_config(ENABLE_LOG)
    fit = {"server": {"max_tokens": 4}}
    write_router(gate_harness.get_router_path(), fit=fit, **build_learned_keys())
    gate_harness.responses["fast"] = make_completion("a long answer", None) | {"usage": None}
    assert gate_harness.send_request(max_tokens=50).route.reason == "other_length"


@pytest.mark.parametrize(
    ("configured_name", "answer", "expected_reason"),
    [
        (FUNCTION_NAME, "label: a", "confident"),
        (FUNCTION_NAME, "a", "invalid_answer"),
        ("last_number", "label: a", "router_invalid"),
        (None, "label: a", "router_invalid"),
    ],
)
def test_loader_imports_function_only_if_config_names_it(
    gate_harness, configured_name, answer, expected_reason
):
    module_path = gate_harness.directory / "gate_extractors.py"
    module_path.write_text(EXTRACTOR_SOURCE)
    fit_toml = f'[fit]\nextract = "{configured_name}"' if configured_name else ""
    gate_harness.write_config(extra_toml=fit_toml)
    write_router(gate_harness.get_router_path(), **build_learned_keys(extract=FUNCTION_NAME))
    gate_harness.responses["fast"] = make_completion(answer)
    assert gate_harness.send_request().route.reason == expected_reason
    assert module_path.with_suffix(".imported").exists() == (configured_name == FUNCTION_NAME)
