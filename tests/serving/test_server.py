import asyncio
import gc
import socket
import subprocess
import sys
import tomllib
from unittest.mock import Mock

import httpx
import uvicorn
from helpers.model_server import make_completion, run_scripted_server
from helpers.proxy import COMPLETIONS_PATH, REQUEST_BODY

from cascade.cli import main
from cascade.serving import server, worker


def test_serve_rejects_public_host_without_key(gate_harness, capsys):
    assert main(["serve", "--config", str(gate_harness.config_path), "--host", "0.0.0.0"]) == 2
    assert "CASCADE_API_KEY" in capsys.readouterr().err


def test_serve_rejects_port_in_use(gate_harness, capsys):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert main(["serve", "--config", str(gate_harness.config_path), "--port", str(port)]) == 3
    assert "another port" in capsys.readouterr().err


def test_run_server_parses_config_once(gate_harness, monkeypatch):
    statuses = []

    async def send_requests(app):
        async with (
            app.router.lifespan_context(app),
            httpx.AsyncClient(
                transport=httpx.ASGITransport(app), base_url="http://localhost"
            ) as client,
        ):
            for model in ("cascade", "auto"):
                response = await client.post(COMPLETIONS_PATH, json=REQUEST_BODY | {"model": model})
                statuses.append(response.status_code)

    parse_toml = Mock(wraps=tomllib.loads)
    monkeypatch.setattr(tomllib, "loads", parse_toml)
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(
        uvicorn.Server, "run", lambda self: asyncio.run(send_requests(self.config.app))
    )
    prices = "price_input = 1\nprice_output = 1"
    gate_harness.write_config(toml_by_tier={"fast": prices, "strong": prices}, tiers_with_router=())
    with run_scripted_server(lambda body: make_completion()) as base_url:
        gate_harness.replace_base_urls(base_url)
        server.run_server(gate_harness.config_path, port=0)
    assert statuses == [200, 200]
    assert parse_toml.call_count == 1


def test_server_imports_no_analysis_library():
    code = "import sys, cascade.serving.server, cascade.gate.blocking_gate; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pandas", "sklearn", "matplotlib", "IPython", "numpy"} & set(modules)


def test_serve_finds_config_in_parent_and_ignores_demo_router(gate_harness, monkeypatch):
    directory = gate_harness.directory
    for name in ("notebooks", "reports"):
        (directory / name).mkdir()
    gate_harness.get_router_path().rename(directory / "reports" / "demo-router.json")
    gates = []
    monkeypatch.chdir(directory / "notebooks")
    monkeypatch.setattr(gc, "freeze", lambda: None)
    monkeypatch.setattr(worker, "create_app", gates.append)
    monkeypatch.setattr(uvicorn.Server, "run", lambda self: None)
    assert main(["serve", "--port", "0"]) == 0
    assert gates[0].get_health()["fast"].forced_reason == "router_missing"
