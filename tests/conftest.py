import pytest
from helpers.dollars import CliHarness
from helpers.gate import GateHarness
from helpers.llama import run_llama_server


@pytest.fixture(scope="session")
def llama_url():
    """The base URL of a real llama-server that serves SmolLM2-135M-Instruct as smollm2-135m."""
    with run_llama_server() as base_url:
        yield base_url


@pytest.fixture
def gate_harness(tmp_path, monkeypatch):
    monkeypatch.delenv("CASCADE_API_KEY", raising=False)
    return GateHarness(tmp_path)


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    (tmp_path / "home").mkdir()
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    working_directory = tmp_path / "định tuyến #1?"
    working_directory.mkdir()
    monkeypatch.chdir(working_directory)
    harness = CliHarness(working_directory, capsys)
    yield harness
    for router in harness.routers:
        router.close()
