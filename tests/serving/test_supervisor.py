"""Run `cascade serve --workers 2` in front of a scripted server."""

import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress

import httpx
import psutil
import pytest
from helpers.gate import ENABLE_SHADOWS
from helpers.model_server import make_completion, run_scripted_server
from helpers.processes import wait_until
from helpers.proxy import COMPLETIONS_PATH, REQUEST_BODY
from helpers.router_files import write_router
from prometheus_client.parser import text_string_to_metric_families

from cascade.cli import main

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="workers require POSIX")


class Workers:
    """A supervisor process, with one keep-alive client for each of its two workers."""

    def __init__(self, process, stack):
        self.process = process
        self.base_url = process.stdout.readline().split()[-1].removesuffix("/v1")
        self._stack = stack
        self.connect_clients()

    def create_client(self):
        limits = httpx.Limits(keepalive_expiry=None)
        client = httpx.Client(base_url=self.base_url, verify=False, limits=limits, timeout=60)
        return self._stack.enter_context(client)

    def connect_clients(self):
        self.clients = {}
        workers = psutil.Process(self.process.pid).children()

        def connect_client():
            client = self.create_client()
            address = (
                client.get("/health").extensions["network_stream"].get_extra_info("client_addr")
            )
            for worker in workers:
                if any(each.raddr == address for each in worker.net_connections()):
                    self.clients[worker] = client
            return len(self.clients) == 2

        wait_until(connect_client)

    def send_to_each(self):
        return [
            client.post(COMPLETIONS_PATH, json=REQUEST_BODY) for client in self.clients.values()
        ]

    def read_counter(self, name, **labels):
        """Return the counter's total, as each worker reports it."""
        return {
            sum(
                sample.value
                for family in text_string_to_metric_families(client.get("/metrics").text)
                for sample in family.samples
                if sample.name == f"cascade_{name}_total"
                and labels.items() <= sample.labels.items()
            )
            for client in self.clients.values()
        }

    def replace_worker(self, worker):
        worker.kill()
        wait_until(lambda: not worker.is_running())
        wait_until(lambda: len(psutil.Process(self.process.pid).children()) == 2)
        wait_until(lambda: httpx.get(f"{self.base_url}/health").json()["workers"] == 2)
        self.connect_clients()


@contextmanager
def run_workers(gate_harness, respond):
    gate_harness.write_config(ENABLE_SHADOWS, "[serving]\nsample_rate = 1")
    command = [sys.executable, "-m", "cascade", "serve", "--port", "0", "--workers", "2"]
    with ExitStack() as stack:
        gate_harness.replace_base_urls(stack.enter_context(run_scripted_server(respond)))
        process = stack.enter_context(
            subprocess.Popen(
                command,
                cwd=gate_harness.directory,
                env=os.environ | {"TMPDIR": str(gate_harness.directory)},
                stdout=subprocess.PIPE,
                text=True,
            )
        )
        stack.callback(process.terminate)
        yield Workers(process, stack)


def list_reasons(responses):
    return [response.headers["x-cascade-reason"] for response in responses]


def test_workers_share_shadow_slot_and_metrics_across_replacement(gate_harness):
    unblocked, shadow_calls = threading.Event(), []

    def respond(body):
        if body["model"] == "strong":
            shadow_calls.append(body)
            unblocked.wait(60)
        return make_completion()

    with run_workers(gate_harness, respond) as workers:
        workers.send_to_each()  # the first worker takes the only slot
        wait_until(lambda: shadow_calls and len(gate_harness.read_log()) == 2)
        assert workers.read_counter("shadows", outcome="skipped") == {1}
        gate_harness.config_path.write_text("not TOML")  # a replacement does not read it
        workers.replace_worker(next(iter(workers.clients)))
        workers.send_to_each()
        wait_until(lambda: len(shadow_calls) == 2)
        assert workers.read_counter("shadows", outcome="skipped") == {2}
        assert workers.read_counter("requests") == {4}
        unblocked.set()
    assert workers.process.returncode == -signal.SIGTERM
    stages = Counter(row["stage"] for row in gate_harness.read_log())
    assert stages == {"local_fast": 4, "local_strong": 1}


def test_workers_share_router_and_circuit_and_exit_with_supervisor(gate_harness):
    failing_models = set()

    def respond(body):
        return (503, {}) if body["model"] in failing_models else make_completion()

    with run_workers(gate_harness, respond) as workers:
        assert list_reasons(workers.send_to_each()) == ["confident"] * 2
        write_router(gate_harness.get_router_path(), theta=0.01)
        assert list_reasons(workers.send_to_each()) == ["uncertain"] * 2
        failing_models.add("fast")
        reasons = list_reasons(workers.send_to_each() + workers.send_to_each())
        assert reasons == ["failed"] * 3 + ["circuit_open"]
        for client in workers.clients.values():
            assert client.get("/health").json()["routers"] == {"fast": "circuit_open"}
        workers.process.kill()
        wait_until(lambda: not any(map(is_alive, workers.clients)))


def test_late_worker_gets_its_share_of_keep_alive_connections(gate_harness):
    with run_workers(gate_harness, lambda body: make_completion()) as workers:
        late_worker = next(iter(workers.clients))
        clients = [workers.create_client() for _ in range(12)]

        def count_late_worker_clients():
            streams = [client.get("/health").extensions["network_stream"] for client in clients]
            addresses = {each.raddr for each in late_worker.net_connections()}
            return sum(
                stream.get_extra_info("socket").fileno() != -1
                and stream.get_extra_info("client_addr") in addresses
                for stream in streams
            )

        late_worker.suspend()
        try:
            for client in clients:
                client.get("/health")
        finally:
            late_worker.resume()
        wait_until(lambda: count_late_worker_clients() >= 3)


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def test_serve_rejects_invalid_worker_count(gate_harness, capsys):
    assert main(["serve", "--config", str(gate_harness.config_path), "--workers", "0"]) == 2
    assert "--workers must be from 1 to 256; got 0" in capsys.readouterr().err


def test_serve_with_workers_reports_invalid_config_once(gate_harness, capsys):
    gate_harness.write_config(tiers=["fast"])
    arguments = [
        "serve",
        "--config",
        str(gate_harness.config_path),
        "--port",
        "0",
        "--workers",
        "2",
    ]
    assert main(arguments) == 3
    assert capsys.readouterr().err.count("needs two tiers") == 1
