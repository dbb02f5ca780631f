import httpx
import pytest
from helpers.gate import ENABLE_SHADOWS
from helpers.proxy import COMPLETIONS_PATH, REQUEST_BODY, assert_request_rejected


@pytest.mark.parametrize(
    ("value", "expected_reason"),
    [("True", "opted_out"), ("1", "opted_out"), ("false", "confident")],
)
def test_bypass_header_opts_out(gate_harness, value, expected_reason):
    with gate_harness.run_proxy() as base_url:
        headers = {"X-Cascade-Bypass": value}
        response = httpx.post(base_url + COMPLETIONS_PATH, json=REQUEST_BODY, headers=headers)
    assert response.headers["x-cascade-reason"] == expected_reason


@pytest.mark.parametrize("dry_run", [False, True])
def test_opted_out_request_reaches_only_top_tier_and_logs_no_text(gate_harness, dry_run):
    gate_harness.write_config(ENABLE_SHADOWS)
    with gate_harness.open_gate(dry_run=dry_run) as gate:
        gate.complete("Hello", bypass=True)
    assert gate_harness.called_tiers == ["strong"]
    assert gate_harness.read_logged_texts() == [("usage:strong", None, None)]


@pytest.mark.parametrize("name", ["x-cascade-bypass", "x-cascade-application"])
def test_proxy_rejects_invalid_routing_header(gate_harness, name):
    assert_request_rejected(gate_harness, 400, json=REQUEST_BODY, headers={name: "perhaps"})
