import httpx
import pytest
from helpers.gate import ENABLE_LOG
from helpers.model_server import make_completion, make_token_logprobs
from helpers.processes import wait_until
from helpers.proxy import COMPLETIONS_PATH, REQUEST_BODY


def script_dry_run(gate_harness, last_token, drop_stop_token, extra_toml=""):
    gate_harness.write_config(f"{ENABLE_LOG}ucci_drop_stop_token = {drop_stop_token}", extra_toml)
    entries = [make_token_logprobs(0.9, 0.1, token) for token in ("yes", last_token)]
    gate_harness.responses["fast"] = make_completion(entries=entries)


def run_dry_request(gate_harness, **options):
    """Return the fast tier's row."""
    with gate_harness.open_gate(dry_run=True) as gate:
        assert gate.complete("Hello", **options).text == "from strong"
    return gate_harness.read_log()[-1]


@pytest.mark.parametrize(
    ("last_token", "drop_stop_token", "is_consistent"),
    [("", "true", True), (".", "false", True), ("</s>", "false", False), (".", "true", False)],
)
def test_dry_run_samples_rows_only_if_setting_matches_server(
    gate_harness, caplog, last_token, drop_stop_token, is_consistent
):
    script_dry_run(gate_harness, last_token, drop_stop_token)
    row = run_dry_request(gate_harness)
    assert (row["answer"], row["sampled"]) == ("yes", is_consistent)
    assert ("Set ucci_drop_stop_token" in caplog.text) != is_consistent


def test_dry_run_accepts_text_before_stop_string(gate_harness):
    script_dry_run(gate_harness, "!", "true")
    assert run_dry_request(gate_harness, stop=".")["sampled"]


def test_dry_run_skips_check_without_top2_logprobs(gate_harness):
    script_dry_run(gate_harness, ".", "true")
    for entry in gate_harness.responses["fast"]["choices"][0]["logprobs"]["content"]:
        del entry["top_logprobs"]
    assert run_dry_request(gate_harness)["sampled"]


def test_dry_run_skips_disabled_check(gate_harness):
    script_dry_run(gate_harness, "[END]", "true", "[serving]\ncheck_stop_token = false")
    assert run_dry_request(gate_harness)["sampled"]


def test_health_is_degraded_after_mismatch(gate_harness):
    script_dry_run(gate_harness, "", "false")
    with gate_harness.run_proxy(dry_run=True) as base_url:
        httpx.post(base_url + COMPLETIONS_PATH, json=REQUEST_BODY)
        wait_until(lambda: gate_harness.proxy_gate.metrics.total("shadows"))
        health = httpx.get(f"{base_url}/health").json()
    assert (health["status"], health["routers"]) == ("degraded", {"fast": "other_stop_token"})
