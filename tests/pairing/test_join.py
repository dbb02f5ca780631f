import random

import pytest
from helpers.files import write_rows
from helpers.pairing import make_request, run_pairing
from helpers.synthetic_data import make_observation

from cascade.config.loader import load_optional_config
from cascade.pairing.diagnostics import (
    EmptySmallAnswer,
    FailedGatedCall,
    IncompleteSampledRequest,
    KeptByFastTier,
    MissingUncertainty,
    OtherApplicationRow,
    ShadowLimitReached,
    UnpairedRequest,
    UnsampledRequest,
)


def test_pair_joins_by_request_id_in_any_order(tmp_path):
    log = [row for n in range(50) for row in make_request(f"r{n}", f"s{n}", f"l{n}", team=n)]
    random.Random(0).shuffle(log)
    pairs, _ = run_pairing(tmp_path, log)
    assert {(row["id"], row["answer"], row["large_answer"], row["team"]) for row in pairs} == {
        (f"r{n}-local-fast", f"s{n}", f"l{n}", n) for n in range(50)
    }


def test_pair_leaves_out_requests_without_both_rows(tmp_path):
    log = [*make_request("1"), make_request("2")[0], make_request("3")[1]]
    pairs, diagnostics = run_pairing(tmp_path, log)
    assert [row["id"] for row in pairs] == ["1-local-fast"]
    assert diagnostics == {UnpairedRequest("local_strong"): 1, UnpairedRequest("local_fast"): 1}


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"u": None}, MissingUncertainty(None)),
        ({"u": None, "u_reason": "no logprobs"}, MissingUncertainty("no logprobs")),
        ({"small_answer": ""}, EmptySmallAnswer()),
        ({"shadow_skipped": True}, ShadowLimitReached()),
    ],
)
def test_pair_keeps_and_reports_irregular_request(tmp_path, fields, expected):
    pairs, diagnostics = run_pairing(tmp_path, make_request("1", **fields))
    assert [row["id"] for row in pairs] == ["1-local-fast"]
    assert diagnostics == {expected: 1}


def test_pair_derives_missing_id(tmp_path):
    pairs, _ = run_pairing(tmp_path, make_request("5", id=None))
    assert [row["id"] for row in pairs] == ["5-local-fast"]


def test_pair_keeps_sampled_request_without_shadow_answer(tmp_path):
    log = [
        *make_request("1", sampled=True, escalated=False, is_paired=False),
        *make_request("2", sampled=False, escalated=True),
    ]
    pairs, diagnostics = run_pairing(tmp_path, log)
    assert [(row["large_answer"], row["sampled"]) for row in pairs] == [(None, True), ("b", False)]
    assert diagnostics == {IncompleteSampledRequest("local_strong"): 1, UnsampledRequest(): 1}


def test_pair_local_strong_uses_only_escalated_requests(tmp_path):
    log = [*make_request("kept", escalated=False), *make_request("escalated", escalated=True)]
    cloud_log = [
        {"request_id": request_id, "stage": "cloud_api", "answer": "c"}
        for request_id in ("kept", "escalated")
    ]
    cloud_path = write_rows(tmp_path / "cloud.jsonl", cloud_log)
    pairs, diagnostics = run_pairing(tmp_path, log, "local_strong", cloud_observations=cloud_path)
    assert [(row["id"], row["large_answer"]) for row in pairs] == [("escalated-local-strong", "c")]
    assert diagnostics[KeptByFastTier()] == 1


def test_pair_local_fast_uses_cloud_without_local_strong(tmp_path):
    log = [make_observation("1", "local_fast"), make_observation("1", "cloud_api", "c")]
    pairs, _ = run_pairing(tmp_path, log)
    assert [(row["stage"], row["large_model"]) for row in pairs] == [("local_fast", "top")]


def test_pair_records_settings_of_both_tiers(tmp_path):
    small, large = make_request("1", request_settings={})
    large |= {"request_settings": {"stop": "ab"}, "finish_reason": "length", "max_tokens": 9}
    (row,), _ = run_pairing(tmp_path, [small, large])
    assert (row["request_settings"], row["large_request_settings"]) == ({}, {"stop": "ab"})
    assert (row["large_finish_reason"], row["large_max_tokens"]) == ("length", 9)


def test_pair_is_unsampled_if_any_row_is(tmp_path):
    small, large = make_request("1", sampled=False)
    (row,), _ = run_pairing(tmp_path, [small, large | {"sampled": True}])
    assert row["sampled"] is False


