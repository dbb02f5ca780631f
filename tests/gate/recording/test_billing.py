"""The metrics and the log each account for every call that the servers may have billed."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import httpx
import pytest
from helpers.gate import (
    ANSWER_CHUNKS,
    ENABLE_LOG,
    ENABLE_SHADOWS,
    build_stream_response,
    encode_sse,
)
from helpers.model_server import make_completion
from helpers.router_files import build_savings_keys, write_router

from cascade.errors import ServerError
from cascade.gate.chat_request import RoutingOptions
from cascade.gate.tiers import client
from cascade.llm.pricing import TokenUsage
from cascade.serving import Gate

PRICE_BY_MODEL = {"fast": 1, "second": 2, "strong": 10}
PRICE_TOML = {
    name: f"price_input = {price}\nprice_output = {price}\n"
    for name, price in PRICE_BY_MODEL.items()
}


class BillingServer:
    """Answers, fails or hangs at random, and keeps its own account."""

    def __init__(self, seed):
        self.microdollars = self.unknown_count = 0
        self.hanging = asyncio.Event()
        self._random = random.Random(seed)

    async def respond(self, body):
        kinds = ["answer", "refusal", "error", "hang"]
        kind = self._random.choices(kinds, [12, 2, 2, 1])[0]
        if kind == "refusal":
            return httpx.Response(429)
        if kind != "answer":
            self.unknown_count += 1
            if kind == "error":
                return httpx.Response(500)
            self.hanging.set()
            await asyncio.Event().wait()
        count = self._random.randint(1, min(60, body.get("max_tokens", 60)))
        self.microdollars += (10 + count + 5) * PRICE_BY_MODEL[body["model"]]
        usage = {"prompt_tokens": 10, "completion_tokens": count, "total_tokens": 10 + count + 5}
        return make_completion(self._random.choice("aab"), model=body["model"]) | {"usage": usage}


async def send_request(gate, prompt, stream, **options):
    with suppress(ServerError):
        if not stream:
            await gate.complete(prompt, **options)
            return
        async with gate.stream(prompt, **options) as chunks:
            async for _ in chunks:
                pass


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize("seed", range(2))
def test_metrics_and_log_equal_server_account(gate_harness, monkeypatch, seed, dry_run):
    monkeypatch.setattr(client, "PROBE_INTERVAL_SECONDS", 0)
    monkeypatch.setattr("cascade.gate.runtime.SHUTDOWN_TIMEOUT_SECONDS", 0.2)
    gate_harness.write_config(
        ENABLE_SHADOWS + "ucci_shadow_max_inflight = 999",
        '[serving]\nsample_rate = 0.3\n[fit]\nverifier = "second"\n[candidates.second]\n'
        f'base_url = "http://second.test/v1"\nmodel = "second"\n{PRICE_TOML["second"]}',
        toml_by_tier=PRICE_TOML,
    )
    keys = build_savings_keys(pre_routed_length=20, token_cap=50, verifier={"name": "second"})
    write_router(gate_harness.get_router_path(), **keys)
    server, generator = BillingServer(seed), random.Random(seed)
    gate_harness.responses = dict.fromkeys(PRICE_BY_MODEL, server.respond)

    async def send_requests():
        config_path, transport = gate_harness.config_path, gate_harness.transport
        async with Gate(config_path, transport=transport, dry_run=dry_run) as gate:
            for _ in range(150):
                options = generator.choice([{}, {}, {}, {"bypass": True}, {"n": 2}])
                prompt, stream = "x" * generator.randint(1, 25), generator.random() < 0.3
                server.hanging.clear()
                request = asyncio.create_task(send_request(gate, prompt, stream, **options))
                while not request.done():
                    await asyncio.sleep(0)
                    if server.hanging.is_set():  # the client gives up
                        request.cancel()
                        await asyncio.wait([request])
        return gate.metrics

    metrics = asyncio.run(send_requests())
    rows = gate_harness.read_log()
    priced_rows = [row for row in rows if row["prompt_tokens"] is not None]
    logged_microdollars = sum(
        (row["prompt_tokens"] + row["completion_tokens"]) * PRICE_BY_MODEL[row["requested_model"]]
        for row in priced_rows
    )
    assert logged_microdollars == server.microdollars
    assert metrics.total("dollars") * 1e6 == pytest.approx(server.microdollars)
    assert len(rows) - len(priced_rows) == metrics.total("unpriced_calls") == server.unknown_count
    assert max(Counter((row["request_id"], row["stage"]) for row in rows).values()) == 1


def test_stream_closed_before_its_end_is_unpriced(gate_harness):
    gate_harness.write_config(ENABLE_LOG, toml_by_tier=PRICE_TOML)
    gate_harness.responses["strong"] = build_stream_response(encode_sse(*ANSWER_CHUNKS))
    with gate_harness.open_gate() as gate, gate.stream("Hello", bypass=True) as stream:
        next(iter(stream))
    assert gate.metrics.total("unpriced_calls", tier="strong") == 1
    assert [row["completion_tokens"] for row in gate_harness.read_log()] == [None]


@pytest.mark.parametrize(
    ("model", "expected_dollars"), [(None, 120e-6), ("strong", 120e-6), ("embedding-model", 0)]
)
def test_forwarded_call_is_priced_only_for_top_tier_model(gate_harness, model, expected_dollars):
    gate_harness.write_config(ENABLE_LOG, toml_by_tier=PRICE_TOML)
    gate = Gate(gate_harness.config_path, transport=gate_harness.transport)
    gate.select_application(RoutingOptions(), None).record_forwarded_call(TokenUsage(10, 2), model)
    asyncio.run(gate.aclose())
    assert gate.metrics.total("dollars") == pytest.approx(expected_dollars)
    assert gate.metrics.total("unpriced_calls") == (not expected_dollars)
    assert [row["requested_model"] for row in gate_harness.read_log()] == [model or "strong"]
