import pytest

from cascade.llm.sse import EventDecoder, ServerSentEvent, decode_events

STREAM = (
    b": heartbeat\n\nid: 1\n\ndata:\n\ndata: \ndata\n\n"
    b"event: error\ndata: a\ndata:b\n\ndata: \xff\n\ndata: [DONE]"
)
EVENTS = [
    ServerSentEvent("error", b"a\nb"),
    ServerSentEvent("message", b"\xff"),
    ServerSentEvent("message", b"[DONE]"),
]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
def test_decode_events_is_independent_of_block_boundary(newline):
    stream = STREAM.replace(b"\n", newline)
    for offset in range(len(stream) + 1):
        assert list(decode_events([stream[:offset], stream[offset:]])) == EVENTS


def test_decoder_emits_event_before_stream_ends():
    assert EventDecoder().decode_block(b"data: a\n\ndata: b") == [ServerSentEvent("message", b"a")]