def test_pair_leaves_outage_out_of_sample(tmp_path):
    log = make_request("1", None, u=None, sampled=True, gate_reason="circuit_open")
    (row,), diagnostics = run_pairing(tmp_path, log)
    assert row["sampled"] is False
    assert diagnostics == {FailedGatedCall(): 1}


def test_pair_gives_busy_period_its_share_of_sample(tmp_path):
    log = []
    for index in range(2000):
        is_skipped = index >= 1000 and index % 5 > 0
        fields = {"sampled": not is_skipped, "shadow_skipped": is_skipped or None}
        log += make_request(str(index), is_paired=not is_skipped, **fields)
    pairs, _ = run_pairing(tmp_path, log)
    is_busy = [int(row["request_id"]) >= 1000 for row in pairs if row["sampled"]]
    assert sum(is_busy) == 200
    assert sum(is_busy) / len(is_busy) == pytest.approx(0.5, abs=0.06)


def test_pair_again_adds_token_counts_and_keeps_labels(tmp_path):
    (row,), _ = run_pairing(tmp_path, make_request("1"))
    edits = {"small_correct": 0, "large_correct": 1, "label_source": "human", "split": "test"}
    write_rows(tmp_path / "pairs.jsonl", [row | edits])
    counts = {"prompt_tokens": 9, "cached_tokens": 4, "cache_write_tokens": 2}
    small, large = make_request("1", completion_tokens=3, **counts)
    large |= counts | {"completion_tokens": 50, "imported_from": "litellm"}
    (new_row,), _ = run_pairing(tmp_path, [small, large])
    assert new_row == row | edits | counts | {
        **{f"large_{key}": count for key, count in counts.items()},
        "completion_tokens": 3,
        "large_completion_tokens": 50,
        "large_imported_from": "litellm",
    }


@pytest.mark.parametrize("gate_reason", ["pre_routed", "token_cap"])
def test_pair_sample_is_independent_of_call_policy(tmp_path, gate_reason):
    escalated = {"gate_reason": gate_reason, "escalated": True}
    log = [
        *make_request("sampled", sampled=True, **escalated),
        *make_request("kept", sampled=True, escalated=False),
        *make_request("cut", None, u=None, sampled=False, **escalated),
        make_observation("skipped", "local_strong", sampled=False),
    ]
    pairs, diagnostics = run_pairing(tmp_path, log)
    assert [row["request_id"] for row in pairs if row["sampled"]] == ["sampled", "kept"]
    assert diagnostics == {UnsampledRequest(): 2}


@pytest.mark.parametrize("gate_reason", [None, "top_tier"])
def test_pair_keeps_sampled_request_with_unfinished_large_call(tmp_path, gate_reason):
    small, large = make_request("1", large_answer=None, sampled=True)
    (row,), diagnostics = run_pairing(tmp_path, [small, large | {"gate_reason": gate_reason}])
    assert (row["sampled"], row["large_answer"], row["large_latency_ms"]) == (True, None, None)
    assert diagnostics == {IncompleteSampledRequest("local_strong"): 1}


@pytest.mark.parametrize("step", [1, -1])
def test_pair_prefers_answer_to_unfinished_call(tmp_path, step):
    unfinished = make_observation("1", "local_fast", None, sampled=True, gate_reason="token_cap")
    (row,), _ = run_pairing(tmp_path, [unfinished, *make_request("1", sampled=True)][::step])
    assert (row["answer"], row["sampled"]) == ("a", True)


@pytest.mark.parametrize(
    ("application", "expected"), [(None, ["other", "removed"]), ("support", ["named", "dry-run"])]
)
def test_pair_selects_requests_of_application(tmp_path, application, expected):
    config_path = tmp_path / "inference.toml"
    config_path.write_text('[applications.support]\nsystem_prompt_contains = "support agent"')
    fields_by_request = {
        "named": {"application": "support"},
        "dry-run": {"system_prompt": "You are a support agent."},
        "other": {},
        "removed": {"application": "removed"},
    }
    log = [
        row | fields
        for request_id, fields in fields_by_request.items()
        for row in make_request(request_id)
    ]
    config = load_optional_config(config_path, application=application)
    pairs, diagnostics = run_pairing(tmp_path, log, config=config)
    assert [row["request_id"] for row in pairs] == expected
    assert diagnostics == {OtherApplicationRow(): 4}


def test_pair_ignores_usage_rows(tmp_path):
    usage_rows = [{"request_id": request_id, "stage": "usage:strong"} for request_id in "112"]
    pairs, diagnostics = run_pairing(tmp_path, [*usage_rows, *make_request("1")])
    assert ([row["large_answer"] for row in pairs], diagnostics) == (["b"], {})
