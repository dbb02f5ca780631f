import httpx
import pytest
from helpers.gate import HIGH_UNCERTAINTY
from helpers.proxy import (
    COMPLETIONS_PATH,
    REQUEST_BODY,
    assert_request_rejected,
    create_openai_client,
)
from prometheus_client.parser import text_string_to_metric_families


def test_models_lists_cascade_and_top_tier(gate_harness):
    with gate_harness.run_proxy() as base_url, create_openai_client(base_url) as client:
        assert [model.id for model in client.models.list()] == ["cascade", "strong", "auto"]


def test_models_retrieves_any_name(gate_harness):
    with gate_harness.run_proxy() as base_url, create_openai_client(base_url) as client:
        assert client.models.retrieve("org/name").id == "org/name"


def test_metrics_report_requests_and_cost(gate_harness):
    gate_harness.write_config(toml_by_tier={"strong": "price_input = 2\nprice_output = 10"})
    with gate_harness.run_proxy() as base_url:
        httpx.post(base_url + COMPLETIONS_PATH, json=REQUEST_BODY | {"stream": True})
        gate_harness.responses["fast"] = HIGH_UNCERTAINTY
        httpx.post(base_url + COMPLETIONS_PATH, json=REQUEST_BODY)
        families = text_string_to_metric_families(httpx.get(f"{base_url}/metrics").text)
    values = {
        (sample.name, *sorted(sample.labels.values())): sample.value
        for family in families
        for sample in family.samples
    }
    assert values["cascade_requests_total", "confident", "fast"] == 1
    assert values["cascade_request_seconds_count", "strong"] == 1
    assert values["cascade_dollars_total", "serving", "strong"] == pytest.approx(40e-6)
    assert values["cascade_unpriced_calls_total", "fast", "serving"] == 2


def test_health_is_ok_with_valid_router(gate_harness):
    with gate_harness.run_proxy() as base_url:
        health = httpx.get(f"{base_url}/health").json()
    assert health.items() >= {"status": "ok", "dry_run": False}.items()
    assert health["routers"] == {"fast": "active"}


def test_health_is_degraded_after_router_is_deleted(gate_harness):
    with gate_harness.run_proxy() as base_url:
        gate_harness.get_router_path().unlink()
        health = httpx.get(f"{base_url}/health").json()
    assert (health["status"], health["routers"]) == ("degraded", {"fast": "router_missing"})


def test_app_rejects_unknown_path(gate_harness):
    assert_request_rejected(gate_harness, 404, url="/chat/completions", json=REQUEST_BODY)


def test_app_rejects_cors_preflight(gate_harness):
    headers = {"origin": "https://page.test"}
    assert_request_rejected(gate_harness, 405, method="OPTIONS", headers=headers)
