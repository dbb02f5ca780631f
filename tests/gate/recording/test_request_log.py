import pytest
from helpers.gate import CONVERSATION, ENABLE_LOG, HIGH_UNCERTAINTY, THREE_TIERS


def test_log_has_one_row_per_called_tier(gate_harness):
    gate_harness.write_config(ENABLE_LOG, tiers=THREE_TIERS)
    gate_harness.responses = {"fast": HIGH_UNCERTAINTY, "strong": None}
    request_id = gate_harness.send_request().route.request_id
    rows = gate_harness.read_log()
    assert [(row["id"], row["p_hat"], row["escalated"], row["sampled"]) for row in rows] == [
        (f"{request_id}-local-fast", pytest.approx(HIGH_UNCERTAINTY), True, False),
        (f"{request_id}-local-strong", None, True, False),
        (f"{request_id}-cloud-api", None, None, False),
    ]


def test_log_has_no_decision_without_router(gate_harness):
    gate_harness.write_config(ENABLE_LOG, tiers_with_router=())
    gate_harness.responses["fast"] = None
    gate_harness.send_request()
    assert [(row["p_hat"], row["escalated"]) for row in gate_harness.read_log()] == [(None, None)]


def test_log_records_transcript_and_token_limit(gate_harness):
    gate_harness.write_config(ENABLE_LOG)
    gate_harness.send_request(CONVERSATION, max_completion_tokens=9)
    (row,) = gate_harness.read_log()
    assert (row["system_prompt"], row["max_tokens"]) == ("Be brief.", 9)
    assert row["prompt"] == "user: Hello\n\nassistant: Hi\n\nuser: Bye"
