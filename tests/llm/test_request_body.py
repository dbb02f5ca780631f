from pathlib import Path

import pytest

from cascade.config.loader import ProjectConfig
from cascade.config.models import GenerationConfig, ServerConfig
from cascade.llm.request_body import build_gated_body, build_top_tier_body

MESSAGES = [{"role": "user", "content": "Why?"}]
CLIENT_OPTIONS = {"temperature": 0.7, "top_p": 0.9, "max_completion_tokens": 9, "stop": "END"}


def build_top_options(client_options, generation=None, **server_settings):
    config = ProjectConfig(Path("inference.toml"), {"generation": generation or {}})
    server = ServerConfig(model="large", **server_settings)
    body = build_top_tier_body({"messages": MESSAGES, **client_options}, server, config)
    assert (body.pop("model"), body.pop("messages")) == ("large", MESSAGES)
    return body


def test_gated_body_uses_calibration_settings():
    body = build_gated_body(
        {"model": "any", "messages": MESSAGES, "seed": 3, **CLIENT_OPTIONS},
        ServerConfig(model="small", logprobs=True),
        GenerationConfig(stop=["\n"]),
    )
    assert body == {
        "model": "small",
        "messages": MESSAGES,
        "temperature": 0,
        "max_tokens": 9,
        "stop": ["\n", "END"],
        "seed": 3,
        "logprobs": True,
        "top_logprobs": 2,
    }


def test_top_tier_body_uses_client_options_and_tier_token_field():
    expected = {"temperature": 0.7, "top_p": 0.9, "max_tokens": 9, "stop": "END"}
    assert build_top_options(CLIENT_OPTIONS, {"stop": ["\n"], "max_tokens": 5}) == expected


@pytest.mark.parametrize("generation", [{}, {"max_tokens": 32}])
def test_top_tier_body_has_only_configured_token_limit(generation):
    assert build_top_options({}, generation) == {"temperature": 0, **generation}


def test_top_tier_body_adds_no_temperature_beside_top_p():
    assert build_top_options({"top_p": 0.9}) == {"top_p": 0.9}


def test_top_tier_body_follows_reasoning_model_settings():
    settings = {"send_temperature": False, "max_tokens_field": "max_completion_tokens"}
    body = build_top_options({"temperature": 0, "max_tokens": 9}, **settings)
    assert body == {"max_completion_tokens": 9}
