"""Run the gate and the proxy against scripted tiers."""

import asyncio
import inspect
import json
import re
import socket
import threading
from contextlib import contextmanager

import httpx
import msgspec
import uvicorn
from helpers.files import read_rows
from helpers.model_server import make_completion
from helpers.processes import wait_until
from helpers.router_files import write_router

from cascade.router.scope import RequestContext, learn_scope
from cascade.serving import BlockingGate, Gate, create_app

LOW_UNCERTAINTY, HIGH_UNCERTAINTY = 0.1, 0.9  # below and above the default router's threshold
ENABLE_LOG = 'ucci_observations = "live.jsonl"\n'
ENABLE_SHADOWS = ENABLE_LOG + "ucci_shadow_strong = true\n"
THREE_TIERS = ("fast", "strong", "cloud")
MESSAGES = [{"role": "user", "content": "Hello"}]
CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    *MESSAGES,
    {"role": "assistant", "content": "Hi"},
    {"role": "user", "content": "Bye"},
]
TOOLS = [{"type": "function", "function": {"name": "look_up", "parameters": {}}}]


def encode_sse(*chunks, done=True):
    events = [f"data: {json.dumps(chunk)}\n\n" for chunk in chunks]
    return ("".join(events) + "data: [DONE]\n\n" * done).encode()


def build_chunk(content=None, finish_reason=None, model="strong", **delta_fields):
    delta = {"content": content, **delta_fields}
    choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
    return {"id": "c1", "object": "chat.completion.chunk", "model": model, "choices": [choice]}


def build_stream_response(content):
    return httpx.Response(200, content=content, headers={"content-type": "text/event-stream"})


ANSWER_CHUNKS = [build_chunk("card"), build_chunk(" lost"), build_chunk(None, "stop")]


async def wait_for_event(event):
    """Wait for a `threading.Event` without blocking the event loop."""
    while not event.is_set():
        await asyncio.sleep(0.002)


class GateHarness:
    """A config in `directory` whose tiers are mocked. Each tier's model has the tier's name.

    `responses[tier]` scripts a tier. It is a value of u (None: no logprobs), a completion, an
    `httpx.Response`, or a sync or async function from the request body to one of these.
    """

    def __init__(self, directory):
        self.directory = directory
        self.config_path = directory / "inference.toml"
        self.log_path = directory / "live.jsonl"
        self.responses = {}
        self.requests = []
        self.transport = httpx.MockTransport(self._handle_request)
        self.write_config()

    def write_config(
        self,
        router_toml="",
        extra_toml="",
        *,
        tiers=("fast", "strong"),
        tiers_with_router=None,
        toml_by_tier=None,
    ):
        """Write the config, and a router file for `tiers_with_router` (default: all but the top).

        `router_toml` goes under [router], `toml_by_tier[name]` under [tiers.name], and
        `extra_toml` at the end of the file.
        """
        for name in tiers[:-1] if tiers_with_router is None else tiers_with_router:
            write_router(self.get_router_path(name))
            router_toml += f'\nucci_{name}_router = "{name}.json"'
        tier_tables = [
            f'[tiers.{name}]\nbase_url = "http://{name}.test/v1"\nmodel = "{name}"\n'
            + (toml_by_tier or {}).get(name, "")
            for name in tiers
        ]
        self.config_path.write_text("\n".join(["[router]", router_toml, *tier_tables, extra_toml]))

    def replace_base_urls(self, base_url):
        """Point all tiers at a local server, for a gate that cannot use `self.transport`."""
        config_text = self.config_path.read_text()
        self.config_path.write_text(re.sub(r"http://\w+\.test/v1", base_url, config_text))

    def get_router_path(self, tier="fast"):
        return self.directory / f"{tier}.json"

    def write_fit_metadata(self, tier="fast", **metadata):
        write_router(self.get_router_path(tier), fit=metadata)

    def write_logged_scope(self, **overrides):
        """Give the fast router the scope of a two-tier dry run's log, and clear `requests`."""
        rows = {(row["request_id"], row["stage"]): row for row in self.read_log()}
        sample = [
            (
                RequestContext(
                    row["system_prompt"],
                    row["request_settings"],
                    rows[request_id, "local_strong"]["request_settings"],
                ),
                100,
            )
            for (request_id, stage), row in rows.items()
            if stage == "local_fast"
        ]
        scope = msgspec.to_builtins(learn_scope(sample))
        write_router(self.get_router_path(), fit={"scope": scope}, **overrides)
        self.requests.clear()

    def open_gate(self, **gate_options):
        return BlockingGate(self.config_path, transport=self.transport, **gate_options)

    def send_request(self, /, messages="Hello", **options):
        """Send one request through a new gate, close the gate, and return the `GateResult`."""
        with self.open_gate() as gate:
            return gate.complete(messages, **options)

    def read_stream(self, **options):
        """Stream one request through a new gate, close the gate, and return all chunks."""
        with self.open_gate() as gate, gate.stream("Hello", **options) as stream:
            return list(stream)

    def block_tier(self, tier):
        """Make `tier` respond only once the returned `threading.Event` is set."""
        unblocked = threading.Event()

        async def respond_when_unblocked(body):
            await wait_for_event(unblocked)
            return LOW_UNCERTAINTY

        self.responses[tier] = respond_when_unblocked
        return unblocked

    @contextmanager
    def run_proxy(self, **gate_options):
        """Serve `self.proxy_gate` on a free loopback port, and yield the base URL."""
        self.proxy_gate = Gate(self.config_path, transport=self.transport, **gate_options)
        app = create_app(self.proxy_gate)
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, loop="asyncio", ws="none"))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
            thread.start()
            try:
                wait_until(lambda: server.started)
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.should_exit = True
                thread.join()

    @property
    def called_tiers(self):
        return [request.url.host.removesuffix(".test") for request in self.requests]

    def get_request_body(self, tier):
        """Return the body of the first request that `tier` received."""
        return json.loads(self.requests[self.called_tiers.index(tier)].content)

    def read_log(self):
        return read_rows(self.log_path)

    def read_logged_texts(self):
        """Return the stage, prompt and answer of each row."""
        return [(row["stage"], row["prompt"], row["answer"]) for row in self.read_log()]

    async def _handle_request(self, request):
        self.requests.append(request)
        tier = request.url.host.removesuffix(".test")
        response = self.responses.get(tier, LOW_UNCERTAINTY)
        if callable(response):
            response = response(json.loads(request.content))
        if inspect.isawaitable(response):
            response = await response
        if response is None or isinstance(response, float):
            response = make_completion(f"from {tier}", response, model=tier)
        if isinstance(response, httpx.Response):
            return response
        return httpx.Response(200, json=response)
