import pytest
from helpers.collection import CollectionHarness, get_prompt, make_response

from cascade.collection.prompt_queue import MAX_CONSECUTIVE_FAILURES
from cascade.errors import ServerError

TOO_LONG = 400, {"error": {"message": "max_completion_tokens exceeds the context length."}}
UNKNOWN_ERROR = 400, {"error": {"message": "Unsupported."}}


@pytest.fixture
def harness(tmp_path):
    return CollectionHarness(tmp_path)


def fail_prompts(indices, response):
    prompts = {f"Say {index}." for index in indices}
    return lambda body: response if get_prompt(body) in prompts else make_response(body)


@pytest.mark.parametrize("response", [UNKNOWN_ERROR, TOO_LONG, (403, {})])
def test_collect_stops_on_consecutive_failures(harness, response):
    with pytest.raises(ServerError, match="consecutive requests failed"):
        harness.run_collect(lambda _: response, prompt_count=500)
    assert len(harness.requests) < 2 * MAX_CONSECUTIVE_FAILURES


@pytest.mark.parametrize("response", [UNKNOWN_ERROR, TOO_LONG])
def test_collect_continues_after_block_of_failing_prompts(harness, response):
    result = harness.run_collect(fail_prompts(range(30), response), prompt_count=100)
    assert (result.written_count, len(result.failures)) == (140, 60)


def test_collect_reruns_with_only_overlong_prompts(harness):
    for _ in range(2):
        result = harness.run_collect(fail_prompts(range(30), TOO_LONG), prompt_count=100)
    assert (result.existing_count, len(result.failures), len(harness.requests)) == (140, 60, 60)


def test_collect_fails_if_one_model_never_answers(harness):
    with pytest.raises(ServerError, match="Every request failed for strong"):
        harness.run_collect(
            lambda body: UNKNOWN_ERROR if body["model"] == "large" else make_response(body)
        )


def test_collect_fails_if_every_call_of_rerun_fails(harness):
    harness.run_collect()
    with pytest.raises(ServerError, match="Every request failed"):
        harness.run_collect(lambda _: UNKNOWN_ERROR, prompt_count=12)
