import gzip
import subprocess
import sys
import time
from collections import Counter

import httpx
import pytest
from helpers.collection import (
    CollectionHarness,
    get_prompt,
    make_completion_ending_in,
    make_response,
    write_inputs,
)
from helpers.files import REPOSITORY_ROOT, read_rows, write_rows
from helpers.model_server import (
    make_completion,
    run_scripted_server,
)
from helpers.processes import wait_until

from cascade import InputError
from cascade.cli import main
from cascade.collection.result import ModelMismatch, TruncatedAnswer
from cascade.errors import ServerError
from cascade.io.jsonl import create_file_lock
from cascade.llm import client
from cascade.workbench import collect, pair, read_pairs

DUDUCLAW_KEYS = {
    *("id", "request_id", "stage", "model_id", "system_prompt", "prompt", "answer", "u"),
    *("mean_logprob", "p_hat", "escalated", "generation_time_ms"),
    *("small_correct", "large_correct", "label_source"),
}
NO_CREDIT_RESPONSE = 429, {"error": {"message": "none left", "code": "insufficient_quota"}}


@pytest.fixture
def harness(tmp_path, monkeypatch):
    monkeypatch.setattr(client, "INITIAL_BACKOFF_SECONDS", 0)
    return CollectionHarness(tmp_path)


def test_collect_writes_duduclaw_rows(harness):
    rows = read_rows(harness.run_collect().log_path)
    assert Counter(row["stage"] for row in rows) == {"local_fast": 10, "local_strong": 10}
    assert all(row.keys() >= DUDUCLAW_KEYS and row["team"] == "x" for row in rows)


def test_collect_requests_logprobs_only_from_gated_tiers(harness):
    harness.run_collect()
    settings = {
        (body["model"], body["temperature"], body.get("top_logprobs")) for body in harness.requests
    }
    assert settings == {("org/small", 0, 2), ("large", 0, None)}


def test_collect_sends_default_token_limit_only_to_gated_tiers(harness):
    rows = read_rows(harness.run_collect(max_tokens=None).log_path)
    expected = {("org/small", 2048), ("large", None)}
    assert {(body["model"], body.get("max_tokens")) for body in harness.requests} == expected
    assert {(row["model_id"], row["max_tokens"]) for row in rows} == expected


def test_collect_records_settings_without_their_values(harness):
    harness.run_collect(extra_toml='[tiers.fast.extra_body]\ntoken = "s3cret"')
    settings = {(row["stage"], *row["request_settings"]) for row in read_rows(harness.log_path)}
    assert settings == {("local_fast", "token"), ("local_strong",)}
    assert "s3cret" not in harness.log_path.read_text()


def test_collect_resumes_log_without_request_settings(harness):
    rows = read_rows(harness.run_collect(max_tokens=None).log_path)
    for row in rows:
        del row["request_settings"]
        row["max_tokens"] = 2048
    write_rows(harness.log_path, rows)
    result = harness.run_collect(max_tokens=None, prompt_count=11)
    assert (result.existing_count, result.written_count) == (20, 2)


def test_collect_rejects_limit_added_for_top_tier(harness):
    harness.run_collect(max_tokens=None)
    with pytest.raises(InputError, match="another max_tokens"):
        harness.run_collect(max_tokens=2048)


def test_collect_takes_paths_from_nearest_config(tmp_path, monkeypatch):
    prompts_path, _ = write_inputs(tmp_path, extra_toml='[paths]\nprompts = "own.jsonl"')
    prompts_path.rename(tmp_path / "own.jsonl")
    (tmp_path / "notebooks").mkdir()
    monkeypatch.chdir(tmp_path / "notebooks")
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=make_completion()))
    result = collect(transport=transport)
    assert (result.log_path, result.written_count) == (tmp_path / "log.jsonl", 20)


def test_collect_without_prompts_names_config_key(tmp_path):
    prompts_path, config_path = write_inputs(tmp_path)
    prompts_path.unlink()
    with pytest.raises(InputError, match=r"\[paths\] prompts"):
        collect(config_path=config_path)


@pytest.mark.parametrize("path", ["data/demo-pairs.jsonl", "data/demo/observations.jsonl.gz"])
def test_collect_rejects_demo_path(tmp_path, path):
    with pytest.raises(InputError, match="a file of the demo"):
        collect(*write_inputs(tmp_path), out=tmp_path / path, transport=httpx.MockTransport(None))
    assert not (tmp_path / "data").exists()


def test_collect_rejects_copy_of_demo_log(harness):
    with gzip.open(REPOSITORY_ROOT / "data" / "demo" / "observations.jsonl.gz") as file:
        content = file.readline()
    harness.log_path.write_bytes(content)
    with pytest.raises(InputError, match="a file of the demo"):
        harness.run_collect()
    assert (harness.log_path.read_bytes(), harness.requests) == (content, [])


