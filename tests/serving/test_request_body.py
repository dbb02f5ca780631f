import asyncio
import json
import threading

import httpx
import pytest
from helpers.gate import (
    ENABLE_SHADOWS,
    HIGH_UNCERTAINTY,
    build_chunk,
    build_stream_response,
    encode_sse,
)
from helpers.processes import wait_until
from helpers.proxy import COMPLETIONS_PATH, REQUEST_BODY, assert_request_rejected, open_raw_request

JSON_HEADERS = {"content-type": "application/json"}
SMALL_BODY_LIMIT = "[serving]\nmax_body_bytes = 200_000"


@pytest.mark.parametrize(
    "content",
    [b"{", b"[" * 100_000, b'{"messages": "\xff"}', json.dumps([REQUEST_BODY]).encode()],
    ids=["truncated", "deeply_nested", "not_utf8", "array"],
)
def test_proxy_rejects_malformed_body(gate_harness, content):
    assert_request_rejected(gate_harness, 400, content=content, headers=JSON_HEADERS)


def test_proxy_rejects_other_content_type(gate_harness):
    headers = {"content-type": "text/plain"}
    assert_request_rejected(gate_harness, 415, content=json.dumps(REQUEST_BODY), headers=headers)


def test_proxy_rejects_oversized_chunked_body(gate_harness):
    gate_harness.write_config(extra_toml=SMALL_BODY_LIMIT)
    blocks = iter([b" " * 150_000] * 2)
    assert_request_rejected(gate_harness, 413, content=blocks, headers=JSON_HEADERS)


def test_proxy_rejects_oversized_content_length_before_reading(gate_harness):
    gate_harness.write_config(extra_toml=SMALL_BODY_LIMIT)
    with gate_harness.run_proxy() as base_url, open_raw_request(base_url, 10**9) as connection:
        assert connection.recv(12) == b"HTTP/1.1 413"
    assert gate_harness.called_tiers == []


@pytest.mark.parametrize(
    ("blocked_tier", "stream"), [("fast", False), ("strong", False), ("strong", True)]
)
def test_disconnect_cancels_upstream_call(gate_harness, blocked_tier, stream):
    gate_harness.write_config(ENABLE_SHADOWS)
    is_blocked, is_cancelled = threading.Event(), threading.Event()

    async def wait_for_cancellation(body=None):
        is_blocked.set()
        try:
            await asyncio.sleep(20)
        except asyncio.CancelledError:
            is_cancelled.set()
            raise

    async def generate_one_chunk():
        yield encode_sse(build_chunk("card"), done=False)
        await wait_for_cancellation()

    gate_harness.responses["fast"] = HIGH_UNCERTAINTY
    gate_harness.responses[blocked_tier] = (
        build_stream_response(generate_one_chunk()) if stream else wait_for_cancellation
    )
    content = json.dumps(REQUEST_BODY | {"stream": stream}).encode()
    with gate_harness.run_proxy() as base_url:
        with open_raw_request(base_url, len(content), content):
            assert is_blocked.wait(10)
        assert is_cancelled.wait(10)
        metrics = gate_harness.proxy_gate.metrics
        wait_until(lambda: metrics.total("unanswered", cause="hung_up") == 1)
        # The next request is sampled only if the cancelled one released the single slot.
        gate_harness.responses = {}
        httpx.post(base_url + COMPLETIONS_PATH, json=REQUEST_BODY)
    assert {row["sampled"] for row in gate_harness.read_log()} == {True}
