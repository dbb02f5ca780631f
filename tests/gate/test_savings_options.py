"""The gate applies a router's pre-router, token cap and verifier."""

import asyncio

import httpx
import pytest
from helpers.gate import ENABLE_LOG, ENABLE_SHADOWS, THREE_TIERS
from helpers.model_server import make_completion
from helpers.router_files import build_savings_keys, write_router

from cascade.gate.tiers import client
from cascade.gate.tiers.circuit_breaker import FAILURE_THRESHOLD

LONG_PROMPT = "A prompt of more than twenty characters"
TOKEN_CAP = 50
CANDIDATE_TOML = '[candidates.second]\nbase_url = "http://second.test/v1"\nmodel = "second"\n'
VERIFIER_TOML = CANDIDATE_TOML + '[fit]\nverifier = "second"\n'
VERIFIER = {"name": "second", "model": "second"}


def configure_gate(gate_harness, router_toml=ENABLE_LOG, extra_toml="", **options):
    gate_harness.write_config(router_toml, extra_toml)
    write_router(gate_harness.get_router_path(), **build_savings_keys(**options))


def read_rows_by_stage(gate_harness):
    rows = gate_harness.read_log()
    assert len({row["stage"] for row in rows}) == len(rows)
    return {row["stage"]: row for row in rows}


def script_reply_length(gate_harness, token_count):
    """Make the fast tier write `token_count` tokens, or as many as the request allows."""

    def respond(body):
        count = min(token_count, body["max_tokens"])
        finish_reason = "length" if count < token_count else "stop"
        usage = {"prompt_tokens": 10, "completion_tokens": count}
        return make_completion(model="fast", finish_reason=finish_reason) | {"usage": usage}

    gate_harness.responses["fast"] = respond


@pytest.mark.parametrize(
    ("prompt", "expected_reason", "expected_tiers"),
    [("Hello", "confident", {"fast", "second"}), (LONG_PROMPT, "pre_routed", {"strong"})],
)
def test_pre_router_skips_small_model_and_verifier(
    gate_harness, prompt, expected_reason, expected_tiers
):
    configure_gate(gate_harness, extra_toml=VERIFIER_TOML, pre_routed_length=20, verifier=VERIFIER)
    gate_harness.responses["second"] = make_completion("from fast", model="second")
    assert gate_harness.send_request(prompt).route.reason == expected_reason
    assert set(gate_harness.called_tiers) == expected_tiers


def test_pre_routed_request_logs_free_row(gate_harness):
    configure_gate(gate_harness, pre_routed_length=20)
    gate_harness.send_request(LONG_PROMPT)
    row = read_rows_by_stage(gate_harness)["local_fast"]
    assert (row["gate_reason"], row["escalated"], row["answer"]) == ("pre_routed", True, None)
    assert (row["prompt_tokens"], row["completion_tokens"]) == (0, 0)


def test_pre_routed_request_goes_to_next_gated_tier(gate_harness):
    gate_harness.write_config(tiers=THREE_TIERS)
    write_router(gate_harness.get_router_path(), **build_savings_keys(pre_routed_length=20))
    trace = gate_harness.send_request(LONG_PROMPT).route
    assert (trace.tier, trace.escalations) == ("strong", {"fast": "pre_routed"})


@pytest.mark.parametrize("dry_run", [False, True])
def test_sampled_pre_routed_request_is_recorded_after_answer(gate_harness, dry_run):
    configure_gate(
        gate_harness, ENABLE_SHADOWS, VERIFIER_TOML, pre_routed_length=20, verifier=VERIFIER
    )
    unblocked = gate_harness.block_tier("fast")
    with gate_harness.open_gate(dry_run=dry_run) as gate:
        assert gate.complete(LONG_PROMPT).text == "from strong"
        unblocked.set()
    rows = read_rows_by_stage(gate_harness)
    assert {stage: (row["answer"], row["sampled"]) for stage, row in rows.items()} == {
        "local_fast": ("from fast", True),
        "candidate:second": ("from second", True),
        "local_strong": ("from strong", True),
    }
    assert rows["local_fast"]["gate_reason"] == "pre_routed"
    assert gate.metrics.total("escalations", reason="pre_routed") == 1