def test_collect_skips_logged_prompts(harness):
    harness.run_collect()
    result = harness.run_collect()
    assert (result.existing_count, result.written_count, harness.requests) == (20, 0, [])


@pytest.mark.parametrize(
    ("response", "drop_stop_token", "message"),
    [
        (make_completion(u=0), False, "exactly 0"),
        (make_completion_ending_in("<|im_end|>"), False, "ucci_drop_stop_token = true"),
        (make_completion_ending_in(""), False, "ucci_drop_stop_token = true"),
        (make_completion(), True, "ucci_drop_stop_token = false"),
    ],
)
def test_probe_stops_run_with_unusable_logprobs(harness, response, drop_stop_token, message):
    with pytest.raises(InputError, match=message):
        harness.run_collect(lambda _: response, prompt_count=500, drop_stop_token=drop_stop_token)
    assert len(harness.requests) < 10
    assert not harness.log_path.exists()


def test_collect_without_probe_accepts_zero_uncertainty(harness):
    assert harness.run_collect(lambda _: make_completion(u=0), probe=False).written_count == 20


def test_collect_retries_transient_errors(harness):
    errors = [(503, {}), (200, {"error": {"code": 429, "message": "busy"}}), (200, {"choices": []})]

    def handle_body(body):
        attempt_count = harness.count_requests(body["model"], "Say 7.")
        if get_prompt(body) == "Say 7." and attempt_count <= len(errors):
            return errors[attempt_count - 1]
        return make_response(body)

    result = harness.run_collect(handle_body)
    assert harness.count_requests("large", "Say 7.") == 4
    assert (result.written_count, result.failures) == (20, ())


@pytest.mark.parametrize(
    ("status", "error_object", "expected_attempt_count"),
    [
        (400, {"message": "exceeds the context size"}, 1),
        (400, {"message": "Blocked: what temperature?", "code": "content_filter"}, 1),
        (500, {"message": "NaN"}, 5),
    ],
)
def test_persistent_error_fails_only_its_prompt(
    harness, status, error_object, expected_attempt_count
):
    error_response = status, {"error": error_object}
    result = harness.run_collect(
        lambda body: error_response if get_prompt(body) == "Say 5." else make_response(body)
    )
    assert harness.count_requests("large", "Say 5.") == expected_attempt_count
    assert (result.written_count, len(result.failures)) == (18, 2)
    assert result.failures[0].prompt_location.endswith("line 6")
    assert error_object["message"] in result.failures[0].cause
    assert result.failures[0].format_message() in str(result)


def exhaust_credit(harness):
    with pytest.raises(ServerError, match=r"no credit.*resume"):
        harness.run_collect(
            lambda body: NO_CREDIT_RESPONSE if body["model"] == "large" else make_response(body),
            prompt_count=100,
        )


def test_fatal_error_stops_run(harness):
    exhaust_credit(harness)
    assert sum(body["model"] == "large" for body in harness.requests) <= 8


def test_fatal_error_has_no_exception_group_in_context(harness):
    with pytest.raises(ServerError) as error_info:
        harness.run_collect(lambda _: NO_CREDIT_RESPONSE)
    error = error_info.value
    while error := error.__context__:
        assert not isinstance(error, BaseExceptionGroup)


def test_collect_resumes_after_fatal_error(harness):
    exhaust_credit(harness)
    assert harness.run_collect(prompt_count=100).written_count == 100
    assert len({row["id"] for row in read_rows(harness.log_path)}) == 200


def test_collect_records_responding_model_and_truncation(harness):
    result = harness.run_collect(lambda _: make_completion(model="other", finish_reason="length"))
    rows = read_rows(result.log_path)
    assert {(row["model_id"], row["finish_reason"]) for row in rows} == {("other", "length")}
    assert result.diagnostics[ModelMismatch("strong", "large", "other")] == 10
    assert result.diagnostics[TruncatedAnswer("fast")] == 10
    assert "came from other" in str(result)


@pytest.mark.parametrize(
    ("input_options", "setting"),
    [
        ({"models": ("newer", "large")}, "model"),
        ({"max_tokens": 9}, "max_tokens"),
        ({"generation_toml": 'stop = ["."]'}, "stop"),
        ({"extra_toml": "[tiers.strong.extra_body]\nreasoning_effort = 'low'"}, "reasoning_effort"),
        ({"drop_stop_token": True}, "ucci_drop_stop_token"),
    ],
)
def test_collect_rejects_log_with_other_settings(harness, input_options, setting):
    harness.run_collect()
    with pytest.raises(InputError, match=f"another {setting}"):
        harness.run_collect(**input_options)


def test_collect_rejects_concurrent_run(harness):
    with (
        create_file_lock(harness.log_path, ".collect.lock"),
        pytest.raises(InputError, match="another process is collecting"),
    ):
        harness.run_collect()


