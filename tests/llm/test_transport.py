"""The transport, against a scripted server on real sockets."""

import asyncio
import gzip
import json
from contextlib import asynccontextmanager

import pytest
from helpers.model_server import make_completion

from cascade.config.models import ServerConfig
from cascade.errors import ServerError, ServerTimeout, ServerUnreachable
from cascade.llm import client as client_module
from cascade.llm.client import ModelClient

BODY = {"model": "small", "messages": []}
CONTENT = json.dumps(make_completion("yes")).encode()
SECRET = "secret-0123456789"


def build_response(content=CONTENT, headers=b"", status=200):
    return b"HTTP/1.1 %d -\r\n%bContent-Length: %d\r\n\r\n%b" % (
        status,
        headers,
        len(content),
        content,
    )


class ScriptedServer:
    """Sends `responses` in order, then completions. None closes the connection."""

    def __init__(self, *responses):
        self.responses = list(responses)
        self.request_heads = []
        self.connection_count = self.open_count = 0
        self.barrier = None

    async def handle_connection(self, reader, writer):
        self.connection_count += 1
        self.open_count += 1
        try:
            while True:
                head = (await reader.readuntil(b"\r\n\r\n")).decode()
                await reader.readexactly(int(head.lower().split("content-length:")[1].split()[0]))
                self.request_heads.append(head)
                if self.barrier:
                    await self.barrier.wait()
                response = self.responses.pop(0) if self.responses else build_response()
                if response is None:
                    break
                writer.write(response)
        except asyncio.IncompleteReadError, ConnectionResetError:
            pass
        finally:
            self.open_count -= 1
            writer.close()

    @asynccontextmanager
    async def open_client(self, url_template="http://127.0.0.1:{port}/v1", **settings):
        async with await asyncio.start_server(self.handle_connection, "127.0.0.1", 0) as listener:
            self.port = listener.sockets[0].getsockname()[1]
            base_url = url_template.format(port=self.port)
            async with ModelClient(
                ServerConfig(base_url=base_url, model="small", **settings)
            ) as client:
                yield client

    def request_answers(self, count=1, *arguments, **settings):
        async def run_requests():
            async with self.open_client(*arguments, **settings) as client:
                return [
                    (await client.request_completion(BODY)).completion.answer for _ in range(count)
                ]

        return asyncio.run(run_requests())

    async def wait_for_open_count(self, expected_count):
        async with asyncio.timeout(10):
            while self.open_count != expected_count:
                await asyncio.sleep(0.005)


def test_transport_reuses_connection():
    server = ScriptedServer()
    assert server.request_answers(3) == ["yes"] * 3
    assert server.connection_count == 1


def test_transport_resends_if_reused_connection_closes():
    server = ScriptedServer(build_response(), None)
    assert server.request_answers(2) == ["yes"] * 2
    assert server.connection_count == 2


@pytest.mark.parametrize(
    "responses", [[None], [build_response(), None, None], [build_response(), b"garbage\r\n\r\n"]]
)
def test_transport_resends_after_no_other_failure(responses):
    server = ScriptedServer(*responses)
    with pytest.raises(ServerError, match="the connection broke"):
        server.request_answers(2)
    assert len(server.request_heads) == len(responses)


def test_transport_closes_connections_above_max_idle_count(monkeypatch):
    monkeypatch.setattr(client_module, "MAX_IDLE_CONNECTIONS", 2)
    server = ScriptedServer()

    async def run_requests():
        server.barrier = asyncio.Barrier(5)
        async with server.open_client(concurrency=1) as client:
            await asyncio.gather(*[client.request_completion(BODY) for _ in range(5)])
            await server.wait_for_open_count(2)
        await server.wait_for_open_count(0)

    asyncio.run(run_requests())
    assert server.connection_count == 5


@pytest.mark.parametrize("response", [b"", build_response()[:-10]])
def test_transport_closes_connection_after_timeout(response):
    server = ScriptedServer(response)

    async def run_request():
        async with server.open_client(timeout_seconds=0.05) as client:
            with pytest.raises(ServerTimeout):
                await client.request_completion(BODY)
            await server.wait_for_open_count(0)

    asyncio.run(run_request())


def test_transport_decompresses_body():
    response = build_response(gzip.compress(CONTENT), b"Content-Encoding: gzip\r\n")
    assert ScriptedServer(response).request_answers() == ["yes"]


def test_transport_keeps_no_cookie():
    server = ScriptedServer(build_response(headers=b"Set-Cookie: user=1\r\n"))
    server.request_answers(2, "http://localhost:{port}/v1")
    assert "cookie" not in server.request_heads[1].lower()


def test_transport_follows_no_redirect():
    server = ScriptedServer(build_response(b"", b"Location: /other\r\n", status=307))
    with pytest.raises(ServerError, match="HTTP 307"):
        server.request_answers()
    assert len(server.request_heads) == 1


def test_transport_sends_query_and_credentials_of_url():
    server = ScriptedServer()
    server.request_answers(1, "http://me:pw@127.0.0.1:{port}/v1?version=a%2Fb")
    assert server.request_heads[0].startswith("POST /v1/chat/completions?version=a%2Fb HTTP/1.1")
    assert "Authorization: Basic bWU6cHc=" in server.request_heads[0]


def test_transport_uses_proxy_from_environment(monkeypatch):
    server = ScriptedServer()

    async def run_request():
        async with server.open_client():
            monkeypatch.setenv("http_proxy", f"127.0.0.1:{server.port}")
            monkeypatch.setenv("no_proxy", "localhost")
            async with ModelClient(ServerConfig(base_url="http://models.test/v1")) as client:
                await client.request_completion(BODY)

    asyncio.run(run_request())
    assert server.request_heads[0].startswith("POST http://models.test/v1/chat/completions")


def test_transport_reports_closed_port_without_key_in_url():
    server = ScriptedServer()
    server.request_answers()
    with pytest.raises(ServerUnreachable) as raised:
        ScriptedServer().request_answers(1, f"http://127.0.0.1:{server.port}/v1?key={SECRET}")
    assert SECRET not in str(raised.value)
    assert not raised.value.may_be_billed
