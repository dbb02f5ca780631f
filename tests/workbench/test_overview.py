import json
from pathlib import Path

import pytest
from helpers.files import write_rows

from cascade.config.loader import load_optional_config
from cascade.workbench import read_pairs
from cascade.workbench.overview import log_overview, split_overview

LARGE_ANSWER = json.dumps({"intent": "billing", "note": "An invoice."})
SMALL_ANSWERS = [
    LARGE_ANSWER,
    json.dumps({"intent": "billing", "note": "A bill."}),
    json.dumps({"intent": "Billing", "note": "A bill."}),
    "billing",
]


@pytest.fixture
def pairs(tmp_path):
    fields = {"stage": "local_fast", "split": "cal", "u": 0.1, "large_answer": LARGE_ANSWER}
    rows = [
        fields | {"id": str(index), "prompt": str(index), "answer": answer}
        for index, answer in enumerate(SMALL_ANSWERS)
    ]
    write_rows(tmp_path / "pairs.jsonl", rows)
    return read_pairs(tmp_path / "pairs.jsonl")


def test_split_overview_compares_whole_answers_by_default(pairs):
    assert split_overview(pairs).iloc[0].to_dict() == {
        "pairs": 4,
        "with_u": 4,
        "identical_answers": 1,
    }


@pytest.mark.parametrize(("compare", "expected_count"), [("exact", 2), ("text", 3)])
def test_split_overview_counts_equal_extracted_values(pairs, compare, expected_count):
    overview = split_overview(pairs, compare, extract="json:intent")

    assert overview.iloc[0].tolist() == [4, 4, 1, expected_count, 1]
    assert overview.columns.name == "value: `intent`"


def test_split_overview_imports_function_that_caller_names(pairs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("answers.py").write_text("def is_long(answer):\n    return len(answer) > 10\n")

    overview = split_overview(pairs, extract="python:answers:is_long")

    assert overview["identical_values"].tolist() == [3]


def test_log_overview_counts_failed_extractions_only_with_extract(tmp_path):
    rows = [
        {"request_id": str(index), "stage": "local_fast", "model_id": "small", "answer": answer}
        for index, answer in enumerate(SMALL_ANSWERS)
    ]
    write_rows(path := tmp_path / "log.jsonl", rows)

    assert log_overview(path, extract="json:intent")["failed_extractions"].tolist() == [1]
    assert "failed_extractions" not in log_overview(path)


def test_log_overview_counts_only_answers_of_application(tmp_path):
    (tmp_path / "inference.toml").write_text("[applications.support]\n")
    rows = [
        {"stage": "local_fast", "answer": "yes", "application": "support"},
        {"stage": "local_fast", "answer": "yes", "application": "default"},
        {"stage": "local_fast", "gate_reason": "pre_routed", "application": "support"},
        {"stage": "usage:strong", "prompt_tokens": 9, "application": "support"},
    ]
    rows = [row | {"request_id": str(index)} for index, row in enumerate(rows)]
    write_rows(path := tmp_path / "log.jsonl", rows)
    config = load_optional_config(tmp_path / "inference.toml", application="support")

    assert log_overview(path, config=config)["answers"].tolist() == [1]
