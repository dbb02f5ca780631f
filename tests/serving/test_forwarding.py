import json

import anthropic
import httpx
import openai
import pytest
from helpers.client_libraries import create_anthropic_client
from helpers.gate import ENABLE_LOG, MESSAGES, build_stream_response, encode_sse
from helpers.model_server import make_completion
from helpers.proxy import CLIENT_KEY, assert_request_rejected, create_openai_client

TIER_KEY = "sk-tier-0123456789"
STATEFUL_BODY = {"model": "any", "input": "And then?", "previous_response_id": "resp_1"}
REPLY = {"id": "resp_2", "output": [], "usage": {"input_tokens": 1000, "output_tokens": 100}}
NOT_FOUND = httpx.Response(404, json={"error": {"message": "Not Found"}})
THINKING_BODY = {
    "model": "any",
    "max_tokens": 2000,
    "messages": MESSAGES,
    "thinking": {"type": "enabled", "budget_tokens": 1024},
}


@pytest.fixture
def harness(gate_harness):
    settings = f'api_key = "{TIER_KEY}"\nprice_input = 2\nprice_output = 10'
    gate_harness.write_config(ENABLE_LOG, toml_by_tier={"strong": settings})
    gate_harness.responses["strong"] = REPLY
    return gate_harness


def post_request(harness, path, body, **options):
    with harness.run_proxy() as base_url:
        return httpx.post(base_url + path, json=body, **options)


def test_stateful_request_reaches_top_tier_intact(harness):
    response = post_request(harness, "/v1/responses", STATEFUL_BODY)
    assert response.json() == REPLY
    assert str(harness.requests[0].url) == "http://strong.test/v1/responses"
    assert harness.get_request_body("strong") == STATEFUL_BODY | {"model": "strong"}
    assert response.headers["x-cascade-reason"] == "forwarded"
    assert response.headers["x-cascade-option"] == "previous_response_id"


def test_forwarded_request_is_billed(harness):
    post_request(harness, "/v1/responses", STATEFUL_BODY)
    assert harness.proxy_gate.metrics.total("dollars") == pytest.approx(0.003)
    (row,) = harness.read_log()
    assert (row["prompt_tokens"], row["completion_tokens"]) == (1000, 100)


def test_forwarded_stream_is_relayed_and_billed(harness):
    usage = {"input_tokens": 600, "cache_creation_input_tokens": 400, "output_tokens": 1}
    events = encode_sse(
        {"type": "message_start", "message": {"usage": usage}},
        {"type": "message_delta", "usage": {"input_tokens": None, "output_tokens": 100}},
        done=False,
    )
    harness.responses["strong"] = build_stream_response(events)
    response = post_request(harness, "/v1/messages", THINKING_BODY | {"stream": True})
    assert response.content == events
    assert harness.proxy_gate.metrics.total("dollars") == pytest.approx(0.0032)


def test_broken_forwarded_stream_raises_in_client_and_is_unpriced(harness):
    async def generate_blocks():
        yield b'event: ping\ndata: {"type": "ping"}\n\n'
        raise httpx.ReadError("")

    harness.responses["strong"] = build_stream_response(generate_blocks())
    with (
        harness.run_proxy() as base_url,
        create_anthropic_client(base_url) as client,
        pytest.raises(anthropic.APIStatusError, match="the connection broke"),
    ):
        list(client.messages.create(**THINKING_BODY, stream=True))
    assert harness.proxy_gate.metrics.total("unpriced_calls") == 1


def test_forwarded_request_has_tier_key_and_no_client_key(harness):
    with harness.run_proxy() as base_url, create_anthropic_client(base_url) as client:
        client.messages.with_raw_response.create(**THINKING_BODY, extra_headers={"cookie": "a=1"})
    headers = harness.requests[0].headers
    assert (headers["x-api-key"], headers["authorization"]) == (TIER_KEY, f"Bearer {TIER_KEY}")
    assert headers["anthropic-version"]
    assert CLIENT_KEY not in str(headers.raw)
    assert "cookie" not in headers