@pytest.mark.parametrize("router_toml", [ENABLE_LOG, ENABLE_SHADOWS])
@pytest.mark.parametrize(
    ("token_count", "expected_reason"),
    [(TOKEN_CAP - 1, "confident"), (TOKEN_CAP, "token_cap"), (TOKEN_CAP + 1, "token_cap")],
)
def test_token_cap_decides_alike_whether_or_not_sampled(
    gate_harness, router_toml, token_count, expected_reason
):
    configure_gate(gate_harness, router_toml, token_cap=TOKEN_CAP)
    script_reply_length(gate_harness, token_count)
    assert gate_harness.send_request().route.reason == expected_reason


@pytest.mark.parametrize(
    ("router_toml", "expected_answer", "expected_count"),
    [(ENABLE_LOG, None, TOKEN_CAP), (ENABLE_SHADOWS, "yes", 500)],
)
def test_token_cap_cuts_only_unsampled_answer(
    gate_harness, router_toml, expected_answer, expected_count
):
    configure_gate(gate_harness, router_toml, token_cap=TOKEN_CAP)
    script_reply_length(gate_harness, 500)
    gate_harness.send_request()
    row = read_rows_by_stage(gate_harness)["local_fast"]
    assert (row["answer"], row["completion_tokens"]) == (expected_answer, expected_count)
    assert "max_tokens" not in gate_harness.get_request_body("strong")


def test_token_cap_does_not_raise_client_limit(gate_harness):
    configure_gate(gate_harness, token_cap=TOKEN_CAP)
    script_reply_length(gate_harness, 500)
    assert gate_harness.send_request(max_completion_tokens=7).route.reason == "truncated"
    assert gate_harness.get_request_body("fast")["max_tokens"] == 7


def test_token_cap_applies_to_cut_answer_without_usage(gate_harness):
    configure_gate(gate_harness, token_cap=TOKEN_CAP)
    gate_harness.responses["fast"] = make_completion(finish_reason="length") | {"usage": None}
    assert gate_harness.send_request().route.reason == "token_cap"


@pytest.mark.parametrize(
    ("response", "expected_reason"),
    [
        (make_completion("from fast", None, model="second"), "confident"),
        (make_completion("another answer", model="second"), "uncertain"),
        (make_completion("from fast", model="another-model"), "other_verifier"),
        (make_completion("from fast", model="second", finish_reason="length"), "verifier_failed"),
        (make_completion("", model="second"), "verifier_failed"),
        (httpx.Response(500), "verifier_failed"),
    ],
)
def test_verifier_answer_determines_reason(gate_harness, response, expected_reason):
    configure_gate(gate_harness, extra_toml=CANDIDATE_TOML, verifier=VERIFIER)
    gate_harness.responses["second"] = response
    assert gate_harness.send_request().route.reason == expected_reason


@pytest.mark.parametrize(
    ("prompt", "token_count", "verifier_response", "expected_reason"),
    [
        ("Hello", 1, make_completion(model="second"), "confident"),
        ("Hello", 1, make_completion("another answer", model="second"), "uncertain"),
        ("Hello", 1, httpx.Response(500), "verifier_failed"),
        ("Hello", 500, make_completion(model="second"), "token_cap"),
        (LONG_PROMPT, 1, None, "pre_routed"),
    ],
)
def test_stream_gets_same_decision_and_rows_as_unstreamed_request(
    gate_harness, prompt, token_count, verifier_response, expected_reason
):
    options = {"pre_routed_length": 20, "token_cap": TOKEN_CAP, "verifier": VERIFIER}
    configure_gate(gate_harness, extra_toml=VERIFIER_TOML, **options)
    script_reply_length(gate_harness, token_count)
    gate_harness.responses["second"] = verifier_response

    def take_logged_calls():
        keys = ("answer", "gate_reason", "prompt_tokens", "completion_tokens")
        rows = read_rows_by_stage(gate_harness)
        gate_harness.log_path.unlink()
        return {stage: [row.get(key) for key in keys] for stage, row in rows.items()}

    result = gate_harness.send_request(prompt)
    expected_calls = take_logged_calls()
    with gate_harness.open_gate() as gate, gate.stream(prompt) as stream:
        deltas = [choice["delta"] for chunk in stream for choice in chunk["choices"]]
    assert stream.route.reason == result.route.reason == expected_reason
    assert "".join(delta.get("content") or "" for delta in deltas) == result.text
    assert take_logged_calls() == expected_calls


