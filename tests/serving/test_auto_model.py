import sqlite3
from contextlib import closing

import httpx
import pytest
from helpers.dollars import TASK, format_model_table
from helpers.gate import (
    ENABLE_LOG,
    HIGH_UNCERTAINTY,
    build_chunk,
    build_stream_response,
    encode_sse,
)
from helpers.model_server import make_completion
from helpers.router_files import build_savings_keys, write_router

from cascade.dollars import DollarRouter, cooldowns
from cascade.dollars.oracle import background_writer

PRICES = {
    "fast": "price_input = 1\nprice_output = 1",
    "strong": "price_input = 10\nprice_output = 10",
}


def post_task(base_url, task, *, headers=None, **options):
    body = {"model": "auto", "messages": [{"role": "user", "content": task}], **options}
    return httpx.post(f"{base_url}/v1/chat/completions", json=body, headers=headers)


def read_runs(gate_harness):
    with DollarRouter(gate_harness.config_path) as router:
        return router.run_store.list_runs()


@pytest.fixture
def priced_harness(gate_harness):
    """Two priced tiers and no router file, so each tier is a candidate."""
    gate_harness.write_config(ENABLE_LOG, toml_by_tier=PRICES, tiers_with_router=())
    return gate_harness


def test_auto_calls_chosen_model_and_records_cost(priced_harness):
    usage = {"choices": [], "usage": {"prompt_tokens": 30, "completion_tokens": 5}}
    stream = encode_sse(build_chunk("plan", "stop"), usage)
    priced_harness.responses["strong"] = build_stream_response(stream)
    with priced_harness.run_proxy() as base_url:
        responses = [
            post_task(base_url, "translate this"),
            post_task(base_url, "design a database", stream=True),
        ]
    chosen_models = [response.headers["x-cascade-model"] for response in responses]
    assert chosen_models == priced_harness.called_tiers
    assert [(run.model, run.cost, run.success) for run in read_runs(priced_harness)] == [
        ("fast", 12e-6, None),
        ("strong", 350e-6, None),
    ]
    assert priced_harness.read_logged_texts() == [("usage:auto", None, None)] * 2


def test_outcomes_endpoint_records_outcome(priced_harness):
    with priced_harness.run_proxy() as base_url:
        run_id = int(post_task(base_url, "translate this").headers["x-cascade-prediction"])
        body = {"prediction": run_id, "success": False}
        response = httpx.post(f"{base_url}/v1/outcomes", json=body)
    assert (response.status_code, response.json()) == (200, body)
    assert [(run.cost, run.success) for run in read_runs(priced_harness)] == [(12e-6, False)]


@pytest.mark.parametrize(
    ("body", "headers", "expected_status"),
    [
        ({"prediction": 1, "success": "yes"}, {}, 400),
        ({"prediction": 99, "success": True}, {}, 404),
        ({"prediction": 1, "success": True}, {"origin": "https://page.test"}, 403),
    ],
)
def test_outcomes_endpoint_rejects_invalid_request(priced_harness, body, headers, expected_status):
    with priced_harness.run_proxy() as base_url:
        post_task(base_url, "translate this")
        response = httpx.post(f"{base_url}/v1/outcomes", json=body, headers=headers)
    assert response.status_code == expected_status
    assert [run.success for run in read_runs(priced_harness)] == [None]


def test_auto_records_server_error_without_outcome(priced_harness):
    priced_harness.responses = dict.fromkeys(PRICES, httpx.Response(503))
    with priced_harness.run_proxy() as base_url:
        assert post_task(base_url, "translate this").status_code == 503
    assert [(run.status, run.success) for run in read_runs(priced_harness)] == [("error", None)]


def test_auto_bills_both_tiers_of_escalated_cascade(gate_harness):
    gate_harness.write_config(toml_by_tier=PRICES, extra_toml="[dollars.cascades.cascade]")
    gate_harness.write_fit_metadata(validation={"kept_share": 0.9})
    gate_harness.responses["fast"] = HIGH_UNCERTAINTY
    with gate_harness.run_proxy() as base_url:
        assert post_task(base_url, "design a database").headers["x-cascade-model"] == "cascade"
    (run,) = read_runs(gate_harness)
    assert (run.is_escalated, run.cost) == (True, pytest.approx(132e-6))


@pytest.mark.parametrize(("is_enabled", "expected"), [(True, "cascade"), (False, "strong")])
def test_auto_never_serves_gated_tier_directly(gate_harness, is_enabled, expected):
    gate_harness.write_config(f"enabled = {str(is_enabled).lower()}", toml_by_tier=PRICES)
    gate_harness.write_fit_metadata(validation={"kept_share": 0.9})
    gate_harness.responses["fast"] = HIGH_UNCERTAINTY
    with gate_harness.run_proxy() as base_url:
        assert post_task(base_url, "translate this").headers["x-cascade-model"] == expected
    assert gate_harness.called_tiers[-1] == "strong"


