import json

import msgspec
import pytest
from helpers.gate import ENABLE_LOG, MESSAGES, THREE_TIERS

from cascade.errors import UsageError
from cascade.gate.chat_request import ChatRequest


@pytest.mark.parametrize(
    ("body", "expected_message"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [{"content": "Hello"}]}, "role"),
        ({"max_tokens": "many"}, "max_tokens"),
        ({"messages": "\ud83d"}, "surrogate"),
        ({"user": object()}, "object"),
    ],
)
def test_complete_rejects_malformed_request_before_any_call(gate_harness, body, expected_message):
    with pytest.raises(UsageError, match=expected_message):
        gate_harness.send_request(**body)
    assert gate_harness.called_tiers == []


@pytest.mark.parametrize(
    ("messages", "options"),
    [
        (tuple(MESSAGES), {"stop": ("a", "b"), "tools": (), "modalities": ("text",)}),
        ([{"role": "user", "content": ({"type": "text", "text": "Hello"},)}], {}),
        ([frozendict(MESSAGES[0])], {"logit_bias": {7: 100}}),
        (MESSAGES, {"max_tokens": float("nan"), "temperature": float("inf")}),
    ],
)
def test_from_messages_equals_from_json(messages, options):
    expected = ChatRequest.from_json(msgspec.json.encode({"messages": messages, **options}))
    request = ChatRequest.from_messages(messages, options)
    assert (request.body, request.options) == (expected.body, expected.options)


def test_from_messages_copies_messages_before_caller_changes_them(gate_harness):
    gate_harness.write_config(ENABLE_LOG, tiers=THREE_TIERS)
    unblocked = gate_harness.block_tier("fast")
    messages = [{"role": "user", "content": "Hello"}]
    with gate_harness.open_gate(dry_run=True) as gate:
        result = gate.complete(messages)
        messages[0]["content"] = "Changed"
        messages.append({"role": "assistant", "content": result.text})
        unblocked.set()
    sent_messages = [json.loads(request.content)["messages"] for request in gate_harness.requests]
    assert sent_messages == [MESSAGES] * 3
