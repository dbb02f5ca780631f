import json
import random
from itertools import pairwise

import pytest
from helpers.structured_requests import make_tool_call

from cascade.errors import ServerError
from cascade.llm.streaming import CompletionAccumulator, parse_stream

CHUNKS = [
    {"choices": [{"index": 0, "delta": {"content": content}, "finish_reason": finish_reason}]}
    for content, finish_reason in [("北京\u2028", None), ("card", None), (None, "stop")]
]
STREAM = "\n\n".join(f"data: {json.dumps(chunk, ensure_ascii=False)}" for chunk in CHUNKS).encode()


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
def test_accumulator_is_independent_of_block_boundaries(newline):
    stream = STREAM.replace(b"\n", newline)
    rng = random.Random(1)
    for _ in range(200):
        offsets = [0, *sorted(rng.sample(range(1, len(stream)), 60)), len(stream)]
        blocks = [stream[start:end] for start, end in pairwise(offsets)]
        accumulator = CompletionAccumulator()
        assert [chunk for block in [*blocks, b""] for chunk in accumulator.feed(block)] == CHUNKS


def test_parse_stream_joins_content():
    assert parse_stream(STREAM)["choices"][0]["message"]["content"] == "北京\u2028card"


def test_parse_stream_rejects_invalid_utf8():
    with pytest.raises(ServerError, match="malformed"):
        parse_stream(STREAM.replace(b"card", b"c\xffrd"))


def test_accumulator_separates_tool_calls_with_same_index():
    calls = [make_tool_call("f", {"a": 1}, "id1"), make_tool_call("f", {"a": 2}, "id2")]
    accumulator = CompletionAccumulator()
    for call in calls:
        choice = {"delta": {"tool_calls": [call | {"index": 0}]}, "finish_reason": "tool_calls"}
        accumulator.add_chunk({"choices": [choice]})
    assert accumulator.build_completion()["choices"][0]["message"]["tool_calls"] == calls
