"""End to end: the openai client, `cascade serve`, a real llama-server and `cascade pair`."""

import json
import subprocess
import sys
from contextlib import contextmanager

import openai
import pytest
from helpers.client_libraries import (
    create_anthropic_client,
    request_anthropic_message,
    request_openai_response,
)
from helpers.files import read_rows
from helpers.gate import ENABLE_LOG
from helpers.llama import TOOL_TEMPLATE_OPTIONS, run_llama_server
from helpers.router_files import build_learned_keys, write_router
from helpers.structured_requests import INTENT_FORMAT, ROUTE_TOOL, make_tool_call

from cascade.cli import main

CONFIG_TEMPLATE = """
[openai_compat]
base_url = "{url}"
model = "smollm2-135m"

[generation]
max_tokens = 24
stop = ["."]

[router]
fast_model = "smollm2-135m"
strong_model = "smollm2-135m"
ucci_fast_router = "fast.json"
ucci_observations = "live.jsonl"
ucci_drop_stop_token = true
ucci_shadow_strong = true
ucci_shadow_max_inflight = 4
"""


@contextmanager
def run_serve_command(directory, *options):
    command = [sys.executable, "-m", "cascade", "serve", "--port", "0", *options]
    with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with openai.OpenAI(base_url=url, api_key="unused", max_retries=0) as client:
                yield client
        finally:
            process.terminate()


def request_capital(client, country, stream):
    """Return the serving tier and its answer."""
    messages = [{"role": "user", "content": f"What is the capital of {country}?"}]
    raw_response = client.chat.completions.with_raw_response.create(
        model="any", messages=messages, stream=stream
    )
    if stream:
        answer = "".join(chunk.choices[0].delta.content or "" for chunk in raw_response.parse())
    else:
        answer = raw_response.parse().choices[0].message.content
    return raw_response.headers["x-cascade-tier"], answer


@pytest.mark.skipif(sys.platform == "win32", reason="terminate() leaves no time to flush")
def test_serve_logs_live_traffic_that_pair_can_read(llama_url, gate_harness):
    directory = gate_harness.directory
    gate_harness.config_path.write_text(CONFIG_TEMPLATE.format(url=llama_url))
    with run_serve_command(directory, "--dry-run") as client:
        served = [request_capital(client, "Ghana", True)]
    with run_serve_command(directory) as client:
        write_router(directory / "fast.json", theta=-1)
        served += [request_capital(client, "France", False), request_capital(client, "Japan", True)]
        write_router(directory / "fast.json", theta=1.0)
        served += [request_capital(client, "Italy", False), request_capital(client, "Peru", True)]
    assert [tier for tier, _ in served] == ["strong"] * 3 + ["fast"] * 2

    file_arguments = [
        "--observations",
        str(directory / "live.jsonl"),
        "--out",
        str(directory / "pairs.jsonl"),
    ]
    assert main(["pair", "--stage", "local_fast", *file_arguments]) == 0
    pairs = {pair["prompt"].split()[-1]: pair for pair in read_rows(directory / "pairs.jsonl")}
    countries = ["Ghana?", "France?", "Japan?", "Italy?", "Peru?"]
    for country, (tier, answer) in zip(countries, served, strict=True):
        pair = pairs[country]
        assert answer == pair["answer" if tier == "fast" else "large_answer"] != ""
        assert pair["large_answer"]
        assert 0 < pair["u"] < 1


def request_intent(client, stream, options):
    """Return the serving tier and the parsed JSON of its answer or tool call."""
    # llama-server lets a model write text before a required call, so the model needs an example.
    example_call = make_tool_call("route", {"intent": "returns"})
    example = [
        {"role": "user", "content": "Take this back."},
        {"role": "assistant", "tool_calls": [example_call]},
        {"role": "tool", "tool_call_id": "call_1", "content": "ok"},
    ]
    messages = [
        *example * ("tools" in options),
        {"role": "user", "content": "I was charged twice."},
    ]
    raw_response = client.chat.completions.with_raw_response.create(
        model="any", messages=messages, stream=stream, max_tokens=64, **options
    )
    if stream:
        parts = [chunk.choices[0].delta for chunk in raw_response.parse()]
    else:
        parts = [raw_response.parse().choices[0].message]
    if "tools" in options:
        texts = [call.function.arguments for part in parts for call in part.tool_calls or ()]
    else:
        texts = [part.content for part in parts]
    return raw_response.headers["x-cascade-tier"], json.loads("".join(filter(None, texts)))


@pytest.mark.skipif(sys.platform == "win32", reason="terminate() leaves no time to flush")
def test_serve_keeps_json_and_forced_tool_call(gate_harness):
    requests = [
        {"response_format": INTENT_FORMAT},
        {"tools": [ROUTE_TOOL], "tool_choice": "required"},
    ]
    gate_harness.write_config(f"{ENABLE_LOG}ucci_drop_stop_token = true")
    with run_llama_server(*TOOL_TEMPLATE_OPTIONS) as base_url:
        gate_harness.replace_base_urls(base_url)
        with run_serve_command(gate_harness.directory, "--dry-run") as client:
            served = [request_intent(client, True, options) for options in requests]
        gate_harness.write_logged_scope(**build_learned_keys(["value_logprobs"], "json:intent"))
        with run_serve_command(gate_harness.directory) as client:
            for stream in (False, True):
                served += [request_intent(client, stream, options) for options in requests]
    assert [tier for tier, _ in served] == ["strong"] * 2 + ["fast"] * 4
    assert all(value["intent"] in ("billing", "returns") for _, value in served)
    assert all(row["sampled"] for row in gate_harness.read_log()[:4])


@pytest.mark.parametrize("stream", [False, True])
def test_three_apis_get_same_answer_from_llama_server(tmp_path, llama_url, stream):
    (tmp_path / "inference.toml").write_text(CONFIG_TEMPLATE.format(url=llama_url))
    write_router(tmp_path / "fast.json", theta=-1 if stream else 1)  # escalate the streams
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    with run_serve_command(tmp_path) as client:
        base_url = str(client.base_url).removesuffix("/v1/")
        _, answer = request_capital(client, "France", stream)
        response = request_openai_response(base_url, stream, input=messages)
        message = request_anthropic_message(base_url, stream, messages=messages)
        with create_anthropic_client(base_url) as anthropic_client:
            count = anthropic_client.messages.count_tokens(model="any", messages=messages)
    assert "Paris" in answer
    assert response.output_text == message.content[0].text == answer
    assert response.usage.cascade_tiers[-1]["prompt_tokens"] == count.input_tokens