def test_outcomes_endpoint_returns_503_for_database_error(priced_harness):
    oracle_path = priced_harness.config_path.parent / "data" / "oracle.sqlite"
    oracle_path.parent.mkdir(exist_ok=True)
    oracle_path.write_text("This is not a SQLite database.")
    with priced_harness.run_proxy() as base_url:
        response = httpx.post(f"{base_url}/v1/outcomes", json={"prediction": 1, "success": True})
    assert response.status_code == 503


def test_auto_without_prices_names_missing_key(gate_harness):
    gate_harness.write_config(ENABLE_LOG)
    with gate_harness.run_proxy() as base_url:
        response = post_task(base_url, "translate this")
    assert response.status_code == 400
    assert "price_input" in response.json()["error"]["message"]


def test_auto_in_dry_run_serves_top_tier(gate_harness):
    gate_harness.write_config(ENABLE_LOG)
    with gate_harness.run_proxy(dry_run=True) as base_url:
        assert post_task(base_url, "translate this").headers["x-cascade-tier"] == "strong"


@pytest.mark.parametrize(("task", "expected"), [(TASK, "fast"), ("design a cache", "cascade")])
def test_auto_selects_among_models_with_server_and_own_cascade(gate_harness, task, expected):
    model_tables = (
        format_model_table("fast", None)
        + format_model_table("strong", None, 2)
        + format_model_table("unreachable", 0.01, 2)
    )
    gate_harness.write_config(toml_by_tier=PRICES, extra_toml=model_tables)
    gate_harness.write_fit_metadata(validation={"kept_share": 0.8})
    with gate_harness.run_proxy() as base_url:
        assert post_task(base_url, task).headers["x-cascade-model"] == expected


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("status", "expected_unpriced_count"), [(503, 0), (429, 0), (500, 1)])
def test_auto_fails_over_and_bills_both_calls(
    priced_harness, stream, status, expected_unpriced_count
):
    priced_harness.responses["fast"] = httpx.Response(status)
    with priced_harness.run_proxy() as base_url:
        response = post_task(base_url, TASK, stream=stream)
        httpx.post(f"{base_url}/v1/outcomes", json={"prediction": 1, "success": False})
    assert "from strong" in response.text
    assert response.headers["x-cascade-model"] == "strong"
    assert response.headers["x-cascade-failovers"] == "fast"
    (run,) = read_runs(priced_harness)
    assert (run.model, run.success, run.cost) == ("strong", False, pytest.approx(120e-6))
    assert run.unpriced_call_count == expected_unpriced_count


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("responses", {"input": TASK}),
        ("messages", {"messages": [{"role": "user", "content": TASK}], "max_tokens": 9}),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_auto_fails_over_on_every_api(priced_harness, path, body, stream):
    priced_harness.responses["fast"] = httpx.Response(503)
    with priced_harness.run_proxy() as base_url:
        body = body | {"model": "auto", "stream": stream}
        assert "from strong" in httpx.post(f"{base_url}/v1/{path}", json=body).text
    assert [(run.category, run.cost) for run in read_runs(priced_harness)] == [("fix", 120e-6)]


@pytest.mark.parametrize(
    ("code", "expected_status"),
    [
        (None, 400),
        ("content_filter", 400),
        ("context_length_exceeded", 200),
        ("budget_exceeded", 200),
    ],
)
def test_auto_fails_over_on_400_only_if_request_is_not_at_fault(
    priced_harness, code, expected_status
):
    priced_harness.responses["fast"] = httpx.Response(400, json={"error": {"code": code}})
    with priced_harness.run_proxy() as base_url:
        assert post_task(base_url, TASK).status_code == expected_status


def test_auto_does_not_fail_over_below_capability_floor(priced_harness):
    priced_harness.responses["strong"] = httpx.Response(503)
    with priced_harness.run_proxy() as base_url:
        assert post_task(base_url, "design a cache").status_code == 503
    assert priced_harness.called_tiers == ["strong"]


def test_auto_does_not_fail_over_after_first_chunk(priced_harness):
    stream = encode_sse(build_chunk("half"), done=False)
    priced_harness.responses["fast"] = build_stream_response(stream)
    with priced_harness.run_proxy() as base_url:
        assert '"error"' in post_task(base_url, TASK, stream=True).text
    assert priced_harness.called_tiers == ["fast"]
    (run,) = read_runs(priced_harness)
    assert (run.status, run.unpriced_call_count) == ("error", 1)


@pytest.mark.parametrize(
    ("cooldown_seconds", "expected"),
    [(60, ["fast", "strong", "strong"]), (0, ["fast", "strong", "fast", "strong"])],
)
def test_auto_postpones_candidate_after_timeout(
    priced_harness, monkeypatch, cooldown_seconds, expected
):
    def time_out(body):
        raise httpx.ReadTimeout("")

    monkeypatch.setattr(cooldowns, "COOLDOWN_SECONDS", cooldown_seconds)
    priced_harness.responses["fast"] = time_out
    with priced_harness.run_proxy() as base_url:
        assert [post_task(base_url, TASK).status_code for _ in range(2)] == [200, 200]
    assert priced_harness.called_tiers == expected
    assert [run.model for run in read_runs(priced_harness)] == ["strong", "strong"]


