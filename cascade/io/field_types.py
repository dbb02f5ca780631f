"""Types for the fields of a `Record`, each with a parser for the spellings that people use.

msgspec decodes a value that already has the annotated type. Any other value, such as a CSV cell,
goes through the `FieldParser` that is the last item of the annotation.
"""

import json
import math
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from cascade.io.json_parser import MAX_NESTING_DEPTH, check_nesting_depth
from cascade.utils.messages import format_suggestion

_THOUSANDS_SEPARATORS_TO_SPACE = str.maketrans(dict.fromkeys(",.'\u00a0\u202f", " "))
_EXPONENT_PATTERN = re.compile(r"\d(?:\.\d+)?[eE]\+?0?\d")  # R writes 100000 as 1e+05
_TRUE_SPELLINGS = ("1", "1.0", "1,0", "true", "yes", "y")
_FALSE_SPELLINGS = ("0", "0.0", "0,0", "false", "no", "n")


class FieldParser(NamedTuple):
    """Converts a value from a user's file to the type of a field.

    Attributes
    ----------
    parse : callable
        Converts a value that is not null, or raises `ValueError` with a sentence that states
        which values are valid.
    null_spellings : tuple of str
        The lowercase strings that mean "no value".
    is_text : bool
        Whether the field takes a workbook's number as it is displayed, and not as it is stored.
    """

    parse: Callable[[Any], Any]
    null_spellings: tuple[str, ...] = ("", "null", "none", "na", "n/a", "#n/a")
    is_text: bool = False

    def is_null(self, value: Any) -> bool:
        """Return whether `value` is None or one of `null_spellings`."""
        if self.null_spellings and isinstance(value, str):
            return value.strip().lower() in self.null_spellings
        return value is None


def parse_text(value: Any) -> str | None:
    if isinstance(value, str):
        return value
    if isinstance(value, dict | list):
        raise ValueError("It must be text.")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return None if math.isnan(value) else str(value).removesuffix(".0")
    return str(value)


def _parse_name(value: Any) -> str | None:
    text = parse_text(value)
    return text and text.strip()


def _parse_number(value: Any) -> float:
    is_percentage = False
    if isinstance(value, str):
        text = value.strip().replace(",", ".")
        is_percentage = text.endswith("%")
        value = text.removesuffix("%")
    try:
        number = math.nan if isinstance(value, bool) else float(value)
    except TypeError, ValueError, OverflowError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError("It must be a finite number, or empty (null) if unknown.")
    return number / 100 if is_percentage else number


def _parse_proportion(value: Any) -> float:
    number = _parse_number(value)
    if not 0 <= number <= 1:
        raise ValueError("It must be between 0 and 1, or empty (null) if unknown.")
    return number


def _parse_count(value: Any) -> int:
    # A count has no fractional part, so both "1,024" and "1.024" mean 1024.
    text = str(value).strip().removesuffix(".0")
    if _EXPONENT_PATTERN.fullmatch(text) and float(text).is_integer():
        return int(float(text))
    groups = text.translate(_THOUSANDS_SEPARATORS_TO_SPACE).split(" ")
    if not all(map(str.isdecimal, groups)) or any(len(group) != 3 for group in groups[1:]):
        raise ValueError("It must be a non-negative integer, or empty (null) if unknown.")
    return int("".join(groups))


def _parse_flag(value: Any) -> bool:
    spelling = str(value).strip().lower()
    if spelling in _TRUE_SPELLINGS:
        return True
    if spelling in _FALSE_SPELLINGS:
        return False
    raise ValueError("It must be 1 or 0 (true or false), or empty (null) if unknown.")


def _parse_label(value: Any) -> int:
    return int(_parse_flag(value))


def _parse_json(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        value = json.loads(value)
        check_nesting_depth(value)
        msgspec.json.encode(value)  # rejects the unpaired surrogates that `json` accepts
    except RecursionError:
        raise ValueError(f"It must be nested at most {MAX_NESTING_DEPTH} levels deep.") from None
    except ValueError:
        raise ValueError("It must be valid JSON.") from None
    return value


def _parse_raw_json(value: Any) -> msgspec.Raw:
    return msgspec.Raw(msgspec.json.encode(_parse_json(value)))


def create_choice_parser(choices_by_spelling: Mapping[str, str]) -> FieldParser:
    """Return a parser that maps each lowercase spelling to its choice and rejects other values."""

    def parse_choice(value: Any) -> str:
        spelling = str(value).strip().lower()
        if spelling not in choices_by_spelling:
            choices = dict.fromkeys(choices_by_spelling.values())
            raise ValueError(
                f"It must be one of {', '.join(choices)}.{format_suggestion(spelling, choices)}"
            )
        return choices_by_spelling[spelling]

    return FieldParser(parse_choice)


# These are not `type` statements, which would hide the parser from `typing.get_type_hints`.
Text = Annotated[str | None, FieldParser(parse_text, null_spellings=(), is_text=True)]
_NonEmptyString = Annotated[str, Meta(min_length=1)]
Name = Annotated[
    _NonEmptyString | None, FieldParser(_parse_name, null_spellings=("",), is_text=True)
]
Time = Annotated[_NonEmptyString | None, FieldParser(_parse_name, null_spellings=("",))]  # ISO 8601
Number = Annotated[int | float | None, FieldParser(_parse_number)]
Count = Annotated[int | None, FieldParser(_parse_count)]
Proportion = Annotated[Annotated[float, Meta(ge=0, le=1)] | None, FieldParser(_parse_proportion)]
Flag = Annotated[bool | None, FieldParser(_parse_flag)]
Label = Annotated[Literal[0, 1] | bool | None, FieldParser(_parse_label)]
JsonObjects = Annotated[list[dict[str, Any]] | None, FieldParser(_parse_json)]
# Stays encoded until it is needed, because most commands never read its content.
RawJson = Annotated[msgspec.Raw, FieldParser(_parse_raw_json)]
RAW_NULL = msgspec.Raw(b"null")