def test_collect_resumes_after_kill_without_lost_or_duplicate_rows(tmp_path):
    log_path = tmp_path / "log.jsonl"

    def make_delayed_response(body):
        time.sleep(0.02)
        return make_response(body)

    def kill_after_rows(command, row_count):
        with subprocess.Popen(command) as process:
            wait_until(
                lambda: (
                    process.poll() is not None
                    or (log_path.exists() and log_path.read_bytes().count(b"\n") > row_count)
                ),
                timeout_seconds=120,
            )
            process.kill()

    with run_scripted_server(make_delayed_response) as base_url:
        prompts_path, config_path = write_inputs(tmp_path, base_url, prompt_count=200)
        arguments = ["collect", "--prompts", str(prompts_path), "--config", str(config_path)]
        for row_count in (10, 150):
            kill_after_rows([sys.executable, "-m", "cascade", *arguments], row_count)
        with log_path.open("ab") as file:
            file.write(b'{"id": "truncated')
        assert main(arguments) == 0
    rows = read_rows(log_path)
    assert len(rows) == len({(row["prompt"], row["stage"]) for row in rows}) == 400


def write_llama_inputs(directory, llama_url, *, drop_stop_token, generation_toml=""):
    examples = [
        {"role": "user", "content": "Capital of Peru?"},
        {"role": "assistant", "content": "Lima"},
    ] * 2
    rows = [
        {"messages": [*examples, {"role": "user", "content": f"Capital of {country}?"}]}
        for country in ("France", "Japan", "Italy", "Spain", "Egypt")
    ]
    return write_inputs(
        directory,
        llama_url,
        rows=rows,
        drop_stop_token=drop_stop_token,
        max_tokens=24,
        generation_toml=generation_toml,
        models=("smollm2-135m", "smollm2-135m"),
    )


def test_probe_detects_llama_server_stop_token(tmp_path, llama_url):
    with pytest.raises(InputError, match="ucci_drop_stop_token = true"):
        collect(*write_llama_inputs(tmp_path, llama_url, drop_stop_token=False))


def test_collect_reads_llama_server_logprobs(tmp_path, llama_url):
    log_path = collect(*write_llama_inputs(tmp_path, llama_url, drop_stop_token=True)).log_path
    pairs = read_rows(pair(log_path, stage="local_fast", out=tmp_path / "pairs.jsonl").path)
    assert len(pairs) == 5
    assert all(0 < row["u"] < 1 and row["top2_logprobs"] and row["answer"] for row in pairs)


def test_collect_computes_u_of_one_token_before_stop_string(tmp_path, llama_url):
    # The grammar makes every answer one token, followed by the stop string.
    paths = write_llama_inputs(
        tmp_path, llama_url, drop_stop_token=True, generation_toml='stop = ["."]'
    )
    with paths[1].open("a") as file:
        file.write("[tiers.fast.extra_body]\ngrammar = 'root ::= [A-Z] \".\"'")
    rows = [row for row in read_rows(collect(*paths).log_path) if row["stage"] == "local_fast"]
    assert [len(row["top2_logprobs"]) for row in rows] == [1] * 5
    assert all(0 < row["u"] < 1 for row in rows)


def test_user_columns_do_not_overwrite_fields(harness, tmp_path):
    columns = {"Answer": "gold", "Model ID": "mine", "Stage": "lead", "U": 9, "Large Answer": "x"}
    rows = [{"prompt": "Yes?", "reference": True} | columns]
    log_path = harness.run_collect(lambda _: make_completion("true"), rows=rows).log_path
    (row,) = read_pairs(pair(log_path, stage="local_fast", out=tmp_path / "pairs.jsonl").path)
    assert (row.answer, row.large_answer, row.small_model) == ("true", "true", "small")
    assert (row.small_correct, row.get_extra_columns()["own_answer"]) == (1, "gold")


def test_collect_rejects_unknown_split(harness):
    with pytest.raises(InputError, match="line 1: split is 'train'"):
        harness.run_collect(rows=[{"prompt": "No?", "split": "train"}])


def test_collect_uses_http_proxy_from_environment(tmp_path, monkeypatch):
    with (
        run_scripted_server(lambda _: make_completion("from origin")) as origin_url,
        run_scripted_server(lambda _: make_completion("from proxy")) as proxy_url,
    ):
        monkeypatch.setenv("http_proxy", proxy_url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "")
        result = collect(*write_inputs(tmp_path, origin_url, prompt_count=2))
    assert [row["answer"] for row in read_rows(result.log_path)] == ["from proxy"] * 4


def test_collect_does_not_log_url_query(tmp_path, caplog):
    caplog.set_level("INFO")
    with run_scripted_server(make_response) as base_url:
        result = collect(*write_inputs(tmp_path, f"{base_url}?key=secret", prompt_count=2))
    assert result.written_count == 4
    assert "secret" not in caplog.text + result.log_path.read_text()