def test_verifier_is_called_concurrently_and_uncapped(gate_harness):
    configure_gate(gate_harness, extra_toml=CANDIDATE_TOML, verifier=VERIFIER, token_cap=TOKEN_CAP)
    barrier = asyncio.Barrier(2)

    async def respond_together(body):
        await asyncio.wait_for(barrier.wait(), 30)
        return make_completion(model=body["model"])

    gate_harness.responses = dict.fromkeys(["fast", "second"], respond_together)
    result = gate_harness.send_request()
    assert [call.tier for call in result.route.steps] == ["verifier", "fast"]
    assert result.completion["usage"]["total_tokens"] == 24
    assert gate_harness.get_request_body("second")["max_tokens"] > TOKEN_CAP


def test_hanging_verifier_times_out_and_is_unpriced(gate_harness):
    toml = CANDIDATE_TOML + "timeout_seconds = 0.01\nprice_input = 1\nprice_output = 1"
    configure_gate(gate_harness, extra_toml=toml, verifier=VERIFIER)
    gate_harness.block_tier("second")
    with gate_harness.open_gate() as gate:
        assert gate.complete("Hello").route.reason == "verifier_failed"
    assert gate.metrics.total("unpriced_calls", tier="verifier") == 1


def test_failing_verifier_opens_circuit_of_its_tier(gate_harness, monkeypatch):
    monkeypatch.setattr(client, "PROBE_INTERVAL_SECONDS", 3600)
    configure_gate(gate_harness, extra_toml=CANDIDATE_TOML, verifier=VERIFIER)
    gate_harness.responses["second"] = httpx.Response(503)
    with gate_harness.open_gate() as gate:
        reasons = [gate.complete("Hello").route.reason for _ in range(FAILURE_THRESHOLD + 1)]
    assert reasons == ["verifier_failed"] * FAILURE_THRESHOLD + ["circuit_open"]
    assert gate_harness.called_tiers.count("fast") == FAILURE_THRESHOLD


def test_router_whose_verifier_is_not_configured_is_invalid(gate_harness, caplog):
    configure_gate(gate_harness, verifier=VERIFIER)
    assert gate_harness.send_request().route.reason == "router_invalid"
    assert "'second' is not a candidate" in caplog.text


def test_verifier_with_other_settings_is_out_of_scope(gate_harness):
    toml = CANDIDATE_TOML + 'extra_body = {reasoning_effort = "high"}'
    configure_gate(gate_harness, extra_toml=toml, verifier=VERIFIER | {"settings": [{}]})
    assert gate_harness.send_request().route.reason == "out_of_scope"
    assert gate_harness.called_tiers == ["strong"]


@pytest.mark.parametrize("verifier", [None, VERIFIER])
@pytest.mark.parametrize("dry_run", [False, True])
def test_sampled_request_records_verifier_once(gate_harness, dry_run, verifier):
    configure_gate(gate_harness, ENABLE_SHADOWS, VERIFIER_TOML, verifier=verifier)
    with gate_harness.open_gate(dry_run=dry_run) as gate:
        gate.complete("Hello")
    assert sorted(gate_harness.called_tiers) == ["fast", "second", "strong"]
    row = read_rows_by_stage(gate_harness)["candidate:second"]
    assert (row["answer"], row["sampled"]) == ("from second", True)


def test_unsampled_request_skips_verifier_that_router_does_not_use(gate_harness):
    configure_gate(gate_harness, extra_toml=VERIFIER_TOML)
    gate_harness.send_request()
    assert gate_harness.called_tiers == ["fast"]
