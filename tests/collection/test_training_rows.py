import json

import pandas as pd
import pytest

from cascade import InputError
from cascade.collection.prompts import read_prompts

SYSTEM = {"role": "system", "content": "Name the queue."}
USER = {"role": "user", "content": "Classify:\n\nLate parcel"}
ANSWER = {"role": "assistant", "content": "shipping"}
CALL = {"name": "track", "arguments": {"order": 7}}
ROW_BY_FORMAT = {
    "chat": {"messages": [SYSTEM, USER, ANSWER | {"weight": 1}]},
    "completion": {
        "system": SYSTEM["content"],
        "prompt": USER["content"],
        "completion": "shipping",
    },
    "sharegpt": {
        "conversations": [
            {"from": "system", "value": SYSTEM["content"]},
            {"from": "human", "value": USER["content"]},
            {"from": "gpt", "value": "shipping"},
        ]
    },
    "alpaca": {
        "system": SYSTEM["content"],
        "instruction": "Classify:",
        "input": "Late parcel",
        "output": "shipping",
    },
}


def read_row(directory, row):
    (directory / "a.jsonl").write_text(json.dumps(row))
    (prompt,) = read_prompts(directory / "a.jsonl")
    return prompt.messages, prompt.columns


@pytest.mark.parametrize(
    "row", [*ROW_BY_FORMAT.values(), {"prompt": [SYSTEM, USER], "completion": [ANSWER]}]
)
def test_read_prompts_training_answer_becomes_reference(tmp_path, row):
    assert read_row(tmp_path, row) == ([SYSTEM, USER], {"reference": "shipping"})


@pytest.mark.parametrize("row", ROW_BY_FORMAT.values(), ids=ROW_BY_FORMAT)
def test_read_prompts_training_row_in_table(tmp_path, row):
    cells = {key: json.dumps(cell) if isinstance(cell, list) else cell for key, cell in row.items()}
    pd.DataFrame([cells]).to_csv(tmp_path / "a.csv")
    (prompt,) = read_prompts(tmp_path / "a.csv")
    assert (prompt.messages, prompt.columns) == ([SYSTEM, USER], {"reference": "shipping"})


def test_read_prompts_keeps_earlier_answers_and_explicit_reference(tmp_path):
    row = {"messages": [USER, ANSWER | {"weight": 0}, USER, ANSWER], "reference": "returns"}
    assert read_row(tmp_path, row) == ([USER, ANSWER, USER], {"reference": "returns"})


def test_read_prompts_alpaca_history(tmp_path):
    row = {"instruction": USER["content"], "output": 4, "history": [[USER["content"], "shipping"]]}
    assert read_row(tmp_path, row) == ([USER, ANSWER, USER], {"reference": "4"})


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [USER, {"role": "assistant", "tool_calls": [{"function": CALL}]}]},
        {
            "conversations": [
                {"from": "human", "value": USER["content"]},
                {"from": "function_call", "value": json.dumps(CALL)},
            ]
        },
    ],
)
def test_read_prompts_tool_call_becomes_reference(tmp_path, row):
    assert read_row(tmp_path, row) == ([USER], {"reference": f"[tool calls] [{json.dumps(CALL)}]"})


def test_read_prompts_sharegpt_function_definitions_become_tools(tmp_path):
    function = {"name": "track", "parameters": {"type": "object"}}
    row = ROW_BY_FORMAT["sharegpt"] | {"tools": json.dumps([function])}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    (prompt,) = read_prompts(tmp_path / "a.jsonl")
    assert prompt.options == {"tools": [{"type": "function", "function": function}]}


def test_read_prompts_sends_marked_prefill(tmp_path):
    messages = [USER, ANSWER | {"prefix": True}]
    assert read_row(tmp_path, {"messages": messages}) == (messages, {})


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [ANSWER]},
        {"instruction": "Summarize", "context": "text", "response": "a"},
        {"conversations": "hello"},
        {"instruction": "", "output": "a"},
    ],
)
def test_read_prompts_rejects_incomplete_training_row(tmp_path, row):
    with pytest.raises(InputError, match="line 1"):
        read_row(tmp_path, row)
