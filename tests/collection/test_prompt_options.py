import csv
import json

import pytest
from helpers.collection import CollectionHarness
from helpers.files import read_rows, write_rows
from helpers.llama import TOOL_TEMPLATE_OPTIONS, run_llama_server
from helpers.model_server import make_completion
from helpers.structured_requests import (
    INTENT_FORMAT,
    ROUTE_TOOL,
    make_tool_call,
    make_tool_completion,
)

from cascade import InputError
from cascade.collection.prompts import read_prompts
from cascade.collection.result import InvalidAnswer
from cascade.comparison.alignment import locate_fields
from cascade.comparison.extractor import AnswerExtractor
from cascade.llm.validation import ValidationFailure, validate_answer
from cascade.workbench import collect

OPTIONS = {
    "response_format": INTENT_FORMAT,
    "tools": [ROUTE_TOOL],
    "tool_choice": "none",
    "parallel_tool_calls": False,
    "max_tokens": 5,
    "stop": ["\n"],
}
TOOL_MESSAGES = [
    {"role": "user", "content": "Take this back."},
    {"role": "assistant", "tool_calls": [make_tool_call("route", {"intent": "returns"})]},
    {"role": "tool", "tool_call_id": "call_1", "content": "ok"},
]
ROW = {"id": "a", "prompt": "Refund me.", **OPTIONS}


@pytest.fixture
def harness(tmp_path):
    return CollectionHarness(tmp_path)


def test_collect_sends_options_to_every_tier(harness):
    harness.run_collect(rows=[ROW])
    assert [{key: body[key] for key in OPTIONS} for body in harness.requests] == [OPTIONS] * 2


def test_collect_logs_only_client_options(harness):
    harness.run_collect(rows=[ROW], generation_toml='stop = ["END"]')
    expected = {key: value for key, value in OPTIONS.items() if key != "max_tokens"}
    rows = read_rows(harness.log_path)
    assert [(row["request_options"], row["max_tokens"]) for row in rows] == [(expected, 5)] * 2


def test_collect_resumes_unchanged_options(harness):
    harness.run_collect(rows=[ROW])
    assert harness.run_collect(rows=[ROW]).existing_count == 2


@pytest.mark.parametrize(
    "change",
    [
        {"response_format": {"type": "json_object"}},
        {"response_format": None},
        {"tools": [ROUTE_TOOL, ROUTE_TOOL]},
        {"tool_choice": "auto"},
        {"max_tokens": 6},
        {"stop": "."},
    ],
)
def test_collect_rejects_log_with_other_options(harness, change):
    harness.run_collect(rows=[ROW])
    with pytest.raises(InputError, match=f"another {next(iter(change))}"):
        harness.run_collect(rows=[ROW | change])


def test_collect_rejects_log_whose_options_were_not_sent(harness):
    rows = read_rows(harness.run_collect(rows=[{"id": "a", "prompt": "Hi"}]).log_path)
    write_rows(harness.log_path, [row | {"request_settings": None} for row in rows])
    with pytest.raises(InputError, match="another tools"):
        harness.run_collect(rows=[{"id": "a", "prompt": "Hi", "tools": [ROUTE_TOOL]}])


def test_collect_sends_and_logs_tool_messages(harness):
    harness.run_collect(rows=[{"messages": TOOL_MESSAGES, "tools": [ROUTE_TOOL]}])
    assert harness.requests[0]["messages"] == TOOL_MESSAGES
    assert read_rows(harness.log_path)[0]["prompt"] == (
        "user: Take this back.\n\n"
        'assistant: [tool calls] [{"name": "route", "arguments": {"intent": "returns"}}]\n\n'
        "tool: ok"
    )


def test_collect_logs_tool_calls(harness):
    call = make_tool_call("route", '{"intent":"billing"}')
    harness.run_collect(lambda _: make_tool_completion(call), rows=[{"prompt": "Refund me."}])
    row = read_rows(harness.log_path)[0]
    assert row["answer"] == '[tool calls] [{"name": "route", "arguments": {"intent": "billing"}}]'
    assert (row["tool_calls"], row["u"], row["tokens"]) == ([call], None, ["x"])
    assert len(row["top2_logprobs"]) == len(row["token_logprobs"]) == 1


def test_collect_counts_invalid_answers(harness):
    rows = [{"prompt": "Refund me.", "response_format": INTENT_FORMAT}]
    result = harness.run_collect(lambda _: make_completion("billing"), rows=rows)
    assert result.diagnostics[InvalidAnswer("fast", ValidationFailure.INVALID_JSON)] == 1


