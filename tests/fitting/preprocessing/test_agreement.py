import numpy as np
import pytest
from helpers.structured_pairs import EXTRACT, build_single_dataset, format_reply, make_json_rows
from helpers.structured_requests import INTENT_FORMAT, ROUTE_TOOL, make_tool_call
from helpers.synthetic_data import fit_rows, make_rows

from cascade.comparison.tool_calls import format_canonical_answer
from cascade.config.fit import DatasetOptions
from cascade.data.pair_table import PairTable
from cascade.errors import InputError
from cascade.fitting.dataset_builder import build_dataset

BILLING = format_reply("billing")
TOOLS = {"tools": [ROUTE_TOOL]}


def format_call(arguments, name="route", call_id="call_1"):
    return format_canonical_answer(None, [make_tool_call(name, arguments, call_id)])


def get_loss(dataset):
    return dataset.compute_accuracy_losses(np.array([0]))[0, 0]


def test_fit_with_extract_equals_fit_on_bare_values():
    result = fit_rows(make_json_rows(), extract=EXTRACT)
    expected = fit_rows(make_rows())
    assert (result.dataset.answers_equal == expected.dataset.answers_equal).all()
    assert result.kept_share == expected.kept_share


def test_fit_with_extract_names_covered_field():
    result = fit_rows(make_json_rows(), extract=EXTRACT)
    assert result.headline().endswith("judged by `intent` only.")
    assert result.router.metadata.certificate.guarantee.endswith("judged by `intent` only")


def test_fit_rejects_extract_that_always_fails():
    with pytest.raises(InputError, match=r"line \d+: extract = 'json:intnet' fails on every"):
        fit_rows(make_json_rows(100), extract="json:intnet")


def test_fit_without_u_uses_learned_signal():
    rows = [
        row | {"u": None, "prompt": f"{row['prompt']} {'easy' if row['small_correct'] else 'hard'}"}
        for row in make_json_rows(1200)
    ]
    result = fit_rows(rows, extract=EXTRACT, signal="auto")
    assert result.kept_share > 0.6
    assert result.u_result is None


@pytest.mark.parametrize(
    ("small", "large", "expected"),
    [
        ('{"a": 1, "b": 2}', '{"b":2,"a":1}', True),
        ('{"a": 1}', '{"a": 2}', False),
        ('{"a": ', '{"a": ', False),
    ],
)
def test_tool_calls_agree_without_options(small, large, expected):
    row = {"answer": format_call(small), "large_answer": format_call(large, call_id="call_2")}
    assert build_single_dataset(row).answers_equal[0, 1, 0] == expected


@pytest.mark.parametrize(
    ("answer", "request_options", "extract", "expected"),
    [
        ('{"intent": "billing"}', {"response_format": INTENT_FORMAT}, None, True),
        ('{"intent": "other"}', {"response_format": INTENT_FORMAT}, None, False),
        ('{"intent": ', {"response_format": {"type": "json_object"}}, None, False),
        (format_call({"intent": "billing"}), TOOLS, EXTRACT, True),
        (format_call({"intent": "billing"}, "other"), TOOLS, None, False),
        (format_call({"intent": "billing"}), None, None, False),
        ("billing", TOOLS | {"tool_choice": "required"}, None, False),
        ("billing", None, EXTRACT, False),
    ],
)
def test_small_answer_is_eligible_only_if_valid(answer, request_options, extract, expected):
    row = {"answer": answer, "large_answer": answer, "request_options": request_options}
    dataset = build_single_dataset(row, extract=extract)
    assert dataset.is_eligible[0, 0] == expected
    assert np.isnan(dataset.u[0, 0]) != expected


def test_answer_that_normalizes_to_nothing_is_kept_as_in_gate():
    dataset = build_single_dataset({"answer": "?", "large_answer": "!"}, compare="text")
    assert dataset.is_eligible[0, 0]
    assert get_loss(dataset) == 1


@pytest.mark.parametrize(("label_source", "expected"), [(None, 1), ("reference", 0), ("human", -1)])
def test_failed_large_extraction_is_a_gain_only_with_human_label(label_source, expected):
    row = {"answer": BILLING, "large_answer": "Billing, I think.", "reference": "billing"}
    row |= {"small_correct": 1, "large_correct": 0, "label_source": label_source}
    dataset = build_single_dataset(row, extract=EXTRACT, accept_labels="reference")
    assert get_loss(dataset) == expected


def test_reference_labels_are_derived_again_for_extracted_value():
    row = {"answer": format_reply("returns"), "large_answer": BILLING, "reference": "billing"}
    row |= {"small_correct": 1, "large_correct": 0, "label_source": "reference"}
    dataset = build_single_dataset(row, extract=EXTRACT, accept_labels="reference")
    assert dataset.correct[:, 0].tolist() == [0, 1]


def test_reference_in_reasoning_does_not_make_wrong_value_doubtful():
    row = {"answer": "So 18.", "large_answer": "18 minus 2 is 16.", "reference": "18"}
    row |= {"small_correct": 0, "large_correct": 0, "label_source": "reference", "u": 0.1}
    rows = [row | {"id": "a"}, row | {"id": "b", "large_answer": "It is 18."}]
    options = DatasetOptions(stage="local_fast", extract="last_number", accept_labels="reference")
    dataset = build_dataset(PairTable.from_rows(rows), options)
    assert sorted(dataset.compute_accuracy_losses(np.arange(2))[0]) == [-1, 0]


def test_same_prompt_with_other_tools_is_another_request():
    options = [TOOLS, TOOLS, {"response_format": INTENT_FORMAT}]
    rows = [
        {"id": str(index), "prompt": "question", "u": 0.1, "request_options": request_options}
        for index, request_options in enumerate(options)
    ]
    dataset = build_dataset(PairTable.from_rows(rows), DatasetOptions(stage="local_fast"))
    assert sorted(dataset.request_counts) == [1, 2]
