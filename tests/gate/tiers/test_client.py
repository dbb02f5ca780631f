import httpx
import pytest
from helpers.gate import (
    ANSWER_CHUNKS,
    ENABLE_LOG,
    HIGH_UNCERTAINTY,
    build_stream_response,
    encode_sse,
)

from cascade.errors import ServerError

PRIVATE_PROMPT = "my temperature is 39"
QUOTING_ERROR = {"error": {"message": f"Cannot process: {PRIVATE_PROMPT}"}}


@pytest.mark.parametrize(
    ("chunks", "final_bytes", "expected_message"),
    [
        (ANSWER_CHUNKS[:1], b"", "ended before"),
        (ANSWER_CHUNKS[:1], encode_sse(), "ended before"),
        (ANSWER_CHUNKS[:1], encode_sse({"error": {"message": "out of memory"}}), "out of memory"),
        (ANSWER_CHUNKS[:1], b"data: {\n\n", "malformed"),
        (ANSWER_CHUNKS, encode_sse({"error": {"message": "out of memory"}}), "out of memory"),
    ],
)
def test_failed_stream_raises_and_logs_no_answer(
    gate_harness, chunks, final_bytes, expected_message
):
    gate_harness.write_config(ENABLE_LOG)
    content = encode_sse(*chunks, done=False) + final_bytes
    gate_harness.responses = {"fast": HIGH_UNCERTAINTY, "strong": build_stream_response(content)}
    with gate_harness.open_gate() as gate:
        with pytest.raises(ServerError, match=expected_message), gate.stream("Hello") as stream:
            list(stream)
        assert gate.metrics.total("unanswered", cause="error") == 1
    assert [row["stage"] for row in gate_harness.read_log()] == ["local_fast", "usage:strong"]


def test_stream_closed_at_finish_reason_logs_answer(gate_harness):
    gate_harness.write_config(ENABLE_LOG)
    content = encode_sse(*ANSWER_CHUNKS)
    gate_harness.responses = {"fast": HIGH_UNCERTAINTY, "strong": build_stream_response(content)}
    with gate_harness.open_gate() as gate, gate.stream("Hello") as stream:
        next(chunk for chunk in stream if chunk["choices"][0]["finish_reason"])
    assert gate_harness.read_log()[1]["answer"] == "card lost"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "response",
    [
        *(httpx.Response(status, json=QUOTING_ERROR) for status in (200, 400, 403, 404, 429, 500)),
        httpx.Response(200, text=PRIVATE_PROMPT),
        httpx.Response(200, json={"choices": PRIVATE_PROMPT}),
        build_stream_response(encode_sse(QUOTING_ERROR)),
        build_stream_response(encode_sse({"choices": [{"index": PRIVATE_PROMPT}]})),
        build_stream_response(f"data: {PRIVATE_PROMPT}\n\n".encode()),
    ],
)
def test_failure_is_logged_without_upstream_text(gate_harness, caplog, response, stream):
    gate_harness.responses = {"fast": response, "strong": response}
    with pytest.raises(ServerError):
        gate_harness.read_stream() if stream else gate_harness.send_request()
    assert "fast tier" in caplog.text
    assert "strong tier" in caplog.text
    assert "is 39" not in caplog.text
