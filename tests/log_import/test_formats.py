import csv
import json
import random

import pytest
from helpers.files import write_rows
from helpers.logs import (
    SYSTEM_MESSAGE,
    TOOL,
    TOOL_CALL,
    USAGE,
    make_batch_input,
    make_batch_output,
    make_langfuse_record,
    make_litellm_record,
    make_messages,
    make_otlp_document,
    make_part_message,
    make_span,
    make_spend_record,
)

from cascade import InputError
from cascade.collection.collector import plan_collection
from cascade.log_import import import_logs, reader
from cascade.log_import.diagnostics import RejectedAnswer, RejectionReason, SkipReason

RESPONSES_ITEM = {
    "id": "m1",
    "type": "message",
    "role": "assistant",
    "content": [{"type": "output_text", "text": "billing"}],
}
LEGACY_ATTRIBUTES = {
    **dict.fromkeys(("gen_ai.input.messages", "gen_ai.output.messages", "gen_ai.operation.name")),
    "gen_ai.system_instructions": None,
    "gen_ai.prompt.0.role": "system",
    "gen_ai.prompt.0.content": "Name the queue.",
    "gen_ai.prompt.1.role": "user",
    "gen_ai.prompt.1.content": "Ticket 0",
    "gen_ai.completion.0.content": "billing",
}
RECORDS_BY_FORMAT = {
    "litellm": [make_litellm_record()],
    "litellm_spend_log": [make_spend_record()],
    "litellm_responses": [
        make_litellm_record(
            call_type="aresponses",
            messages=make_messages()[1:],
            model_parameters={
                "instructions": "Name the queue.",
                "temperature": 0,
                "max_output_tokens": 50,
            },
            response={"model": "large-2026-04-14", "output": [RESPONSES_ITEM], "usage": USAGE},
        )
    ],
    "litellm_anthropic": [
        make_litellm_record(
            call_type="anthropic_messages",
            messages=make_messages()[1:],
            model_parameters={"system": "Name the queue.", "temperature": 0, "max_tokens": 50},
            response={
                "model": "large-2026-04-14",
                "content": [{"type": "text", "text": "billing"}],
                "stop_reason": "end_turn",
                "usage": {"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 9},
            },
        )
    ],
    "langfuse": [make_langfuse_record()],
    "langfuse_streamed": [make_langfuse_record(output="billing")],
    "langfuse_responses": [make_langfuse_record(output=RESPONSES_ITEM)],
    "langfuse_choice_event": [
        make_langfuse_record(output={"message": {"role": "assistant", "content": "billing"}})
    ],
    "langfuse_text_parameters": [
        make_langfuse_record(
            modelParameters={"temperature": "0", "max_tokens": "50", "n": "null", "seed": ""}
            | {"top_k": -1, "stop_sequences": '{"arrayValue":{}}'}
        )
    ],
    "langfuse_vercel": [
        make_langfuse_record(
            modelParameters={"temperature": 0, "maxTokens": 50}
            | {"system": "openai.chat", "maxRetries": "2"}
        )
    ],
    "langfuse_blob_export": [
        make_langfuse_record(
            **dict.fromkeys(("startTime", "model", "modelParameters")),
            start_time="2027-01-01 00:00:00.000000",
            provided_model_name="large-2026-04-14",
            model_parameters='{"temperature": 0, "maxTokens": 50}',
        )
    ],
    "span": [make_span()],
    "otlp": [make_otlp_document()],
    "otlp_legacy": [make_otlp_document(LEGACY_ATTRIBUTES)],
    "otlp_event": [
        make_otlp_document(
            {"gen_ai.input.messages": None},
            events=[
                {
                    "name": "gen_ai.client.inference.operation.details",
                    "attributes": {
                        "gen_ai.input.messages": [make_part_message("user", "Ticket 0")]
                    },
                }
            ],
        )
    ],
    "batch": [make_batch_output(), make_batch_input()],
}


def assert_standard_call(harness):
    (prompt,), (answer,) = harness.read_prompts(), harness.read_answers()
    assert prompt["messages"] == make_messages()
    assert prompt["request_options"] == {"temperature": 0, "max_tokens": 50}
    expected = {
        "stage": "local_strong",
        "answer": "billing",
        "model_id": "large-2026-04-14",
        "finish_reason": "stop",
        "max_tokens": 50,
        "prompt_tokens": 100,
        "cached_tokens": 60,
        "completion_tokens": 9,
    }
    assert {key: answer[key] for key in expected} == expected
    if answer["imported_from"] != "openai_batch":
        assert (answer["time"], answer["generation_time_ms"]) == ("2027-01-01T00:00:00Z", 1500)


@pytest.mark.parametrize("name", RECORDS_BY_FORMAT)
def test_import_reads_format(harness, name):
    harness.import_records(*RECORDS_BY_FORMAT[name])
    assert_standard_call(harness)


@pytest.mark.parametrize("name", ["litellm_spend_log", "langfuse"])
def test_import_reads_csv_export(harness, tmp_path, name):
    (record,) = RECORDS_BY_FORMAT[name]
    cells = [value if isinstance(value, str) else json.dumps(value) for value in record.values()]
    with (tmp_path / "export.csv").open("w", newline="") as file:
        csv.writer(file).writerows([record, cells])
    import_logs(tmp_path / "export.csv", harness.config_path)
    assert_standard_call(harness)


def test_import_reads_api_page(harness, tmp_path):
    page = {"data": [make_langfuse_record()], "meta": {"cursor": None}}
    (tmp_path / "page.json").write_text(json.dumps(page))
    import_logs(tmp_path / "page.json", harness.config_path)
    assert_standard_call(harness)


def test_import_omits_gateway_keys(harness):
    harness.import_records(make_spend_record())
    assert "s3cret" not in harness.prompts_path.read_text() + harness.log_path.read_text()


def test_import_keeps_text_of_json_answer(harness):
    harness.import_records(make_langfuse_record(output='{"role":  "admin"}'))
    assert harness.read_answers()[0]["answer"] == '{"role":  "admin"}'


def test_import_infers_truncation_from_token_count(harness):
    harness.import_records(make_langfuse_record(modelParameters={"max_tokens": 9}))
    assert harness.read_answers()[0]["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("logged_type", "expected_type"), [("json_object", "json_object"), ("object", "json_schema")]
)
def test_import_reads_openllmetry_response_format(harness, logged_type, expected_type):
    schema = json.dumps({"type": logged_type})
    harness.import_records(make_span({"gen_ai.request.structured_output_schema": schema}))
    assert harness.read_prompts()[0]["response_format"]["type"] == expected_type


def test_import_ignores_langfuse_defaults(harness):
    parameters = {"temperature": 1, "max_tokens": "Infinity", "top_p": 1, "frequency_penalty": 0}
    result = harness.import_records(make_langfuse_record(modelParameters=parameters))
    assert "request_options" not in harness.read_prompts()[0]
    assert result.default_temperature_count == 1


@pytest.mark.parametrize(
    "record",
    [
        make_langfuse_record(
            input={"messages": make_messages(), "tools": [TOOL]},
            output={"role": "assistant", "content": None, "tool_calls": [TOOL_CALL]},
        ),
        make_langfuse_record(
            input=[*make_messages(), {"role": "tool", "content": TOOL}],
            output={"role": "assistant", "tool_calls": [{"name": "look_up", "args": {}}]},
        ),
        make_span(
            {
                "gen_ai.tool.definitions": json.dumps([{"type": "function"} | TOOL["function"]]),
                "gen_ai.output.messages": [
                    make_part_message("assistant", {"type": "tool_call", "name": "look_up"})
                ],
            }
        ),
    ],
)
def test_import_reads_tool_calls(harness, record):
    harness.import_records(record)
    assert harness.read_prompts()[0]["tools"] == [TOOL]
    expected_answer = '[tool calls] [{"name": "look_up", "arguments": {}}]'
    assert harness.read_answers()[0]["answer"] == expected_answer


@pytest.mark.parametrize(
    "output",
    [
        {"additional_kwargs": {"tool_calls": [TOOL_CALL]}, "content": ""},
        {"content": [{"type": "tool_use", "id": "c1", "name": "look_up", "input": {}}]},
    ],
)
def test_import_reads_framework_tool_calls(harness, output):
    logged_input = {"messages": make_messages(), "tools": [TOOL]}
    record = make_langfuse_record(input=logged_input, output=output | {"role": "assistant"})
    harness.import_records(record)
    expected_answer = '[tool calls] [{"name": "look_up", "arguments": {}}]'
    assert harness.read_answers()[0]["answer"] == expected_answer


@pytest.mark.parametrize(
    "output",
    [
        {"candidates": [{"content": {"role": "model", "parts": [{"text": "billing"}]}}]},
        [{"role": "assistant", "content": "billing"}, {"role": "assistant", "content": "returns"}],
    ],
)
def test_import_never_reuses_unknown_envelope_as_answer(harness, output):
    result = harness.import_records(make_langfuse_record(output=json.dumps(output)))
    assert result.rejected == {RejectedAnswer(RejectionReason.NO_ANSWER): 1}
    assert harness.read_answers() == []


def make_user_record(content):
    return make_litellm_record(messages=[{"role": "user", "content": content}])


@pytest.mark.parametrize(
    ("record", "reason"),
    [
        (make_litellm_record(status="failure"), SkipReason.FAILED),
        (make_langfuse_record(level="ERROR"), SkipReason.FAILED),
        (make_otlp_document(status={"code": 2}), SkipReason.FAILED),
        (make_spend_record(cache_hit="True"), SkipReason.CACHE_HIT),
        (make_litellm_record(call_type="aembedding"), SkipReason.NOT_CHAT),
        (make_langfuse_record(type="SPAN"), SkipReason.NOT_CHAT),
        (make_span({"gen_ai.operation.name": "invoke_agent"}), SkipReason.NOT_CHAT),
        (make_batch_input() | {"url": "/v1/embeddings"}, SkipReason.NOT_CHAT),
        (make_spend_record(proxy_server_request="{}"), SkipReason.NO_PROMPT),
        (make_span({"gen_ai.input.messages": None}), SkipReason.NO_PROMPT),
        (make_user_record("redacted-by-litellm"), SkipReason.REDACTED),
        (make_langfuse_record(input="[REDACTED]"), SkipReason.REDACTED),
        (make_user_record("a... (litellm_truncated skipped 9 chars) ...z"), SkipReason.TRUNCATED),
        (make_span({"gen_ai.input.messages": '[{"role": "us'}), SkipReason.TRUNCATED),
        (
            make_spend_record(
                proxy_server_request={"messages": make_messages()[1:]}, prompt_tokens=900
            ),
            SkipReason.TRUNCATED,
        ),
        (make_user_record([{"type": "image_url", "image_url": {"url": "x"}}]), SkipReason.NOT_TEXT),
        (
            make_span(
                {"gen_ai.input.messages": [make_part_message("user", "a", {"type": "blob"})]}
            ),
            SkipReason.NOT_TEXT,
        ),
        (make_litellm_record(model_parameters={"n": 2}), SkipReason.UNGATED_OPTION),
        (make_litellm_record(model_parameters={"temperature": 1.5}), SkipReason.UNGATED_OPTION),
        (
            make_spend_record(proxy_server_request={"input": "Why?", "previous_response_id": "r"}),
            SkipReason.UNGATED_OPTION,
        ),
        (
            make_litellm_record(messages=[*make_messages(), {"role": "assistant", "content": "{"}]),
            SkipReason.PREFILL,
        ),
        (make_span({"gen_ai.output.type": "json"}), SkipReason.MISSING_OPTION),
        (
            make_langfuse_record(output={"role": "assistant", "tool_calls": [TOOL_CALL]}),
            SkipReason.MISSING_OPTION,
        ),
        (
            make_langfuse_record(output=[{"toolCallId": "c", "toolName": "a", "input": "{}"}]),
            SkipReason.MISSING_OPTION,
        ),
        (
            make_langfuse_record(input=[{"role": "tool", "tool_call_id": "c", "content": "7"}]),
            SkipReason.MISSING_OPTION,
        ),
        (make_langfuse_record(input="system: Be brief.\nuser: Hi"), SkipReason.MISSING_OPTION),
        (make_langfuse_record(input={"contents": "Hi"}), SkipReason.UNKNOWN_API),
        ({"instruction": "<image>Who?", "output": "A", "images": ["1.jpg"]}, SkipReason.NOT_TEXT),
        (make_langfuse_record(input=[{"role": "bot", "content": "Hi"}]), SkipReason.UNKNOWN_ROLE),
        (make_batch_output(), SkipReason.NO_BATCH_INPUT),
        (make_litellm_record(messages=[1]), SkipReason.MALFORMED),
        (make_litellm_record(messages=[SYSTEM_MESSAGE]), SkipReason.MALFORMED),
        ({"level": "info"}, SkipReason.UNKNOWN_FORMAT),
    ],
)
def test_import_counts_skipped_record(harness, record, reason):
    result = harness.import_records(make_litellm_record(1), record)
    assert [(skipped.reason, count) for skipped, count in result.skipped.items()] == [(reason, 1)]
    assert len(harness.read_prompts()) == 1


def test_import_joins_batch_files_in_any_order(harness, tmp_path):
    inputs = [make_batch_input(f"r{index}", index) for index in range(4)]
    outputs = [
        make_batch_output("r2", status_code=400),
        make_batch_output("r1", "Ticket 1"),
        make_batch_output("r0", status_code=500),
        make_batch_output("r0", "Ticket 0"),
    ]
    paths = [write_rows(tmp_path / "out.jsonl", outputs), write_rows(tmp_path / "in.jsonl", inputs)]
    result = import_logs(paths, harness.config_path)
    assert [row["answer"] == row["prompt"] for row in harness.read_answers()] == [True, True]
    assert result.rejected == {RejectedAnswer(RejectionReason.NO_BATCH_OUTPUT): 1}
    assert [skipped.reason for skipped in result.skipped] == [SkipReason.FAILED]


def test_import_rejects_answers_of_batches_with_same_ids(harness):
    records = make_batch_input(index=0), make_batch_input(index=1), make_batch_output()
    result = harness.import_records(*records)
    assert result.rejected == {RejectedAnswer(RejectionReason.AMBIGUOUS_BATCH): 2}


@pytest.mark.parametrize(
    "record",
    [
        {"messages": [*make_messages(), {"role": "assistant", "content": "billing"}]},
        {"system": "Name the queue.", "instruction": "Ticket 0", "input": "", "output": "billing"},
        {
            "conversations": [
                {"from": "system", "value": "Name the queue."},
                {"from": "human", "value": "Ticket 0"},
                {"from": "gpt", "value": "billing"},
            ]
        },
    ],
)
def test_import_keeps_training_answer_as_reference(harness, record):
    harness.import_records(record | {"team": "x"})
    (prompt,) = harness.read_prompts()
    assert (prompt["messages"], prompt["reference"]) == (make_messages(), "billing")
    assert (prompt["team"], harness.read_answers()) == ("x", [])


def test_import_rejects_unknown_format(harness):
    with pytest.raises(InputError, match=r"line 1: the format is unknown \(keys: 'level'\)"):
        harness.import_records({"level": "info"})


def test_import_limits_only_leading_unknown_records(harness, monkeypatch):
    monkeypatch.setattr(reader, "_MAX_LEADING_UNKNOWN_RECORDS", 3)
    unknown_records = [{"level": "info"}] * 3
    assert harness.import_records(make_litellm_record(), *unknown_records).prompt_count == 1
    with pytest.raises(InputError, match="line 1: the format is unknown"):
        harness.import_records(*unknown_records, make_litellm_record())


def test_import_of_mutated_records_leaves_collectable_workspace(harness):
    rng = random.Random(0)
    values = [None, 0, -1, 1e308, 10**30, True, "", "{", "x", [], [None], {}, {"a": []}, [{"a": 1}]]

    def mutate(value):
        if isinstance(value, str) and value.startswith(("{", "[")):
            return json.dumps(mutate(json.loads(value)))
        if isinstance(value, dict) and value and rng.random() < 0.9:
            key = rng.choice(list(value))
            return value | {key: mutate(value[key])}
        if isinstance(value, list) and value and rng.random() < 0.9:
            return [*value[:-1], mutate(value[-1])]
        return rng.choice(values)

    def make_unique(record, index):
        text = json.dumps(record)
        for identifier in ("chatcmpl-0", '"o1', '"0x2', '"02', "request-0"):
            text = text.replace(identifier, f"{identifier}-{index}")
        return json.loads(text)

    originals = [record for records in RECORDS_BY_FORMAT.values() for record in records]
    records = [
        mutate(make_unique(record, f"{index}-{offset}"))
        for index in range(150)
        for offset, record in enumerate(originals)
    ]
    result = harness.import_records(*(each for each in records if isinstance(each, dict)))
    call_count = plan_collection(config_path=harness.config_path).call_count
    assert result.reused_count > 500
    assert call_count == 2 * result.prompt_count - result.reused_count
