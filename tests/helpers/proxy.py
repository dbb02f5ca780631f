"""Clients for a proxy that `GateHarness.run_proxy` started."""

import socket
from contextlib import contextmanager

import httpx
import openai
from helpers.gate import MESSAGES

COMPLETIONS_PATH = "/v1/chat/completions"
REQUEST_BODY = {"model": "strong", "messages": MESSAGES}
CLIENT_KEY = "sk-client-0123456789"


def create_openai_client(base_url):
    return openai.OpenAI(base_url=f"{base_url}/v1", api_key=CLIENT_KEY, max_retries=0)


@contextmanager
def open_raw_request(base_url, content_length, content=b""):
    """Yield a socket on which a POST's headers and `content` were sent. Exiting disconnects."""
    headers = (
        f"POST {COMPLETIONS_PATH} HTTP/1.1\r\nHost: localhost\r\n"
        f"Content-Type: application/json\r\nContent-Length: {content_length}\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", httpx.URL(base_url).port), 10) as connection:
        connection.sendall(headers.encode() + content)
        yield connection


def assert_request_rejected(gate_harness, expected_status, **request):
    """Send `request` (keywords of `httpx.Client.request`), and expect an error and no call."""
    with gate_harness.run_proxy() as base_url, httpx.Client(base_url=base_url) as client:
        response = client.request(**{"method": "POST", "url": COMPLETIONS_PATH} | request)
    assert response.status_code == expected_status
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}
    assert "access-control-allow-origin" not in response.headers
    assert gate_harness.called_tiers == []
