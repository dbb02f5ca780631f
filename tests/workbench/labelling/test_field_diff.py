import pytest

from cascade.comparison.tool_calls import ToolCall, format_tool_calls
from cascade.workbench.labelling.field_diff import compare_fields


def list_rows(*answers):
    """Return each row's name, its value in each answer, and whether they differ."""
    tables = compare_fields(answers, [[]] * len(answers))
    return [
        (fields[0].name, *(field.value for field in fields), fields[0].differs)
        for fields in zip(*tables, strict=True)
    ]


def test_compare_fields_aligns_nested_and_absent_fields():
    assert list_rows('{"a": {"b": [1.50]}, "c": "1"}', '{"c": 1, "a": {"b": [1.50, {}]}}') == [
        ("a.b[0]", "1.50", "1.50", False),
        ("c", '"1"', "1", True),
        ("a.b[1]", None, "{}", True),
    ]


def test_compare_fields_keeps_text_around_fence():
    rows = list_rows('Sorry.\n```json\n{"a": 1}\n```', '{"a": 1}')
    assert rows[-1] == ("(text around the JSON)", "Sorry.\n```json … ```", None, True)


def test_compare_fields_aligns_several_calls_by_function():
    first = format_tool_calls([ToolCall("book", {}), ToolCall("find", {"city": "Oslo"})])
    assert list_rows(first, format_tool_calls([ToolCall("find", {"city": "Rome"})])) == [
        ("(book)", "book()", None, True),
        ("(find)", "find()", "find()", False),
        ("find.city", '"Oslo"', '"Rome"', True),
    ]


def test_compare_fields_lists_judged_field_first():
    (fields,) = compare_fields(['{"a": 1, "b": 2}'], [[(14, 15)]])
    assert [(field.name, field.is_judged) for field in fields] == [("b", True), ("a", False)]


@pytest.mark.parametrize("answer", ["prose", "42", "{}", '{"a": 1, "a": 2}', "[" * 5000, ""])
def test_compare_fields_has_no_table_for_other_text(answer):
    assert compare_fields([answer, '{"a": 1}'], [[], []])[0] is None
