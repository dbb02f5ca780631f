import pytest
from helpers.structured_requests import INTENT_FORMAT, ROUTE_CHOICE, ROUTE_TOOL, make_tool_call

from cascade.comparison.tool_calls import format_canonical_answer
from cascade.llm.validation import validate_answer

VALID = '{"intent": "billing"}'
TOOLS = {"tools": [ROUTE_TOOL, {"type": "function", "function": {"name": "wait"}}]}
ALLOWED = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": [ROUTE_CHOICE]}}


def format_call(name, arguments, count=1):
    return format_canonical_answer(None, [make_tool_call(name, arguments)] * count)


def make_options(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


@pytest.mark.parametrize(
    ("answer", "options", "expected"),
    [
        ("text", {}, None),
        (VALID, {"response_format": INTENT_FORMAT}, None),
        (f"```json\n{VALID}\n```", {"response_format": INTENT_FORMAT}, "invalid_json"),
        ('{"intent": "x"}', {"response_format": INTENT_FORMAT}, "schema_violation"),
        ("[]", {"response_format": {"type": "json_object"}}, "schema_violation"),
        ("{}", make_options({"type": "dict"}), "unusable_schema"),
        ("{}", {"response_format": "json"}, "unusable_schema"),
        ("1", make_options({"$ref": "#/$defs/a", "$defs": {"a": {"type": "integer"}}}), None),
        ("text", TOOLS, None),
        (format_call("route", VALID), TOOLS | {"response_format": INTENT_FORMAT}, None),
        (format_call("wait", {}), TOOLS, None),
        (format_call("other", {}), TOOLS, "unknown_tool"),
        (format_call("route", VALID), {}, "unknown_tool"),
        (format_call("route", {}), TOOLS, "invalid_arguments"),
        (format_call("wait", "{"), TOOLS, "invalid_arguments"),
        ("text", TOOLS | {"tool_choice": "required"}, "tool_choice_ignored"),
        ("text", TOOLS | {"tool_choice": ROUTE_CHOICE}, "tool_choice_ignored"),
        ("text", TOOLS | {"tool_choice": ALLOWED}, None),
        (format_call("route", VALID), TOOLS | {"tool_choice": ROUTE_CHOICE}, None),
        (format_call("wait", {}), TOOLS | {"tool_choice": ROUTE_CHOICE}, "tool_choice_ignored"),
        (format_call("wait", {}), TOOLS | {"tool_choice": ALLOWED}, "tool_choice_ignored"),
        (format_call("wait", {}), TOOLS | {"tool_choice": "none"}, "tool_choice_ignored"),
        (format_call("wait", {}, 2), TOOLS | {"parallel_tool_calls": False}, "tool_choice_ignored"),
    ],
)
def test_validate_answer_returns_failure(answer, options, expected):
    assert validate_answer(answer, options) == expected


def test_validate_answer_does_not_resolve_external_reference(tmp_path):
    path = tmp_path / "schema.json"
    path.write_text("{}")
    assert validate_answer("{}", make_options({"$ref": path.as_uri()})) == "unusable_schema"
