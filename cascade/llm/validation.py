"""Check an answer against its request's response format and tools.

The gate applies this check to each answer, and the fit replays it on stored rows.
"""

from collections.abc import Sequence
from enum import StrEnum
from functools import lru_cache
from typing import Any

import msgspec
lazy import jsonschema_rs

from cascade.comparison.json_values import parse_json
from cascade.comparison.tool_calls import ToolCall, parse_tool_calls
from cascade.llm.request_options import RequestOptions

MAX_CACHED_SCHEMAS = 256
MAX_SCHEMA_BYTES = 256 << 10
_MAX_REGEX_BACKTRACKS = 100_000


class ValidationFailure(StrEnum):
    """Why an answer is invalid for its request."""

    INVALID_JSON = "invalid_json"
    SCHEMA_VIOLATION = "schema_violation"
    UNKNOWN_TOOL = "unknown_tool"
    INVALID_ARGUMENTS = "invalid_arguments"
    TOOL_CHOICE_IGNORED = "tool_choice_ignored"
    # The request's own schema or format is malformed, too large, or has a remote reference.
    UNUSABLE_SCHEMA = "unusable_schema"


class _UnusableSchemaError(Exception):
    """The request has a schema or format that no answer can be checked against."""


def validate_answer(answer: str | None, options: RequestOptions) -> ValidationFailure | None:
    """Return why `answer` is invalid, or None if it is valid.

    `answer` is a row's `answer` or a completion's `canonical_answer`. `options` is a row's
    `request_options` or the client's whole request body.
    """
    try:
        if calls := parse_tool_calls(answer):
            return _validate_calls(calls, options)
        if _requires_call(options.get("tool_choice")):
            return ValidationFailure.TOOL_CHOICE_IGNORED
        return _validate_text(answer or "", options.get("response_format"))
    # The last three result from an option that does not have the structure that the API defines.
    except _UnusableSchemaError, AttributeError, LookupError, TypeError:
        return ValidationFailure.UNUSABLE_SCHEMA


def _validate_text(answer: str, response_format: Any) -> ValidationFailure | None:
    if not response_format or response_format["type"] == "text":
        return None
    if response_format["type"] not in ("json_object", "json_schema"):
        raise _UnusableSchemaError
    try:
        value = parse_json(answer)
    except ValueError:
        return ValidationFailure.INVALID_JSON
    # llama-server also reads a schema that is directly in `response_format`.
    schema = (response_format.get("json_schema") or response_format).get("schema")
    is_valid = isinstance(value, dict) if schema is None else _matches_schema(value, schema)
    return None if is_valid else ValidationFailure.SCHEMA_VIOLATION


def _validate_calls(calls: Sequence[ToolCall], options: RequestOptions) -> ValidationFailure | None:
    function_by_name = _index_functions(options.get("tools") or ())
    for name, arguments in calls:
        if name not in function_by_name:
            return ValidationFailure.UNKNOWN_TOOL
        if not _allows_function(options.get("tool_choice"), name):
            return ValidationFailure.TOOL_CHOICE_IGNORED
        schema = function_by_name[name].get("parameters")
        if isinstance(arguments, str) or not (schema is None or _matches_schema(arguments, schema)):
            return ValidationFailure.INVALID_ARGUMENTS
    if len(calls) > 1 and options.get("parallel_tool_calls") is False:
        return ValidationFailure.TOOL_CHOICE_IGNORED
    return None


def _index_functions(tools: Sequence[Any]) -> dict[str, Any]:
    return {tool["function"]["name"]: tool["function"] for tool in tools if "function" in tool}


def _requires_call(tool_choice: Any) -> bool:
    if isinstance(tool_choice, dict) and "allowed_tools" in tool_choice:
        tool_choice = tool_choice["allowed_tools"]["mode"]
    return tool_choice not in (None, "auto", "none")


def _allows_function(tool_choice: Any, name: str) -> bool:
    if not isinstance(tool_choice, dict):
        return bool(tool_choice != "none")
    allowed_tools = tool_choice.get("allowed_tools", {}).get("tools", [tool_choice])
    return name in _index_functions(allowed_tools)


def _matches_schema(value: Any, schema: Any) -> bool:
    encoded_schema = msgspec.json.encode(schema)
    validator = _compile_schema(encoded_schema) if len(encoded_schema) <= MAX_SCHEMA_BYTES else None
    if validator is None:
        raise _UnusableSchemaError
    try:
        return validator.is_valid(value)
    except ValueError:  # the value is nested too deeply
        return False


@lru_cache(maxsize=MAX_CACHED_SCHEMAS)
def _compile_schema(encoded_schema: bytes) -> jsonschema_rs.Validator | None:
    try:
        return jsonschema_rs.validator_for(
            parse_json(encoded_schema.decode()),
            offline=True,
            pattern_options=jsonschema_rs.FancyRegexOptions(backtrack_limit=_MAX_REGEX_BACKTRACKS),
        )
    except ValueError, jsonschema_rs.ReferencingError:
        return None
