"""Start and wait for the servers that tests use."""

import os
import socket
import time

import httpx
import pytest


def find_free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def require_tool(is_installed, tool_name):
    """Skip the test if a tool is missing. In CI, fail it."""
    if not is_installed:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"requires {tool_name}")
    return is_installed


def wait_until(condition, timeout_seconds=30, interval_seconds=0.002):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"condition still false after {timeout_seconds} s"
        time.sleep(interval_seconds)


def wait_for_server(process, url, timeout_seconds=120):
    """Wait until a GET of `url` succeeds. Fail if `process` exits first."""

    def is_ready():
        assert process.poll() is None, f"server exited with code {process.returncode}"
        try:
            return httpx.get(url).is_success
        except httpx.TransportError:
            return False

    wait_until(is_ready, timeout_seconds, interval_seconds=0.05)
