"""A model server that responds immediately: `python scripted_upstream.py PORT [FAULT_RATE]`.

The answer repeats the prompt. Its uncertainty is high if the prompt contains the word "hard".
After a long system prompt, the answer is long too.
"""

import asyncio
import json
import random
import sys
from enum import Enum, auto
from functools import cache
from math import log
from typing import Any, NamedTuple

import httptools
import msgspec

TOKEN_COUNT = 20
LONG_TOKEN_COUNT = 200
LONG_SYSTEM_PROMPT_LENGTH = 2000


class Fault(Enum):
    ERROR_STATUS = auto()
    ERROR_BODY_WITH_STATUS_200 = auto()
    INVALID_JSON = auto()
    CONNECTION_RESET = auto()
    TRUNCATED_BODY = auto()
    NO_RESPONSE = auto()


class ResponseBody(NamedTuple):
    content_type: bytes
    content: bytes


def generate_logprobs(token_count: int, u: float, seed: int = 0) -> dict[str, Any]:
    """Return logprobs in llama-server's format, with a mean uncertainty near `u`."""
    rng = random.Random(seed)

    def generate_token(probability: float) -> dict[str, Any]:
        token = " " + "".join(rng.choices("etaoinshr", k=rng.randint(2, 6)))
        return {
            "id": rng.randrange(50_000),
            "token": token,
            "bytes": list(token.encode()),
            "logprob": log(probability),
        }

    entries = []
    for _ in range(token_count):
        second_probability = u / 2 * rng.uniform(0.9, 1.1)
        first, second = generate_token(1 - second_probability), generate_token(second_probability)
        entries.append(first | {"top_logprobs": [first, second]})
    return {"content": entries}


def build_completion(model: str, answer: str, logprobs: object, token_count: int) -> dict[str, Any]:
    message = {"role": "assistant", "content": answer}
    choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": logprobs}
    return {
        "id": "chatcmpl-1",
        "object": "chat.completion",
        "created": 1,
        "model": model,
        "choices": [choice],
        "usage": {
            "prompt_tokens": 30,
            "completion_tokens": token_count,
            "total_tokens": 30 + token_count,
        },
    }


def generate_completion(token_count: int, u: float, seed: int = 0) -> dict[str, Any]:
    """Return a completion of `token_count` random tokens, with a mean uncertainty near `u`."""
    logprobs = generate_logprobs(token_count, u, seed)
    answer = "".join(entry["token"] for entry in logprobs["content"])
    return build_completion("small", answer, logprobs, token_count)


@cache
def _encode_logprobs(token_count: int, is_hard: bool) -> msgspec.Raw:
    return msgspec.Raw(json.dumps(generate_logprobs(token_count, 0.8 if is_hard else 0.1)))


def _build_response_body(request: dict[str, Any]) -> ResponseBody:
    prompt = request["messages"][-1]["content"]
    if isinstance(prompt, list):
        prompt = prompt[0]["text"]
    is_long = len(request["messages"][0]["content"]) > LONG_SYSTEM_PROMPT_LENGTH
    token_count = LONG_TOKEN_COUNT if is_long else TOKEN_COUNT
    logprobs = _encode_logprobs(token_count, "hard" in prompt) if request.get("logprobs") else None
    answer = prompt + " word" * (token_count - TOKEN_COUNT)
    completion = build_completion(request["model"], answer, logprobs, token_count)
    if not request.get("stream"):
        return ResponseBody(b"application/json", msgspec.json.encode(completion))
    chunks = [
        completion | {"choices": [{"index": 0, **choice}], "usage": None}
        for choice in ({"delta": {"content": prompt}}, {"delta": {}, "finish_reason": "stop"})
    ]
    usage_chunk = completion | {"choices": []}
    events = [*map(msgspec.json.encode, [*chunks, usage_chunk]), b"[DONE]"]
    return ResponseBody(b"text/event-stream", b"".join(b"data: %b\n\n" % data for data in events))


class UpstreamProtocol(asyncio.Protocol):
    """One HTTP connection. asyncio and httptools determine the method names."""

    def __init__(self, fault_rate: float, rng: random.Random) -> None:
        self._fault_rate = fault_rate
        self._rng = rng
        self._parser = httptools.HttpRequestParser(self)
        self._request_body = b""

    def connection_made(self, transport: Any) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)

    def on_body(self, body: bytes) -> None:
        self._request_body += body

    def on_message_complete(self) -> None:
        request_body, self._request_body = self._request_body, b""
        content_type, body = (
            _build_response_body(msgspec.json.decode(request_body))
            if request_body
            else ResponseBody(b"text/plain", b"")
        )
        fault = self._rng.choice(list(Fault)) if self._rng.random() < self._fault_rate else None
        if fault in (Fault.ERROR_STATUS, Fault.ERROR_BODY_WITH_STATUS_200):
            content_type, body = b"application/json", b'{"error": {"message": "scripted fault"}}'
        elif fault is Fault.INVALID_JSON:
            body = b"<html>"
        status = 500 if fault is Fault.ERROR_STATUS else 200
        headers = b"HTTP/1.1 %d -\r\nContent-Type: %b\r\nContent-Length: %d\r\n\r\n"
        response = headers % (status, content_type, len(body)) + body
        if fault is Fault.CONNECTION_RESET:
            self._transport.abort()
        elif fault is Fault.TRUNCATED_BODY:
            self._transport.write(response[: -len(body) // 2])
            self._transport.close()
        elif fault is not Fault.NO_RESPONSE:
            self._transport.write(response)


async def main(port: int, fault_rate: float = 0.0) -> None:
    rng = random.Random(0)
    server = await asyncio.get_running_loop().create_server(
        lambda: UpstreamProtocol(fault_rate, rng), "127.0.0.1", port, backlog=1024
    )
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]), *map(float, sys.argv[2:])))
