"""The kinds of `extract` value. Each selects the fields that matter from the text of an answer."""

import re
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

from cascade.comparison.json_values import (
    Span,
    find_field_span,
    find_json,
    format_json,
    get_json_field,
    parse_json,
)
from cascade.comparison.user_functions import FUNCTION_NAME_PATTERN, import_function
from cascade.errors import UsageError
from cascade.utils.messages import format_suggestion, truncate_repr

MAX_REGEX_SEARCH_LENGTH = 16_384  # characters at the end of an answer
_MAX_NUMBER_LENGTH = 200
_LAST_DIGIT_PATTERN = re.compile(r".*[0-9]", re.S)
# Digits that punctuation joins are one number, so that 1/2 and 3/2, or 2,5 and 3,5, differ.
_NUMBER_PATTERN = re.compile(
    r"(?:(?<![\w)])[-\u2212]\$?)?(?:(?<![\w.)])\.)?[0-9]+(?:(?:[.,:/]|\{,\}|[eE][-+]?)[0-9]+)*"
)
_DECIMAL_PATTERN = re.compile(r"(-?)([0-9]{1,3}(?:,[0-9]{3})+|[0-9]*)(?:\.([0-9]+))?")


class ExtractedField(NamedTuple):
    """One part of an answer. `span` indexes the answer's text, and is None if it is unknown."""

    name: str
    value: Any
    span: Span | None


class Selector(ABC):
    """Selects fields from a text. `description` names them in a sentence."""

    description: str

    @abstractmethod
    def select_fields(self, text: str) -> list[ExtractedField]:
        """Return the fields of `text`, or an empty list if the extraction fails."""

    def select_values(self, text: str) -> list[Any]:
        """Return the values of `select_fields(text)`."""
        return [field.value for field in self.select_fields(text)]


class JsonSelector(Selector):
    """Selects fields by path, such as `order.items[0].sku`, from JSON or a code fence with it."""

    def __init__(self, field_list: str) -> None:
        names = [name.strip() for name in field_list.split(",")]
        self.path_by_name = {
            name: re.sub(r"\[(\d+)\]", r".\1", name).removeprefix("$").removeprefix(".").split(".")
            for name in names
        }
        if not all(map(all, self.path_by_name.values())):
            raise UsageError(
                'extract must list field names after "json:", such as "json:intent,order.id"; '
                f"got {truncate_repr(f'json:{field_list}')}."
            )
        self.description = " and ".join(f"`{name}`" for name in self.path_by_name)

    def select_fields(self, text: str) -> list[ExtractedField]:
        try:
            return self.select_members(text, *find_json(text))
        except ValueError, LookupError, RecursionError:
            return []

    def select_members(self, text: str, document: Any, start: int) -> list[ExtractedField]:
        """Select from `document`, which is at `start` in `text`. Raise `LookupError` on failure."""
        return [
            ExtractedField(name, get_json_field(document, path), find_field_span(text, start, path))
            for name, path in self.path_by_name.items()
        ]

    def select_values(self, text: str) -> list[Any]:
        # This skips the spans, which take several times as long as the values.
        try:
            document, _ = find_json(text)
            return [get_json_field(document, path) for path in self.path_by_name.values()]
        except ValueError, LookupError:
            return []


class RegexSelector(Selector):
    """Selects the groups of a pattern's last match, or the whole match if it has no group."""

    def __init__(self, pattern: str) -> None:
        try:
            self._pattern = re.compile(pattern)
        except (re.PatternError, OverflowError, RecursionError) as error:
            raise UsageError(
                f"extract has an invalid regular expression ({error}); "
                f"got {truncate_repr(pattern)}."
            ) from None
        self._name_by_index = {index: name for name, index in self._pattern.groupindex.items()}
        self.description = f"the last match of `{pattern}`"

    def select_fields(self, text: str) -> list[ExtractedField]:
        start = max(0, len(text) - MAX_REGEX_SEARCH_LENGTH)
        matches = [match for match in self._pattern.finditer(text, start) if match[0]]
        if not matches or matches[-1].start() == start > 0:  # it may begin before the limit
            return []
        match = matches[-1]
        return [
            create_text_field(self._name_by_index.get(index, "match"), text, match.span(index))
            for index in range(1, self._pattern.groups + 1) or [0]
            if match[index] and not match[index].isspace()
        ]


class LastNumberSelector(Selector):
    """Selects the last number, without its thousands separators and insignificant zeros."""

    description = "the last number"

    def select_fields(self, text: str) -> list[ExtractedField]:
        if not (prefix := _LAST_DIGIT_PATTERN.match(text)):
            return []
        start = max(0, prefix.end() - _MAX_NUMBER_LENGTH)
        *_, match = _NUMBER_PATTERN.finditer(text, start, prefix.end())
        if start and match.start() <= start + 1:  # it may begin before the limit
            return []
        number = match[0].replace("\u2212", "-").replace("$", "").replace("{,}", ",")
        if decimal := _DECIMAL_PATTERN.fullmatch(number):
            sign, integer, fraction = decimal.groups("")
            integer = integer.replace(",", "").lstrip("0") or "0"
            number = f"{sign}{integer}.{fraction}".rstrip("0").removesuffix(".")
        return [ExtractedField("number", number, match.span())]


class FunctionSelector(Selector):
    """Selects what the user's function returns. It fails by returning None or "", or raising."""

    def __init__(self, name: str) -> None:
        self._function = import_function(name, "extract")
        self.description = describe_extract_option(name)

    def select_fields(self, text: str) -> list[ExtractedField]:
        try:
            value = parse_json(format_json(self._function(text)))
        except Exception, SystemExit:
            return []
        if value is None or (isinstance(value, str) and not value.strip()):
            return []
        return [ExtractedField("value", value, _find_last_span(text, value))]


def create_text_field(name: str, text: str, span: Span) -> ExtractedField:
    """Return the field for `span` of `text`, without its surrounding whitespace."""
    substring = text[span[0] : span[1]]
    start = span[1] - len(substring.lstrip())
    value = substring.strip()
    return ExtractedField(name, value, (start, start + len(value)))


def create_selector(extract: str) -> Selector:
    """Return the selector for a value of `extract`. Raise `UsageError` if it is invalid."""
    kind, _, argument = extract.partition(":")
    if extract == "last_number":
        return LastNumberSelector()
    if kind == "json":
        return JsonSelector(argument)
    if kind == "regex" and argument:
        return RegexSelector(argument)
    if is_function_name(extract):
        return FunctionSelector(extract)
    raise UsageError(
        'extract must be "json:FIELD,FIELD", "regex:PATTERN", "last_number" or '
        f'"python:module:function"; got {truncate_repr(extract)}.'
        f"{format_suggestion(extract, ['last_number'])}"
    )


def is_function_name(extract: str) -> bool:
    """Return whether `extract` has the form "python:module:function"."""
    kind, _, name = extract.partition(":")
    return kind == "python" and FUNCTION_NAME_PATTERN.fullmatch(name) is not None


def describe_extract_option(extract: str) -> str:
    """Return the `description` of the selector for `extract`, without importing any code."""
    if is_function_name(extract):
        return f"the result of `{extract.partition(':')[2]}`"
    return create_selector(extract).description


def _find_last_span(text: str, value: Any) -> Span | None:
    substring = value if isinstance(value, str) else format_json(value)
    start = text.rfind(substring)
    return (start, start + len(substring)) if substring and start >= 0 else None
