"""Read a notebook's declared parameters, and validate the values that override them."""

import ast
from collections.abc import Mapping
from typing import Any

from cascade.config.fit import TARGET_KEYS
from cascade.errors import UsageError
from cascade.utils.messages import format_suggestion

_TYPE_DESCRIPTIONS = frozendict({bool: "true or false", int: "an integer", float: "a number"})
_BOOLEAN_BY_TEXT = frozendict({"true": True, "false": False, "1": True, "0": False})
# The types of the parameters whose default is None, which means "as in the config".
_TYPE_BY_OPTIONAL_PARAMETER = frozendict(
    dict.fromkeys((*TARGET_KEYS, "c_small", "c_middle", "c_large"), float),
    val_sample=int,
    label_budget=int,
)


def parse_assignments(source: str) -> dict[str, Any]:
    """Return the top-level assignments of a cell. A value that is not a literal becomes None.

    `papermill.inspect_notebook` cannot replace this: it matches lines with a regular expression,
    skips any line that contains a second "=", and truncates a string at "#".
    """
    values = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.Assign) and isinstance(target := node.targets[0], ast.Name):
            try:
                values[target.id] = ast.literal_eval(node.value)
            except ValueError:
                values[target.id] = None
    return values


def validate_parameters(
    notebook_name: str, values: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, Any]:
    """Return `values`, each converted to the type of its default.

    Raises UsageError for an unknown name (papermill only warns) or an unconvertible value.
    """
    unknown_name = next((name for name in values if name not in defaults), None)
    if unknown_name is not None:
        raise UsageError(
            f"{notebook_name} has no parameter {unknown_name!r}."
            f"{format_suggestion(unknown_name, defaults)} "
            f"Its parameters are: {', '.join(defaults)}."
        )
    return {name: _convert_value(name, value, defaults[name]) for name, value in values.items()}


def _convert_value(name: str, value: Any, default: Any) -> Any:
    expected_type: type = type(default)
    if default is None and value not in (None, ""):
        expected_type = _TYPE_BY_OPTIONAL_PARAMETER.get(name, expected_type)
    if type(value) is expected_type:
        return value
    if expected_type is str:
        # papermill's -p has already parsed the text, and str() cannot undo it: "3.10" is now 3.1.
        raise UsageError(
            f"{name} must be a string; got {value!r}, which papermill may have altered. "
            "Pass it with papermill's -r, or use `cascade run`."
        )
    if expected_type not in _TYPE_DESCRIPTIONS:
        return value
    try:
        if expected_type is bool:
            return _BOOLEAN_BY_TEXT[str(value).lower()]
        return expected_type(str(value))
    except KeyError, ValueError:
        raise UsageError(
            f"{name} must be {_TYPE_DESCRIPTIONS[expected_type]}; got {value!r}."
        ) from None
