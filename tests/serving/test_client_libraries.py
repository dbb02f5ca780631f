"""Every API of the proxy, from client libraries that only get another base URL."""

import json

import pytest
from helpers.client_libraries import STRUCTURED_CLIENTS, TEXT_CLIENTS
from helpers.gate import (
    ANSWER_CHUNKS,
    ENABLE_LOG,
    HIGH_UNCERTAINTY,
    build_stream_response,
    encode_sse,
)
from helpers.model_server import make_completion
from helpers.proxy import CLIENT_KEY
from helpers.router_files import build_learned_keys
from helpers.structured_requests import make_tool_call, make_tool_completion

from cascade.llm.streaming import convert_to_chunks


@pytest.fixture(autouse=True)
def require_client_key(monkeypatch):
    monkeypatch.setenv("CASCADE_API_KEY", CLIENT_KEY)


def script_tier(model, value):
    """Return a tier that gives `value` in the form that the request asks for."""

    def build_response(body):
        completion = make_completion(json.dumps(value), model=model)
        if tools := body.get("tools"):
            call = make_tool_call(tools[0]["function"]["name"], value)
            completion = make_tool_completion(call, model=model)
        if body.get("stream"):
            return build_stream_response(encode_sse(*convert_to_chunks(completion)))
        return completion

    return build_response


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client_name", TEXT_CLIENTS)
def test_client_gets_kept_and_escalated_text(gate_harness, client_name, stream):
    gate_harness.responses["strong"] = (
        build_stream_response(encode_sse(*ANSWER_CHUNKS))
        if stream
        else make_completion("card lost")
    )
    with gate_harness.run_proxy() as base_url:
        answers = [TEXT_CLIENTS[client_name](base_url, stream)]
        gate_harness.responses["fast"] = HIGH_UNCERTAINTY
        answers.append(TEXT_CLIENTS[client_name](base_url, stream))
    assert answers == ["from fast", "card lost"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("client_name", STRUCTURED_CLIENTS)
def test_client_gets_kept_and_escalated_answers_after_dry_run(gate_harness, client_name, stream):
    request_triage = STRUCTURED_CLIENTS[client_name]
    gate_harness.write_config(ENABLE_LOG)
    gate_harness.responses = {
        tier: script_tier(tier, {"intent": tier}) for tier in ("fast", "strong")
    }
    with gate_harness.run_proxy(dry_run=True) as base_url:
        results = [request_triage(base_url, stream)]
    gate_harness.write_logged_scope(**build_learned_keys(extract="json:intent"))
    with gate_harness.run_proxy() as base_url:
        results.append(request_triage(base_url, stream))
        gate_harness.responses["fast"] = script_tier("fast", {"intent": 7})
        results.append(request_triage(base_url, stream))
    assert [result.intent for result in results] == ["strong", "fast", "strong"]
    assert gate_harness.called_tiers == ["fast", "fast", "strong"]
    assert gate_harness.read_log()[-2]["gate_reason"] == "invalid_answer"
