import threading

import httpx
import openai
import pytest
from helpers.gate import (
    HIGH_UNCERTAINTY,
    build_chunk,
    build_stream_response,
    encode_sse,
    wait_for_event,
)
from helpers.proxy import REQUEST_BODY, create_openai_client


def test_openai_client_reads_replayed_stream(gate_harness):
    with (
        gate_harness.run_proxy() as base_url,
        create_openai_client(base_url) as client,
        client.chat.completions.stream(**REQUEST_BODY) as stream,
    ):
        assert stream.get_final_completion().choices[0].message.content == "from fast"


def test_openai_client_reads_escalated_completion(gate_harness):
    gate_harness.responses["fast"] = HIGH_UNCERTAINTY
    with gate_harness.run_proxy() as base_url, create_openai_client(base_url) as client:
        response = client.chat.completions.create(**REQUEST_BODY)
    assert response.choices[0].message.content == "from strong"
    assert response.usage.total_tokens == 24


def test_stream_forwards_chunk_before_upstream_error(gate_harness):
    chunk_received = threading.Event()

    async def generate_failing_stream():
        yield encode_sse(build_chunk("card"), done=False)
        await wait_for_event(chunk_received)
        raise httpx.ReadError("reset")

    gate_harness.responses = {
        "fast": HIGH_UNCERTAINTY,
        "strong": build_stream_response(generate_failing_stream()),
    }
    with gate_harness.run_proxy() as base_url, create_openai_client(base_url) as client:
        stream = client.chat.completions.create(**REQUEST_BODY, stream=True, timeout=10)
        assert next(stream).choices[0].delta.content == "card"
        chunk_received.set()
        with pytest.raises(openai.APIError, match="ReadError"):
            next(stream)
