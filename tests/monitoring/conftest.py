import pytest
from helpers.files import write_rows
from helpers.synthetic_data import PRICED, add_token_counts, fit_rows, make_rows

from cascade.monitoring.guarantee_check import monitor


@pytest.fixture(scope="session")
def fitted_rows():
    return [row | {"request_id": row["id"], "system_prompt": ""} for row in make_rows()]


@pytest.fixture(scope="session")
def router_path(tmp_path_factory, fitted_rows):
    (path,) = fit_rows(fitted_rows).export(tmp_path_factory.mktemp("fit") / "router.json")
    return path


@pytest.fixture(scope="session")
def priced_router_path(tmp_path_factory):
    """A router in dollars. In its fit, the large model wrote 35 tokens and the small one 10."""
    rows = [add_token_counts(row, 100, 10) | {"large_completion_tokens": 35} for row in make_rows()]
    (path,) = fit_rows(rows, **PRICED).export(tmp_path_factory.mktemp("fit") / "router.json")
    return path


@pytest.fixture
def monitor_rows(tmp_path, monkeypatch):
    """Return a function that monitors a list of rows, by default without a config."""
    monkeypatch.chdir(tmp_path)
    return lambda rows, router_path: monitor(write_rows(tmp_path / "log.jsonl", rows), router_path)
