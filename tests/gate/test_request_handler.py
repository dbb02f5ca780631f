import httpx
import pytest
from helpers.gate import (
    ANSWER_CHUNKS,
    ENABLE_LOG,
    HIGH_UNCERTAINTY,
    THREE_TIERS,
    TOOLS,
    build_chunk,
    build_stream_response,
    encode_sse,
)
from helpers.model_server import make_completion

from cascade.errors import ServerError
from cascade.llm.streaming import convert_to_chunks, parse_stream

TOOL_CALL = {"id": "a", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}


@pytest.mark.parametrize(
    ("tiers", "responses", "expected_tiers", "expected_reason"),
    [
        (THREE_TIERS, {}, ["fast"], "confident"),
        (THREE_TIERS, {"fast": HIGH_UNCERTAINTY}, ["fast", "strong"], "uncertain"),
        (THREE_TIERS, {"fast": HIGH_UNCERTAINTY, "strong": None}, list(THREE_TIERS), "no_u"),
        (("fast", "cloud"), {"fast": HIGH_UNCERTAINTY}, ["fast", "cloud"], "uncertain"),
        (("strong", "cloud"), {}, ["strong"], "confident"),
    ],
)
def test_complete_serves_first_confident_tier(
    gate_harness, tiers, responses, expected_tiers, expected_reason
):
    gate_harness.write_config(tiers=tiers)
    gate_harness.responses = responses
    result = gate_harness.send_request()
    assert gate_harness.called_tiers == [call.tier for call in result.route.steps] == expected_tiers
    assert (result.text, result.route.tier) == (f"from {expected_tiers[-1]}", expected_tiers[-1])
    assert result.route.reason == expected_reason
    assert result.completion["usage"]["total_tokens"] == 12 * len(expected_tiers)


def test_complete_raises_if_top_tier_fails(gate_harness):
    gate_harness.responses = {"fast": HIGH_UNCERTAINTY, "strong": httpx.Response(503, text="busy")}
    with gate_harness.open_gate() as gate:
        with pytest.raises(ServerError, match="busy"):
            gate.complete("Hello")
        assert gate.metrics.total("unanswered", cause="error") == 1


def test_complete_accepts_streamed_upstream_response(gate_harness):
    first_fragment = {"index": 0, "id": "a", "function": {"name": "look_up", "arguments": "{"}}
    last_fragment = {"index": 0, "function": {"arguments": "}"}}
    content = encode_sse(
        build_chunk(tool_calls=[first_fragment]),
        build_chunk(None, "tool_calls", tool_calls=[last_fragment]),
    )
    gate_harness.responses["strong"] = build_stream_response(content)
    (choice,) = gate_harness.send_request(tools=TOOLS).completion["choices"]
    assert choice["message"]["tool_calls"] == [TOOL_CALL]


def test_stream_accepts_unstreamed_upstream_response(gate_harness):
    response = make_completion(None, None, finish_reason="tool_calls")
    response["choices"][0]["message"]["tool_calls"] = [TOOL_CALL]
    gate_harness.responses["strong"] = response
    assert gate_harness.read_stream(tools=TOOLS) == list(convert_to_chunks(response))[:2]


def test_stream_replays_unstreamed_gated_answer(gate_harness):
    chunks = gate_harness.read_stream(stream_options={"include_usage": True})
    assert not {"stream", "stream_options"} & gate_harness.get_request_body("fast").keys()
    assert parse_stream(encode_sse(*chunks))["choices"][0]["message"]["content"] == "from fast"
    assert {chunk["object"] for chunk in chunks} == {"chat.completion.chunk"}


def test_stream_forwards_and_logs_top_tier_chunks(gate_harness):
    gate_harness.write_config(ENABLE_LOG)
    usage = {"prompt_tokens": 20, "completion_tokens": 3, "total_tokens": 23}
    events = encode_sse({"choices": [], "id": ""}, *ANSWER_CHUNKS, {"choices": [], "usage": usage})
    gate_harness.responses = {
        "fast": HIGH_UNCERTAINTY,
        "strong": build_stream_response(b": keep-alive\n\n" + events),
    }
    assert gate_harness.read_stream()[1:] == ANSWER_CHUNKS
    row = gate_harness.read_log()[1]
    assert (row["answer"], row["model_id"], row["prompt_tokens"]) == ("card lost", "strong", 20)


@pytest.mark.parametrize(("stream_usage", "is_requested"), [("true", True), ("false", False)])
def test_stream_requests_usage_if_configured(gate_harness, stream_usage, is_requested):
    gate_harness.write_config(extra_toml=f"[serving]\nstream_usage = {stream_usage}")
    gate_harness.responses["fast"] = HIGH_UNCERTAINTY
    gate_harness.read_stream()
    assert ("stream_options" in gate_harness.get_request_body("strong")) == is_requested
