import pytest
from helpers.gate import ENABLE_SHADOWS, MESSAGES, TOOLS
from helpers.model_server import make_completion

IMAGE_PART = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
JSON_MODE = {"response_format": {"type": "json_object"}}
CUSTOM_ELIGIBILITY = '[serving]\ngated_options = ["response_format"]\nmax_temperature = 0.3'


@pytest.mark.parametrize(
    ("body", "expected_reason"),
    [
        ({"tools": TOOLS, "tool_choice": "auto"}, "tools"),
        ({"messages": [*MESSAGES, {"role": "tool", "content": "4", "tool_call_id": "a"}]}, "tools"),
        ({"functions": [TOOLS[0]["function"]]}, "tools"),
        ({"n": 3, "temperature": 0.9}, "several_choices"),
        ({"messages": [{"role": "user", "content": [IMAGE_PART]}]}, "not_text"),
        ({"modalities": ["text", "audio"]}, "not_text"),
        ({"temperature": 1.5}, "option"),
        (JSON_MODE, "option"),
        ({"logit_bias": {"7": 100}}, "option"),
        ({"presence_penalty": 0.5}, "option"),
        ({"self": "an unknown option"}, "option"),
    ],
)
def test_ineligible_request_is_passed_through_without_logged_text(
    gate_harness, body, expected_reason
):
    gate_harness.write_config(ENABLE_SHADOWS, "[generation]\nmax_tokens = 32")
    body = {"messages": MESSAGES} | body
    trace = gate_harness.send_request(**body).route
    assert (trace.reason, trace.sampled) == (expected_reason, False)
    assert gate_harness.called_tiers == ["strong"]
    assert gate_harness.get_request_body("strong") == body | {"model": "strong"}
    assert gate_harness.read_logged_texts() == [("usage:strong", None, None)]


def test_eligibility_ignores_neutral_values(gate_harness):
    messages = [{"role": "user", "content": [{"type": "text", "text": "Hello"}]}]
    options = {"n": 1, "tools": [], "frequency_penalty": 0.0, "audio": None, "logprobs": False}
    assert gate_harness.send_request(messages, **options).route.tier == "fast"
    assert "tools" not in gate_harness.get_request_body("fast")


def test_eligibility_accepts_configured_gated_options(gate_harness):
    gate_harness.write_config(extra_toml=CUSTOM_ELIGIBILITY)
    gate_harness.responses["fast"] = make_completion("{}")
    assert gate_harness.send_request(**JSON_MODE).route.tier == "fast"
    assert gate_harness.get_request_body("fast").items() >= JSON_MODE.items()


@pytest.mark.parametrize(("option", "value"), [("stop", "\n"), ("temperature", 0.7)])
def test_eligibility_names_option_outside_configured_limits(gate_harness, option, value):
    gate_harness.write_config(extra_toml=CUSTOM_ELIGIBILITY)
    assert gate_harness.send_request(**{option: value}).route.option == option


@pytest.mark.parametrize(
    ("options", "expected_tier"),
    [
        ({"temperature": 1}, "fast"),
        ({"temperature": 1.01}, "strong"),
        ({"prompt_cache_options": {"ttl": "30m"}}, "fast"),
    ],
)
def test_eligibility_has_safe_defaults(gate_harness, options, expected_tier):
    assert gate_harness.send_request(**options).route.tier == expected_tier
