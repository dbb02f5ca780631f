"""Answers and errors of the Responses and Messages APIs, as the official SDKs read them."""

import random

import anthropic
import httpx
import openai
import pytest
from anthropic.types import Message
from helpers.client_libraries import (
    create_anthropic_client,
    request_anthropic_message,
    request_openai_response,
)
from helpers.gate import HIGH_UNCERTAINTY, build_chunk, build_stream_response, encode_sse
from helpers.model_server import make_completion
from helpers.proxy import create_openai_client
from helpers.structured_requests import make_tool_call, make_tool_completion
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from cascade.llm.sse import decode_events
from cascade.llm.streaming import convert_to_chunks

ARGUMENTS_BY_NAME = {"first": '{"city": "Accra"}', "second": '{"n": 12}', "third": "{}"}


@pytest.fixture
def harness(gate_harness):
    gate_harness.responses["fast"] = HIGH_UNCERTAINTY
    return gate_harness


def script_top_tier(harness, completion):
    stream = encode_sse(*convert_to_chunks(completion))
    harness.responses["strong"] = lambda body: (
        build_stream_response(stream) if body.get("stream") else completion
    )


def generate_interleaved_chunks(generator):
    """Return a stream whose text and tool calls are cut into fragments, and interleaved."""
    queues = [[build_chunk(word) for word in ("Let", " me", " see.")]]
    chunks = []
    for index, (name, arguments) in enumerate(ARGUMENTS_BY_NAME.items()):
        call = {"index": index, "id": f"call_{name}", "function": {"name": name}}
        chunks.append(build_chunk(tool_calls=[call]))
        cut = generator.randrange(len(arguments))
        calls = [
            {"index": index, "function": {"arguments": text}}
            for text in (arguments[:cut], arguments[cut:])
        ]
        queues.append([build_chunk(tool_calls=[call]) for call in calls])
    while queues := list(filter(None, queues)):
        chunks.append(generator.choice(queues).pop(0))
    return [*chunks, build_chunk(None, "tool_calls")]


def test_interleaved_stream_gives_whole_text_and_calls_in_both_apis(harness):
    with harness.run_proxy() as base_url:
        for seed in range(10):
            stream = encode_sse(*generate_interleaved_chunks(random.Random(seed)))
            harness.responses["strong"] = lambda _, stream=stream: build_stream_response(stream)
            response = request_openai_response(base_url, stream=True)
            calls = [item for item in response.output if item.type == "function_call"]
            assert response.output_text == "Let me see."
            assert {call.name: call.arguments for call in calls} == ARGUMENTS_BY_NAME
            blocks = request_anthropic_message(base_url, stream=True).content
            assert "".join(block.text for block in blocks if block.type == "text") == "Let me see."
            assert [(block.id, block.input) for block in blocks if block.type == "tool_use"] == [
                ("call_first", {"city": "Accra"}),
                ("call_second", {"n": 12}),
                ("call_third", {}),
            ]


def test_replies_and_events_pass_strict_validation_by_sdk_types(harness):
    completion = make_tool_completion(make_tool_call("first", {"n": 1}))
    completion["choices"][0]["message"] |= {"content": "Hi", "refusal": "No"}
    completion["choices"][0]["logprobs"] = None
    script_top_tier(harness, completion)
    body = {"model": "any", "input": "Hello"}
    messages_body = {"max_tokens": 9, "messages": [{"role": "user", "content": "Hello"}]}
    with harness.run_proxy() as base_url, httpx.Client(base_url=base_url) as client:
        reply = Response.model_validate_json(client.post("/v1/responses", json=body).content)
        content = client.post("/v1/responses", json=body | {"stream": True}).content
        Message.model_validate_json(client.post("/v1/messages", json=messages_body).content)
    adapter = TypeAdapter(ResponseStreamEvent)
    events = [adapter.validate_json(event.data) for event in decode_events([content])]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert len(events[-1].response.output) == len(reply.output) == 3


@pytest.mark.parametrize("stream", [False, True])
def test_usage_sums_all_calls_in_each_api(harness, stream):
    completion = make_completion()
    completion["usage"]["prompt_tokens_details"] = {"cached_tokens": 4}
    script_top_tier(harness, completion)
    with harness.run_proxy() as base_url:
        openai_usage = request_openai_response(base_url, stream).usage
        usage = request_anthropic_message(base_url, stream).usage
    assert (openai_usage.input_tokens, openai_usage.output_tokens) == (20, 4)
    assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (16, 4, 4)


@pytest.mark.parametrize(
    ("finish_reason", "incomplete_reason", "stop_reason"),
    [
        ("length", "max_output_tokens", "max_tokens"),
        ("content_filter", "content_filter", "refusal"),
    ],
)
def test_unfinished_answer_is_marked_in_each_api(
    harness, finish_reason, incomplete_reason, stop_reason
):
    script_top_tier(harness, make_completion(finish_reason=finish_reason))
    with harness.run_proxy() as base_url, create_openai_client(base_url) as client:
        response = client.responses.create(model="any", input="Hello")
        *_, last_event = client.responses.create(model="any", input="Hello", stream=True)
        messages = [request_anthropic_message(base_url, stream) for stream in (False, True)]
    assert (response.status, response.incomplete_details.reason) == (
        "incomplete",
        incomplete_reason,
    )
    assert last_event.type == "response.incomplete"
    assert [message.stop_reason for message in messages] == [stop_reason] * 2


@pytest.mark.parametrize("stream", [False, True])
def test_rate_limit_raises_error_of_each_sdk(harness, stream):
    harness.responses["strong"] = lambda _: httpx.Response(429, headers={"retry-after": "7"})
    with harness.run_proxy() as base_url:
        with pytest.raises(openai.RateLimitError):
            request_openai_response(base_url, stream)
        with pytest.raises(anthropic.RateLimitError) as raised:
            request_anthropic_message(base_url, stream)
    assert raised.value.body["type"] == "error"
    assert raised.value.body["error"]["type"] == "rate_limit_error"
    assert raised.value.response.headers["retry-after"] == "7"


def test_broken_stream_raises_in_each_sdk(harness):
    stream = encode_sse(build_chunk("card"), done=False)
    harness.responses["strong"] = lambda _: build_stream_response(stream)
    with harness.run_proxy() as base_url:
        with pytest.raises(openai.APIError, match="finish_reason"):
            request_openai_response(base_url, stream=True)
        with pytest.raises(anthropic.APIStatusError, match="finish_reason"):
            request_anthropic_message(base_url, stream=True)


def test_tool_arguments_that_are_not_json_raise_in_messages_api(harness):
    script_top_tier(harness, make_tool_completion(make_tool_call("first", "{broken")))
    with harness.run_proxy() as base_url, pytest.raises(anthropic.InternalServerError):
        request_anthropic_message(base_url, stream=False)


def test_wrong_key_raises_in_anthropic_format(harness, monkeypatch):
    monkeypatch.setenv("CASCADE_API_KEY", "another-key")
    with harness.run_proxy() as base_url, pytest.raises(anthropic.AuthenticationError) as raised:
        request_anthropic_message(base_url, stream=False)
    assert raised.value.body["error"]["type"] == "authentication_error"


def test_anthropic_sdk_lists_models(harness):
    with harness.run_proxy() as base_url, create_anthropic_client(base_url) as client:
        assert "cascade" in [model.display_name for model in client.models.list()]
