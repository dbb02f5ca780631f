import pytest
from helpers.collection import CollectionHarness, make_response
from helpers.files import read_rows
from helpers.model_server import make_completion
from helpers.structured_requests import ROUTE_TOOL

from cascade.llm.logprobs_check import LogprobLevel

CHOSEN_ONLY = make_completion(entries=[{"token": "yes", "logprob": -0.5, "top_logprobs": []}])
NO_LOGPROBS = make_completion(u=None)


def reject_option(option, status, message, response):
    return lambda body: (status, [{"error": {"message": message}}]) if option in body else response


@pytest.mark.parametrize(
    ("handle_body", "expected_level"),
    [
        (make_response, LogprobLevel.TOP2),
        (lambda _: CHOSEN_ONLY, LogprobLevel.CHOSEN),
        (
            reject_option("top_logprobs", 400, "At most 0 logprobs", CHOSEN_ONLY),
            LogprobLevel.CHOSEN,
        ),
        (lambda _: NO_LOGPROBS, LogprobLevel.NONE),
        (reject_option("logprobs", 400, 'Unknown name "logprobs"', NO_LOGPROBS), LogprobLevel.NONE),
        (reject_option("logprobs", 403, "Logprobs not allowed", NO_LOGPROBS), LogprobLevel.NONE),
    ],
)
def test_probe_reports_logprob_level(tmp_path, handle_body, expected_level):
    result = CollectionHarness(tmp_path).run_collect(handle_body)
    (support,) = result.logprob_support
    assert (support.level, result.written_count) == (expected_level, 20)
    assert support.format_message() in str(result)


def test_probe_reports_tier_with_logprobs_disabled(tmp_path):
    result = CollectionHarness(tmp_path).run_collect(
        lambda _: NO_LOGPROBS, extra_toml="[tiers.fast]\nlogprobs = false"
    )
    assert [support.level for support in result.logprob_support] == [LogprobLevel.NONE]


def test_collect_logs_chosen_logprobs_without_candidates(tmp_path):
    row = read_rows(CollectionHarness(tmp_path).run_collect(lambda _: CHOSEN_ONLY).log_path)[0]
    assert (row["u"], row["tokens"], row["token_logprobs"]) == (None, ["yes"], [-0.5])


def test_collect_stops_sending_rejected_logprobs(tmp_path):
    harness = CollectionHarness(tmp_path)
    harness.run_collect(
        reject_option("logprobs", 400, "No logprobs", NO_LOGPROBS),
        extra_toml="[tiers.fast]\nconcurrency = 1",
    )
    assert sum("logprobs" in body for body in harness.requests) == 2


def test_collect_keeps_logprobs_that_are_rejected_only_with_tools(tmp_path):
    def handle_body(body):
        if "tools" in body and "logprobs" in body:
            return 400, {"error": {"message": "logprobs is not supported with tools"}}
        return make_response(body)

    harness = CollectionHarness(tmp_path)
    rows = [{"prompt": "A", "tools": [ROUTE_TOOL]}, {"prompt": "B"}]
    harness.run_collect(handle_body, rows=rows, extra_toml="[tiers.fast]\nconcurrency = 1")
    small_bodies = [body for body in harness.requests if body["model"] == "org/small"]
    assert small_bodies[-1]["top_logprobs"] == 2


def test_probe_accepts_missing_stop_token_after_stop_string_of_prompt(tmp_path):
    rows = [{"prompt": f"Say {index}.", "stop": "."} for index in range(5)]
    result = CollectionHarness(tmp_path).run_collect(rows=rows, drop_stop_token=True)
    assert result.written_count == 10
