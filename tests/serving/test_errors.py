import httpx
import openai
import pytest
from helpers.gate import HIGH_UNCERTAINTY, LOW_UNCERTAINTY
from helpers.proxy import COMPLETIONS_PATH, REQUEST_BODY, create_openai_client

from cascade.serving.response_headers import build_trace_headers


def test_trace_headers_report_escalation(gate_harness):
    gate_harness.responses["fast"] = HIGH_UNCERTAINTY
    with gate_harness.run_proxy() as base_url:
        headers = httpx.post(base_url + COMPLETIONS_PATH, json=REQUEST_BODY).headers
    values = [headers[f"x-cascade-{name}"] for name in ("tier", "reason", "escalations")]
    assert values == ["strong", "uncertain", "fast=uncertain"]


def test_trace_headers_escape_client_text(gate_harness):
    body = REQUEST_BODY | {"é\r\nx-added: 1": 1}
    with gate_harness.run_proxy() as base_url:
        headers = httpx.post(base_url + COMPLETIONS_PATH, json=body).headers
    assert headers["x-cascade-option"] == "%C3%A9%0D%0Ax-added:%201"


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("upstream_status", "expected_error", "expected_code"),
    [
        (400, openai.BadRequestError, "too_long"),
        (429, openai.RateLimitError, "too_long"),
        (401, openai.InternalServerError, None),
    ],
)
def test_error_response_has_openai_format(
    gate_harness, upstream_status, expected_error, expected_code, stream
):
    error_body = {"error": {"message": "Rejected upstream", "code": "too_long"}}
    failure = httpx.Response(upstream_status, json=error_body, headers={"retry-after": "7"})
    gate_harness.responses = {"fast": HIGH_UNCERTAINTY, "strong": failure}
    with (
        gate_harness.run_proxy() as base_url,
        create_openai_client(base_url) as client,
        pytest.raises(expected_error) as raised,
    ):
        client.chat.completions.create(**REQUEST_BODY, stream=stream)
    assert "Rejected upstream" in raised.value.body["message"]
    assert (raised.value.code, raised.value.response.headers["retry-after"]) == (expected_code, "7")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("temperature", "u", "top_tier_toml", "expected_header"),
    [
        (0.7, LOW_UNCERTAINTY, "", "0"),
        (0, LOW_UNCERTAINTY, "", None),
        (None, LOW_UNCERTAINTY, "", None),
        (0.7, HIGH_UNCERTAINTY, "", None),
        (0.7, HIGH_UNCERTAINTY, "send_temperature = false", "default"),
        (1.5, LOW_UNCERTAINTY, "extra_body = {temperature = 0.2}", "0.2"),
    ],
)
def test_trace_headers_report_replaced_temperature(
    gate_harness, temperature, u, top_tier_toml, expected_header, stream
):
    gate_harness.write_config(toml_by_tier={"strong": top_tier_toml})
    gate_harness.responses["fast"] = u
    with gate_harness.open_gate() as gate:
        if stream:
            with gate.stream("Hello", temperature=temperature) as response:
                trace = response.route
        else:
            trace = gate.complete("Hello", temperature=temperature).route
    assert build_trace_headers(trace).get("x-cascade-temperature") == expected_header