def test_auto_metrics_count_by_model(priced_harness):
    priced_harness.responses["fast"] = httpx.Response(500)
    with priced_harness.run_proxy() as base_url:
        post_task(base_url, TASK)
    get_total = priced_harness.proxy_gate.metrics.total
    assert get_total("auto_requests", model="fast", outcome="failed_over") == 1
    assert get_total("auto_requests", model="strong", outcome="answered") == 1
    assert get_total("auto_unpriced_calls", model="fast") == 1
    assert get_total("auto_tokens", model="strong") == 12
    assert get_total("auto_dollars", model="strong") == pytest.approx(120e-6)


def test_auto_bills_small_call_of_failed_cascade(gate_harness):
    gate_harness.write_config(toml_by_tier=PRICES)
    gate_harness.write_fit_metadata(validation={"kept_share": 0.9})
    gate_harness.responses = {"fast": HIGH_UNCERTAINTY, "strong": httpx.Response(503)}
    with gate_harness.run_proxy() as base_url:
        assert post_task(base_url, TASK).status_code == 503
    assert [run.known_cost for run in read_runs(gate_harness)] == [12e-6]


def test_auto_bills_shadow_call_that_outlives_request(gate_harness):
    router_toml = f"{ENABLE_LOG}\nucci_shadow_strong = true"
    gate_harness.write_config(router_toml, "[serving]\nsample_rate = 1", toml_by_tier=PRICES)
    gate_harness.write_fit_metadata(validation={"kept_share": 0.9})
    unblocked = gate_harness.block_tier("strong")
    with gate_harness.run_proxy() as base_url:
        assert "from fast" in post_task(base_url, TASK).text
        unblocked.set()
    (run,) = read_runs(gate_harness)
    assert (run.is_escalated, run.cost) == (False, pytest.approx(132e-6))


@pytest.mark.parametrize(("category", "expected_status"), [("design", 200), ("desing", 400)])
def test_category_header_overrides_keywords(priced_harness, category, expected_status):
    with priced_harness.run_proxy() as base_url:
        response = post_task(base_url, TASK, headers={"x-cascade-category": category})
    assert response.status_code == expected_status
    assert priced_harness.called_tiers == (["strong"] if expected_status == 200 else [])


def test_auto_with_bypass_header_serves_top_tier(priced_harness):
    with priced_harness.run_proxy() as base_url:
        post_task(base_url, TASK, headers={"x-cascade-bypass": "true"})
    assert (priced_harness.called_tiers, read_runs(priced_harness)) == (["strong"], [])


@pytest.mark.parametrize(
    ("journal_mode", "lock_script"),
    [("WAL", "BEGIN EXCLUSIVE"), ("DELETE", "BEGIN; SELECT * FROM runs")],
)
def test_auto_answers_while_oracle_is_locked(
    priced_harness, monkeypatch, journal_mode, lock_script
):
    monkeypatch.setattr(background_writer, "_STALL_SECONDS", 0.05)
    with DollarRouter(priced_harness.config_path) as router:
        router.route(TASK)
    with (
        priced_harness.run_proxy() as base_url,
        closing(sqlite3.connect(router.run_store.path)) as connection,
    ):
        connection.executescript(f"PRAGMA journal_mode = {journal_mode}; {lock_script}")
        responses = [post_task(base_url, TASK) for _ in range(2)]
    assert [response.status_code for response in responses] == [200, 200]
    assert "x-cascade-prediction" not in responses[0].headers
    assert [run.cost for run in read_runs(priced_harness)] == [None, 12e-6, 12e-6]


@pytest.mark.parametrize(
    ("task", "expected_cost", "is_escalated"), [("fix it", 36e-6, False), (TASK, 120e-6, True)]
)
def test_auto_bills_verifier_unless_pre_routed(gate_harness, task, expected_cost, is_escalated):
    verifier_toml = (
        '[fit]\nverifier = "second"\n[candidates.second]\nbase_url = "http://second.test/v1"\n'
        'model = "second"\nprice_input = 2\nprice_output = 2'
    )
    gate_harness.write_config(extra_toml=verifier_toml, toml_by_tier=PRICES)
    keys = build_savings_keys(pre_routed_length=20, verifier={"name": "second", "model": "second"})
    write_router(gate_harness.get_router_path(), **keys, fit={"validation": {"kept_share": 1}})
    gate_harness.responses["second"] = make_completion("from fast", model="second")
    with gate_harness.run_proxy() as base_url:
        post_task(base_url, task)
    (run,) = read_runs(gate_harness)
    assert (run.cost, run.is_escalated) == (pytest.approx(expected_cost), is_escalated)
    assert run.predicted_cost == pytest.approx(run.predicted_tokens.total * 3e-6)