def test_read_prompts_decodes_table_cells(tmp_path):
    path = tmp_path / "prompts.csv"
    cells = [value if isinstance(value, str) else json.dumps(value) for value in ROW.values()]
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([ROW, cells, ["b", "Hi"] + [" "] * len(OPTIONS)])
    assert [prompt.options for prompt in read_prompts(path)] == [OPTIONS, {}]


@pytest.mark.parametrize("stop", ["\n", "[END]", "none", " Q:"])
def test_read_prompts_preserves_stop_string(tmp_path, stop):
    (prompt,) = read_prompts(write_rows(tmp_path / "p.jsonl", [{"prompt": "Hi", "stop": stop}]))
    assert prompt.options == {"stop": stop}


def test_read_prompts_derives_id_from_tools_and_format(tmp_path):
    rows = [{"prompt": "Hi"} | item for item in ({}, {"tools": [ROUTE_TOOL]}, OPTIONS)]
    prompts = read_prompts(write_rows(tmp_path / "p.jsonl", rows))
    assert all(prompt.request_id.endswith("-1") for prompt in prompts)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"response_format": "json"}, "response_format must be an object"),
        ({"response_format": "{'type': 'text'}"}, "valid JSON"),
        ({"tools": "hammer"}, "tools must be a list"),
        ({"tools": [{"type": "function", "name": "route"}]}, "tools must be a list"),
        ({"tool_choice": "route"}, "tool_choice must be"),
        ({"tool_choice": "required"}, "no tools"),
        ({"max_tokens": 0}, "max_tokens must be"),
        ({"tools": [ROUTE_TOOL | {"type": "Function"}]}, "tools must be a list"),
        ({"stop": "['a', 'b']"}, "valid JSON"),
        ({"stop": [1]}, "stop must be"),
    ],
)
def test_read_prompts_rejects_invalid_option(tmp_path, options, message):
    with pytest.raises(InputError, match=f"line 1: .*{message}"):
        read_prompts(write_rows(tmp_path / "p.jsonl", [{"prompt": "Hi"} | options]))


def test_read_prompts_accepts_system_as_system_prompt(tmp_path):
    (prompt,) = read_prompts(write_rows(tmp_path / "p.jsonl", [{"prompt": "Hi", "system": "x"}]))
    assert prompt.messages[0] == {"role": "system", "content": "x"}


def collect_from_llama_server(directory, base_url, prompt_row):
    """Return the only observation of a config that has only the fast tier."""
    config_path = directory / "inference.toml"
    config_path.write_text(
        "[router]\nucci_drop_stop_token = true\n"
        f'[tiers.fast]\nbase_url = "{base_url}"\nmodel = "smollm2-135m"\nlogprobs = true'
    )
    prompts_path = write_rows(directory / "prompts.jsonl", [prompt_row | {"max_tokens": 48}])
    (row,) = read_rows(collect(prompts_path, config_path).log_path)
    return row


def assert_intent_is_located_in_tokens(row):
    extraction = AnswerExtractor("json:intent").extract_fields(row["answer"])
    text = "".join(row["tokens"])
    start, end = locate_fields(extraction, row["answer"], text)[-1]
    assert text[start:end] == extraction.fields[-1].value
    assert len(row["tokens"]) == len(row["token_logprobs"]) == len(row["top2_logprobs"])


def test_collect_gets_schema_constrained_answer_from_llama_server(tmp_path, llama_url):
    prompt_row = {"prompt": "I was charged twice.", "response_format": INTENT_FORMAT}
    row = collect_from_llama_server(tmp_path, llama_url, prompt_row)
    assert validate_answer(row["answer"], row["request_options"]) is None
    assert_intent_is_located_in_tokens(row)


def test_collect_gets_forced_tool_call_from_llama_server(tmp_path):
    # llama-server lets a model write text before a required call, so the model needs an example.
    messages = [*TOOL_MESSAGES, {"role": "user", "content": "I was charged twice."}]
    prompt_row = {"messages": messages, "tools": [ROUTE_TOOL], "tool_choice": "required"}
    with run_llama_server(*TOOL_TEMPLATE_OPTIONS) as base_url:
        row = collect_from_llama_server(tmp_path, base_url, prompt_row)
    assert row["tool_calls"][0]["function"]["name"] == "route"
    assert validate_answer(row["answer"], row["request_options"]) is None
    assert_intent_is_located_in_tokens(row)
