"""The request options of a prompt row. In a table, an object or a list is a cell of JSON."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from cascade.comparison.json_values import parse_json
from cascade.errors import InputError
from cascade.io.field_types import FieldParser
from cascade.io.json_parser import MAX_NESTING_DEPTH, check_nesting_depth
from cascade.io.record_reader import Record
from cascade.llm.request_settings import TOKEN_LIMIT_OPTIONS, select_effective_options
from cascade.utils.messages import truncate_repr

_STRING_LIST_PATTERN = re.compile(r"""\s*\[\s*["'\]]""")
_RESERVED_OPTIONS = ("model", "messages", "stream", "stream_options")
_TOOL_CHOICE_MODES = ("auto", "none", "required")


def _parse_cell(value: Any) -> Any:
    """Decode a JSON object or list. `build_request_options` validates the result."""
    if not isinstance(value, str):
        return value
    if not value.lstrip().startswith(("{", "[")):
        return value.strip().lower()
    try:
        value = parse_json(value)
        check_nesting_depth(value)
    except RecursionError:
        raise ValueError(f"It must be nested at most {MAX_NESTING_DEPTH} levels deep.") from None
    except ValueError as error:
        raise ValueError(f"It must be valid JSON ({error}).") from None
    return value


def _parse_stop(value: Any) -> Any:
    """Decode a JSON list. Any other text is one stop string, with its whitespace."""
    is_list = isinstance(value, str) and _STRING_LIST_PATTERN.match(value)
    return _parse_cell(value) if is_list else value


# These are not `type` statements, because the record reader needs their `__metadata__`. A string
# matches none of the types, so it reaches the parser whether it is from a table or from JSONL.
_CELL_PARSER = FieldParser(_parse_cell)
ResponseFormat = Annotated[dict[str, Any] | None, _CELL_PARSER]
OtherOptions = Annotated[dict[str, Any] | None, _CELL_PARSER]
Tools = Annotated[list[dict[str, Any]] | None, _CELL_PARSER]
ToolChoice = Annotated[
    dict[str, Any] | None,
    FieldParser(_parse_cell, null_spellings=("", "null", "na", "n/a", "#n/a")),
]
Stop = Annotated[list[str] | None, FieldParser(_parse_stop, null_spellings=())]


def _has_type(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("type"), str)


def _is_tool(value: Any) -> bool:
    if not _has_type(value):
        return False
    if "function" not in value:  # another kind of tool, which the server validates
        return bool(value["type"] != "function")
    function = value["function"]
    return value["type"] == "function" and isinstance(function, dict) and "name" in function


def _is_positive_integer(value: Any) -> bool:
    return type(value) is int and value >= 1


def _is_stop(value: Any) -> bool:
    strings = value if isinstance(value, list) else [value]
    return all(isinstance(string, str) and string for string in strings)


_RULE_BY_OPTION = frozendict[str, tuple[Callable[[Any], bool], str]](
    response_format=(_has_type, 'an object such as {"type": "json_object"}'),
    tools=(
        lambda value: isinstance(value, list) and all(map(_is_tool, value)),
        'a list such as [{"type": "function", "function": {"name": "...", "parameters": {...}}}]',
    ),
    tool_choice=(
        lambda value: value in _TOOL_CHOICE_MODES or _is_tool(value),
        'auto, none, required, or {"type": "function", "function": {"name": "..."}}',
    ),
    parallel_tool_calls=(lambda value: isinstance(value, bool), "true or false"),
    stop=(_is_stop, "a string, or a list of non-empty strings"),
    **dict.fromkeys(TOKEN_LIMIT_OPTIONS, (_is_positive_integer, "an integer >= 1")),
)


def build_request_options(row: Record, other_options: Any, location: str) -> dict[str, Any]:
    """Return the options that a prompt `row` sets, in their own fields or in `other_options`.

    Raise `InputError` if one is invalid.
    """
    options = _validate_other_options(other_options, location) | {
        option: value for option in _RULE_BY_OPTION if (value := getattr(row, option)) is not None
    }
    if not options:
        return options
    if isinstance(stop := options.get("stop"), str) and not stop.strip(" "):  # a blank cell
        del options["stop"]
    for option, (is_valid, expected) in _RULE_BY_OPTION.items():
        if options.get(option) is not None and not is_valid(options[option]):
            raise InputError(
                f"{location}: {option} must be {expected}; got {truncate_repr(options[option])}. "
                "Correct it, or rename the column if it is not a request option."
            )
    options = select_effective_options(options)
    if "tool_choice" in options and "tools" not in options:
        raise InputError(f"{location}: the row has tool_choice but no tools. Add its tools.")
    return options


def _validate_other_options(options: Any, location: str) -> dict[str, Any]:
    if options is None:
        return {}
    if not (isinstance(options, dict) and options.keys().isdisjoint(_RESERVED_OPTIONS)):
        raise InputError(
            f'{location}: request_options must be an object such as {{"seed": 1}}, without '
            f"{', '.join(_RESERVED_OPTIONS)}; got {truncate_repr(options)}. Correct or remove it."
        )
    return options
