import json

import httpx
import pytest
from helpers.gate import ENABLE_LOG
from helpers.proxy import CLIENT_KEY, REQUEST_BODY, assert_request_rejected, create_openai_client

from cascade import InputError
from cascade.config.serving import ServingConfig
from cascade.serving.auth import read_proxy_key

UPSTREAM_KEY = "sk-upstream-0123456789"


@pytest.fixture
def keyed_harness(gate_harness, monkeypatch):
    """A proxy that requires CLIENT_KEY. Its fast tier rejects, and quotes, UPSTREAM_KEY."""
    monkeypatch.setenv("CASCADE_API_KEY", CLIENT_KEY)
    gate_harness.write_config(ENABLE_LOG, toml_by_tier={"fast": f'api_key = "{UPSTREAM_KEY}"'})
    gate_harness.responses["fast"] = httpx.Response(401, text=f"Bad key {UPSTREAM_KEY}")
    return gate_harness


def send_authorized_request(gate_harness):
    with gate_harness.run_proxy() as base_url, create_openai_client(base_url) as client:
        client.chat.completions.create(**REQUEST_BODY)


@pytest.mark.parametrize(
    "headers",
    [{"origin": "https://page.test"}, {"origin": "null"}, {"host": "localhost.page.test"}],
)
def test_proxy_without_key_rejects_web_pages(gate_harness, headers):
    assert_request_rejected(gate_harness, 403, json=REQUEST_BODY, headers=headers)


@pytest.mark.parametrize(
    "headers", [{}, {"authorization": "Bearer wrong"}, {"authorization": b"Bearer \xe9"}]
)
def test_proxy_with_key_rejects_other_tokens(keyed_harness, headers):
    assert_request_rejected(keyed_harness, 401, json=REQUEST_BODY, headers=headers)


@pytest.mark.parametrize(("path", "expected_status"), [("/metrics", 401), ("/health", 200)])
def test_proxy_with_key_leaves_only_health_open(keyed_harness, path, expected_status):
    with keyed_harness.run_proxy() as base_url:
        assert httpx.get(base_url + path).status_code == expected_status


def test_proxy_sends_each_tier_only_its_own_key(keyed_harness):
    send_authorized_request(keyed_harness)
    tokens = [request.headers.get("authorization") for request in keyed_harness.requests]
    assert tokens == [f"Bearer {UPSTREAM_KEY}", None]


def test_proxy_redacts_keys_from_logs(keyed_harness, caplog):
    send_authorized_request(keyed_harness)
    logged_text = caplog.text + json.dumps(keyed_harness.read_log())
    assert "Bad key [key]" in logged_text
    assert "sk-" not in logged_text


def test_read_proxy_key_prefers_configured_variable(monkeypatch):
    monkeypatch.setenv("CASCADE_API_KEY", "default")
    monkeypatch.setenv("TEST_PROXY_KEY", "configured")
    assert read_proxy_key(ServingConfig(api_key_env="TEST_PROXY_KEY")) == "configured"


def test_read_proxy_key_rejects_unset_configured_variable(monkeypatch):
    monkeypatch.setenv("CASCADE_API_KEY", "default")
    monkeypatch.delenv("TEST_PROXY_KEY", raising=False)
    with pytest.raises(InputError, match="TEST_PROXY_KEY"):
        read_proxy_key(ServingConfig(api_key_env="TEST_PROXY_KEY"))
