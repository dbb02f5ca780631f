import asyncio
import gzip
import json
import socket
import threading
from pathlib import Path

import httpx
import pytest
from helpers.model_server import make_completion

from cascade.config.loader import ProjectConfig
from cascade.config.models import ServerConfig
from cascade.errors import ServerError, ServerTimeout
from cascade.llm import client
from cascade.llm.client import ModelClient
from cascade.llm.error_classification import get_safe_message
from cascade.llm.request_body import build_top_tier_body
from cascade.llm.streaming import CompletionAccumulator, convert_to_chunks

SERVER = ServerConfig(base_url="http://models.test/v1", model="large")
CONFIG = ProjectConfig(Path("inference.toml"), {"generation": {"stop": ["."], "max_tokens": 9}})
EVENT_STREAM = {"content-type": "text/event-stream"}
REJECTION_BY_OPTION = {
    "max_tokens": "'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
    "stop": "Unsupported parameter: 'stop' is not supported with this model.",
    "temperature": "Unsupported value: 'temperature' does not support 0 with this model.",
}


def request_answers(handle_request, *client_options, stream=False, server=SERVER, **keywords):
    """Send one top-tier request for each of `client_options` through one client."""

    async def request_answer(model_client, options):
        body = build_top_tier_body({"messages": [], **options}, server, CONFIG, stream=stream)
        if not stream:
            return (await model_client.request_completion(body, **keywords)).completion.answer
        accumulator = CompletionAccumulator()
        async for _ in model_client.stream_completion(body, accumulator):
            pass
        return accumulator.build_completion()["choices"][0]["message"]["content"]

    async def request_all():
        transport = handle_request and httpx.MockTransport(handle_request)
        async with ModelClient(server, transport=transport) as model_client:
            return [await request_answer(model_client, item) for item in client_options or [{}]]

    return asyncio.run(request_all())


class StrictServer:
    """Rejects one option of `REJECTION_BY_OPTION` at a time."""

    def __init__(self):
        self.bodies = []

    def __call__(self, request):
        self.bodies.append(json.loads(request.content))
        for option, message in REJECTION_BY_OPTION.items():
            if option in self.bodies[-1]:
                return httpx.Response(400, json={"error": {"message": message}})
        return httpx.Response(200, json=make_completion())


@pytest.mark.parametrize("stream", [False, True])
def test_client_adapts_rejected_defaults_once(stream):
    server = StrictServer()
    assert request_answers(server, {}, {}, stream=stream) == ["yes", "yes"]
    assert len(server.bodies) == len(REJECTION_BY_OPTION) + 2
    assert server.bodies[-1]["max_completion_tokens"] == 9


@pytest.mark.parametrize("options", [{"stop": "END"}, {"temperature": 0.5}])
def test_client_never_omits_option_that_caller_set(options):
    with pytest.raises(ServerError, match=f"'{next(iter(options))}'"):
        request_answers(StrictServer(), {}, options)


def test_client_forgets_adaptation_that_did_not_help():
    bodies = []

    def reject_prompt(request):
        bodies.append(json.loads(request.content))
        return httpx.Response(400, json={"error": "Too long for max_completion_tokens: stop it"})

    async def request_twice():
        body = build_top_tier_body({"messages": []}, SERVER, CONFIG)
        model_client = ModelClient(SERVER, transport=httpx.MockTransport(reject_prompt))
        for _ in range(2):
            with pytest.raises(ServerError) as error_info:
                await model_client.request_completion(body)
            assert not error_info.value.fatal

    asyncio.run(request_twice())
    assert ["stop" in body for body in bodies] == [True, False, True, False]


def test_client_resends_when_server_closes_reused_connection():
    content = json.dumps(make_completion()).encode()

    def answer_one_request_per_connection(listener):
        for _ in range(2):
            with listener.accept()[0] as connection, connection.makefile("rb") as reader:
                reader.readline()
                connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % len(content))
                connection.sendall(content)
                next((line for line in reader if b"POST " in line), None)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(
            target=answer_one_request_per_connection, args=(listener,), daemon=True
        ).start()
        server = ServerConfig(base_url=f"http://127.0.0.1:{listener.getsockname()[1]}", model="m")
        assert request_answers(None, {}, {}, server=server) == ["yes", "yes"]


@pytest.mark.parametrize("stream", [False, True])
def test_client_skips_empty_data_heartbeat(stream):
    events = [f"data: {json.dumps(chunk)}\n\n" for chunk in convert_to_chunks(make_completion())]
    response = httpx.Response(200, headers=EVENT_STREAM, text="data:\n\n".join(events))
    assert request_answers(lambda _: response, stream=stream) == ["yes"]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("status", "headers"), [(200, {}), (200, EVENT_STREAM), (500, {})])
def test_client_stops_reading_endless_response(monkeypatch, stream, status, headers):
    monkeypatch.setattr(client, "MAX_RESPONSE_BYTES", 1 << 20)

    async def generate_blocks():
        while True:
            yield b"x" * 4096

    response = httpx.Response(status, headers=headers, content=generate_blocks())
    with pytest.raises(ServerError, match="larger than 1 MB") as error_info:
        request_answers(lambda _: response, stream=stream)
    assert not error_info.value.retryable


def test_client_limits_decompressed_size(monkeypatch):
    monkeypatch.setattr(client, "MAX_RESPONSE_BYTES", 1 << 20)
    content = gzip.compress(json.dumps(make_completion("x" * (1 << 20), u=None)).encode())
    response = httpx.Response(200, headers={"content-encoding": "gzip"}, content=content)
    with pytest.raises(ServerError, match="larger than"):
        request_answers(lambda _: response)


def test_client_applies_timeout_argument():
    async def never_respond(request):
        await asyncio.Event().wait()

    with pytest.raises(ServerTimeout, match=r"0\.01 s"):
        request_answers(never_respond, timeout_seconds=0.01)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("status", "headers", "text"),
    [
        (500, {}, "failed on PRIVATE"),
        (401, {}, '{"error": {"message": "PRIVATE"}}'),
        (200, {}, '{"error": {"message": "PRIVATE"}}'),
        (200, EVENT_STREAM, 'event: error\ndata: {"message": "PRIVATE"}\n\n'),
    ],
)
def test_safe_message_omits_response_text(stream, status, headers, text):
    with pytest.raises(ServerError, match="PRIVATE") as error_info:
        request_answers(lambda _: httpx.Response(status, headers=headers, text=text), stream=stream)
    assert get_safe_message(error_info.value).startswith(SERVER.display_name)
    assert "PRIVATE" not in get_safe_message(error_info.value)
