"""Run `cascade serve` under a real limit on open files, in front of a server on loopback."""

import asyncio
import json
import subprocess
import sys
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from helpers.gate import ENABLE_LOG
from helpers.model_server import make_completion
from helpers.proxy import COMPLETIONS_PATH, REQUEST_BODY

from cascade.serving.connection_limit import raise_file_limit

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="requires RLIMIT_NOFILE")

REQUEST_COUNT = 1000
FILE_LIMIT = 1024
SERVE_CODE = """
import resource, sys
from cascade.cli import main
resource.setrlimit(resource.RLIMIT_NOFILE, ({soft_limit}, {hard_limit}))
sys.exit(main(["serve", "--port", "0"]))
"""


def encode_message(start_line, document):
    content = json.dumps(document)
    headers = f"Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {len(content)}"
    return f"{start_line}\r\n{headers}\r\n\r\n{content}".encode()


async def read_message(reader):
    """Read one HTTP message, and return its start line."""
    head = (await reader.readuntil(b"\r\n\r\n")).decode().lower()
    await reader.readexactly(int(head.partition("content-length:")[2].split()[0]))
    return head.splitlines()[0]


@asynccontextmanager
async def run_limited_proxy(gate_harness, soft_limit, hard_limit, wait_before_response):
    """Yield an async function that sends a request on a new connection, which it leaves open."""
    writers = []

    async def handle_connection(reader, writer):
        writers.append(writer)
        while not reader.at_eof():
            try:
                await read_message(reader)
            except asyncio.IncompleteReadError:
                break
            await wait_before_response()
            writer.write(encode_message("HTTP/1.1 200 OK", make_completion()))
        writer.close()

    async def send_request():
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        writers.append(writer)
        writer.write(encode_message(f"POST {COMPLETIONS_PATH} HTTP/1.1", REQUEST_BODY))
        return await read_message(reader)

    upstream = await asyncio.start_server(handle_connection, "127.0.0.1", backlog=REQUEST_COUNT)
    gate_harness.write_config(ENABLE_LOG)
    gate_harness.replace_base_urls(f"http://127.0.0.1:{upstream.sockets[0].getsockname()[1]}/v1")
    code = SERVE_CODE.format(soft_limit=soft_limit, hard_limit=hard_limit)
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", code, cwd=gate_harness.directory, stdout=subprocess.PIPE
    )
    try:
        async with asyncio.timeout(120):
            port = int((await process.stdout.readline()).rpartition(b":")[2].partition(b"/")[0])
            yield send_request
    finally:
        for writer in writers:
            writer.close()
        process.terminate()
        await process.wait()
        upstream.close()


@pytest.mark.parametrize(
    ("hard_limit", "expected_concurrency"), [(FILE_LIMIT, 300), (4 * FILE_LIMIT, REQUEST_COUNT)]
)
def test_serve_answers_and_logs_all_concurrent_requests(
    gate_harness, hard_limit, expected_concurrency
):
    if raise_file_limit() < 4 * FILE_LIMIT:
        pytest.skip("requires a hard limit of 4,096 open files")

    async def send_requests():
        is_full, arrivals = asyncio.Event(), []

        async def wait_until_full():
            arrivals.append(None)
            if len(arrivals) == expected_concurrency:
                is_full.set()
            await is_full.wait()

        async with run_limited_proxy(
            gate_harness, FILE_LIMIT, hard_limit, wait_until_full
        ) as send_request:
            return await asyncio.gather(*(send_request() for _ in range(REQUEST_COUNT)))

    assert Counter(asyncio.run(send_requests())) == {"http/1.1 200 ok": REQUEST_COUNT}
    reasons = Counter(row["gate_reason"] for row in gate_harness.read_log())
    assert reasons == {"confident": REQUEST_COUNT}


def test_serve_closes_idle_connections_for_waiting_client(gate_harness):
    async def send_requests():
        async with run_limited_proxy(
            gate_harness, 128, 128, lambda: asyncio.sleep(0)
        ) as send_request:
            return {await send_request() for _ in range(16)}  # the limit allows 12 connections

    assert asyncio.run(send_requests()) == {"http/1.1 200 ok"}