def test_embeddings_keep_their_model_and_are_unpriced(harness):
    data = [{"object": "embedding", "index": 0, "embedding": [0.5]}]
    harness.responses["strong"] = {"data": data, "usage": {"prompt_tokens": 3, "total_tokens": 3}}
    with harness.run_proxy() as base_url, create_openai_client(base_url) as client:
        assert client.embeddings.create(model="embedder", input="a").data[0].embedding == [0.5]
    assert harness.get_request_body("strong")["model"] == "embedder"
    assert harness.proxy_gate.metrics.total("unpriced_calls") == 1


def test_file_upload_is_forwarded_with_its_boundary(harness):
    requests = []
    harness.transport = httpx.MockTransport(
        lambda request: requests.append(request) or httpx.Response(200, json={"text": "Hi"})
    )
    with harness.run_proxy() as base_url, create_openai_client(base_url) as client:
        assert client.audio.transcriptions.create(model="m", file=b"\xff\x00").text == "Hi"
    assert (
        requests[0].headers["content-type"].partition("boundary=")[2].encode()
        in requests[0].content
    )
    assert b"\xff\x00" in requests[0].content


def test_server_without_path_gives_error_that_names_feature(harness):
    harness.responses["strong"] = NOT_FOUND
    with (
        harness.run_proxy() as base_url,
        create_openai_client(base_url) as client,
        pytest.raises(openai.NotFoundError, match=r"previous_response_id.*may not have that path"),
    ):
        client.responses.create(**STATEFUL_BODY)
    assert harness.proxy_gate.metrics.total("unpriced_calls") == 0


def test_previous_response_of_cascade_gives_error_with_fix(harness):
    harness.responses["strong"] = httpx.Response(400, json={"error": {"message": "not found"}})
    with harness.run_proxy() as base_url, create_openai_client(base_url) as client:
        first_id = client.responses.create(model="any", input="Hello").id
        with pytest.raises(openai.BadRequestError, match="x-cascade-bypass"):
            client.responses.create(model="any", input="More", previous_response_id=first_id)


def test_forwarded_error_has_no_tier_key(harness):
    harness.responses["strong"] = httpx.Response(401, json={"error": f"Wrong key {TIER_KEY}"})
    response = post_request(harness, "/v1/embeddings", {"input": "a"})
    assert response.status_code == 502
    assert TIER_KEY not in response.text


def test_opted_out_request_is_forwarded_intact(harness):
    body = {"model": "strong", "input": "Hello"}
    response = post_request(harness, "/v1/responses", body, headers={"x-cascade-bypass": "true"})
    assert response.json() == REPLY
    assert [json.loads(request.content) for request in harness.requests] == [body]


def test_opted_out_request_is_translated_if_server_lacks_api(harness):
    harness.responses["strong"] = lambda body: (
        NOT_FOUND if "input" in body else make_completion("Hi")
    )
    body = {"model": "strong", "input": "Hello"}
    response = post_request(harness, "/v1/responses", body, headers={"x-cascade-bypass": "true"})
    assert response.json()["output"][0]["content"][0]["text"] == "Hi"
    assert response.headers["x-cascade-reason"] == "opted_out"
    assert harness.called_tiers == ["strong", "strong"]


@pytest.mark.parametrize(
    "path", ["/v1/files", "/v1/batches", "/v1/fine_tuning/jobs", "/v1/embeddings/%2E%2E/files"]
)
def test_unlisted_path_is_not_forwarded(harness, path):
    assert_request_rejected(harness, 404, url=path, json={})


def test_forwarded_path_requires_proxy_key(harness, monkeypatch):
    monkeypatch.setenv("CASCADE_API_KEY", CLIENT_KEY)
    assert_request_rejected(harness, 401, url="/v1/embeddings", json={})
