import pytest
from helpers.logs import make_litellm_record, make_logged_completion

from cascade.log_import.diagnostics import RejectedAnswer, RejectionReason


def make_record(requested_model="large", responding_model="large", index=0, **fields):
    response = make_logged_completion(model=responding_model)
    return make_litellm_record(index, model=requested_model, response=response, **fields)


@pytest.mark.parametrize(
    ("tier_model", "requested_model", "responding_model", "reason"),
    [
        ("large", "large", "large-2026-04-14", None),
        ("large", "openai/large", "large", None),
        ("large-2026-04-14", "large", "large-2026-04-14", None),
        ("large", "large-mini", "large-mini", RejectionReason.OTHER_MODEL),
        ("large", "large", "large-mini", RejectionReason.OTHER_MODEL),
        ("large-2026-04-14", "large", "large-2025-01-01", RejectionReason.OTHER_MODEL),
        ("large-2026-04-14", "large", "large", RejectionReason.OTHER_SNAPSHOT),
        ("large", "large-2025-01-01", "large-2025-01-01", RejectionReason.OTHER_SNAPSHOT),
        ("large", None, None, RejectionReason.UNKNOWN_MODEL),
    ],
)
def test_reuse_requires_top_tier_model(
    harness, tier_model, requested_model, responding_model, reason
):
    harness.write_config(model=tier_model)
    result = harness.import_records(make_record(requested_model, responding_model))
    assert [rejected.reason for rejected in result.rejected] == ([reason] if reason else [])
    assert (len(harness.read_prompts()), len(harness.read_answers())) == (1, reason is None)


def test_reuse_takes_only_latest_snapshot(harness):
    names = ["large-2025-01-01", "large-2025-01-01", "large-2026-04-14"]
    harness.import_records(*(make_record("large", name, index) for index, name in enumerate(names)))
    assert [row["model_id"] for row in harness.read_answers()] == ["large-2026-04-14"]


def test_reuse_rejects_fallback_that_gateway_renamed(harness):
    result = harness.import_records(make_record("other", "large", model_group="large"))
    assert result.rejected == {RejectedAnswer(RejectionReason.OTHER_MODEL, "other"): 1}


@pytest.mark.parametrize(("extra_toml", "expected_count"), [("", 0), ('price_as = "a/large"', 1)])
def test_reuse_identifies_deployment_by_price_as(harness, extra_toml, expected_count):
    harness.write_config(extra_toml, model="production")
    result = harness.import_records(make_record("production", "large-2026-04-14"))
    assert result.reused_count == expected_count


@pytest.mark.parametrize(
    ("extra_toml", "parameters", "changed_option"),
    [
        ("", {"temperature": 0.7, "reasoning_effort": "low"}, None),
        ("", {}, None),
        ("send_temperature = false", {}, None),
        ("send_temperature = false", {"temperature": 0}, "temperature"),
        ("extra_body = {temperature = 0.2}", {}, "temperature"),
        ("extra_body = {reasoning_effort = 'low'}", {"reasoning_effort": "low"}, None),
        ("extra_body = {reasoning_effort = 'low'}", {}, "reasoning_effort"),
        ("[generation]\nmax_tokens = 9", {}, None),
        ("[generation]\nmax_tokens = 8", {}, "max_tokens"),
        ("[generation]\nmax_tokens = 8", {"max_tokens": 50}, None),
        ("[generation]\nstop = ['.']", {}, None),
        ("[generation]\nstop = ['ll']", {}, "stop"),
    ],
)
def test_reuse_requires_equivalent_settings(harness, extra_toml, parameters, changed_option):
    harness.write_config(extra_toml)
    result = harness.import_records(make_litellm_record(model_parameters=parameters))
    expected = [changed_option] if changed_option else []
    assert [rejected.detail for rejected in result.rejected] == expected
    assert len(harness.read_answers()) == (changed_option is None)


@pytest.mark.parametrize(("parameters", "expected_count"), [({}, 0), ({"max_tokens": 9}, 1)])
def test_reuse_of_truncated_answer_requires_client_limit(harness, parameters, expected_count):
    response = make_logged_completion(finish_reason="length")
    record = make_litellm_record(model_parameters=parameters, response=response)
    assert harness.import_records(record).reused_count == expected_count


@pytest.mark.parametrize("answer", [None, "", "redacted-by-litellm", "a (litellm_truncated) z"])
def test_import_keeps_prompt_without_whole_answer(harness, answer):
    result = harness.import_records(make_litellm_record(response=make_logged_completion(answer)))
    assert result.rejected == {RejectedAnswer(RejectionReason.NO_ANSWER): 1}
    assert (len(harness.read_prompts()), harness.read_answers()) == (1, [])


def test_reuse_records_zero_counts_as_unknown(harness):
    response = make_logged_completion() | {"usage": {"prompt_tokens": 0, "completion_tokens": 0}}
    harness.import_records(make_litellm_record(response=response))
    assert harness.read_answers()[0]["prompt_tokens"] is None


def test_import_without_reuse_writes_no_answer(harness):
    harness.import_records(make_litellm_record(), reuse=False)
    assert (len(harness.read_prompts()), harness.read_answers()) == (1, [])
