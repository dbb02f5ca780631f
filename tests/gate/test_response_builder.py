import json

from helpers.gate import ANSWER_CHUNKS, HIGH_UNCERTAINTY, build_stream_response, encode_sse
from helpers.model_server import make_completion

INCLUDE_USAGE = {"stream_options": {"include_usage": True}}


def test_client_completion_omits_unrequested_logprobs(gate_harness):
    assert gate_harness.send_request().completion["choices"][0]["logprobs"] is None


def test_client_completion_truncates_top_logprobs(gate_harness):
    (choice,) = gate_harness.send_request(logprobs=True, top_logprobs=1).completion["choices"]
    assert len(choice["logprobs"]["content"][0]["top_logprobs"]) == 1


def test_replayed_stream_ends_with_requested_usage_chunk(gate_harness):
    last_chunk = gate_harness.read_stream(**INCLUDE_USAGE)[-1]
    assert (last_chunk["choices"], last_chunk["usage"]["total_tokens"]) == ([], 12)


def test_replayed_stream_omits_unrequested_usage_chunk(gate_harness):
    assert {len(chunk["choices"]) for chunk in gate_harness.read_stream()} == {1}


def test_client_chunk_sums_usage_of_all_tiers(gate_harness):
    top_tier_usage = {"prompt_tokens": 20, "completion_tokens": 3, "total_tokens": 23}
    content = encode_sse(*ANSWER_CHUNKS, {"choices": [], "usage": top_tier_usage})
    gate_harness.responses = {"fast": HIGH_UNCERTAINTY, "strong": build_stream_response(content)}
    usage = gate_harness.read_stream(**INCLUDE_USAGE)[-1]["usage"]
    assert (usage["prompt_tokens"], usage["total_tokens"]) == (30, 35)


def test_completion_keeps_answer_that_quotes_its_logprobs(gate_harness):
    completion = make_completion("x", model="fast") | {"unknown_key": 1}
    choice = completion["choices"][0]
    choice["message"]["content"] = json.dumps(choice["logprobs"], separators=(",", ":"))
    gate_harness.responses["fast"] = completion
    served = gate_harness.send_request().completion
    assert (served["choices"], served["unknown_key"]) == ([choice | {"logprobs": None}], 1)
