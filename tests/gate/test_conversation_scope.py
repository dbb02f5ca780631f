"""A router's scope covers only the kinds of conversation that its sample had."""

import pytest
from helpers.gate import ENABLE_LOG

USER = {"role": "user", "content": "Hello"}
ASSISTANT = {"role": "assistant", "content": "Hi"}
TOOL_CALL = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
MESSAGES_BY_KIND = {
    "single_turn": [USER],
    "earlier_turns": [USER, ASSISTANT, USER],
    "prefill": [USER, ASSISTANT],
    "tool_results": [
        USER,
        {"role": "assistant", "tool_calls": [TOOL_CALL]},
        {"role": "tool", "tool_call_id": "1", "content": "42"},
    ],
}


@pytest.mark.parametrize("sampled_kind", MESSAGES_BY_KIND)
def test_gate_escalates_unsampled_kind_of_conversation(gate_harness, sampled_kind):
    gate_harness.write_config(ENABLE_LOG)
    with gate_harness.open_gate(dry_run=True) as gate:
        gate.complete(MESSAGES_BY_KIND[sampled_kind])
    gate_harness.write_logged_scope()
    for kind, messages in MESSAGES_BY_KIND.items():
        expected = "confident" if kind == sampled_kind else "out_of_scope"
        assert gate_harness.send_request(messages).route.reason == expected, kind
