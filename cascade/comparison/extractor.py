"""The definition of an answer, which the `extract` and `compare` options give."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from cascade.comparison.field_selectors import (
    ExtractedField,
    FunctionSelector,
    JsonSelector,
    create_selector,
    create_text_field,
)
from cascade.comparison.json_values import (
    Span,
    find_json,
    format_json,
    iter_member_spans,
    normalize_value,
    parse_json,
)
from cascade.comparison.registry import get_normalizer
from cascade.comparison.tool_calls import (
    TOOL_CALLS_PREFIX,
    ToolCall,
    convert_tool_call,
    format_canonical_answer,
    format_tool_calls,
    parse_tool_calls,
)

FUNCTION_FIELD = "function"  # the name of the field that holds a called function's name


class Extraction(NamedTuple):
    """The comparable `value` of an answer, and the `fields` that it consists of.

    The span of a JSON string excludes its quotes.
    """

    value: str
    fields: Sequence[ExtractedField]


class AnswerExtractor:
    """Maps an answer to its comparable value.

    Tool calls are compared by their function names and arguments. A "json:" value of `extract`
    selects among the arguments, a "python:" function receives the calls' canonical text, and the
    other kinds apply to text answers only.

    Parameters
    ----------
    extract : str, optional
        The part of an answer that is compared. The default is the whole answer.
    compare : str, default "exact"
        The normalization of that part. In a JSON value it applies to each string.

    Attributes
    ----------
    description : str or None
        What is compared, such as "`intent`" or "the last number". None for the whole answer.

    Raises
    ------
    UsageError
        If an option is invalid.
    InputError
        If `extract` names a function that is not a `TrustedName` or cannot be imported.
    """

    def __init__(self, extract: str | None = None, compare: str = "exact") -> None:
        self.extract = extract
        self.compare = compare
        self._normalize_text = get_normalizer(compare).normalize
        # Whitespace inside a JSON string or a tool's argument is part of its value.
        self._normalize_string = self._normalize_text if compare in ("case", "text") else str
        self._selector = create_selector(extract) if extract else None
        self.description = self._selector.description if self._selector else None

    def __repr__(self) -> str:
        return f"AnswerExtractor({self.extract!r}, {self.compare!r})"

    def normalize(self, answer: str | None) -> str:
        """Return the comparable value of `answer`, or "" if it is empty or the extraction fails."""
        if not answer:
            return ""
        if answer.startswith(TOOL_CALLS_PREFIX):
            extraction = self.extract_fields(answer)
            return extraction.value if extraction else ""
        if self._selector is None:
            return self._normalize_whole_text(answer)
        return self._format_values(self._selector.select_values(answer))

    def is_equal(self, first: str | None, second: str | None) -> bool:
        """Return whether two answers have the same value. A failed extraction equals none."""
        return self.normalize(first) == self.normalize(second) != ""

    def extract_fields(self, answer: str | None) -> Extraction | None:
        """Return `normalize(answer)` with its fields, or None if that is ""."""
        if not answer:
            return None
        if answer.startswith(TOOL_CALLS_PREFIX):
            try:
                value, fields = self._extract_calls(answer)
            except ValueError, LookupError, RecursionError:
                return None
        elif self._selector is None:
            value = self._normalize_whole_text(answer)
            fields = [create_text_field("answer", answer, (0, len(answer)))]
        else:
            fields = self._selector.select_fields(answer)
            value = self._format_values([field.value for field in fields])
        if not value:
            return None
        return Extraction(value, [_exclude_quotes(field, answer) for field in fields])

    def matches_reference(self, answer: str | None, reference: str | None) -> bool:
        """Return whether `answer` equals a gold answer, which is a whole reply or a bare value.

        The bare value of several fields is a JSON array or a comma-separated list. That of tool
        calls is their JSON, the arguments of the only call, or its function's name.
        """
        extraction = self.extract_fields(answer)
        if extraction is None or not (reference := (reference or "").strip()):
            return False
        if extraction.value == self.normalize(reference):
            return True
        values = [field.value for field in extraction.fields]
        if calls := parse_tool_calls(answer):
            if extraction.value == self.normalize(_convert_reference_calls(reference, calls)):
                return True
            if len(calls) > 1:
                return False
            if not isinstance(self._selector, JsonSelector | FunctionSelector):
                return reference == calls[0].name
            values = values[1:]
        elif self._selector is None:
            return False
        if len(values) == 1:
            return self._matches_bare_value(values[0], reference)
        items = reference.split(",")
        return self._matches_bare_value(values, reference) or (
            len(items) == len(values)
            and all(map(self._matches_bare_value, values, items, strict=True))
        )

    def _normalize_whole_text(self, answer: str) -> str:
        # Escaped after normalization, so that no text has the same value as a tool call.
        return format_canonical_answer(self._normalize_text(answer), None) or ""

    def _matches_bare_value(self, value: Any, text: str) -> bool:
        text = text.strip()
        candidates = [text]
        with suppress(ValueError):
            # A spreadsheet writes TRUE and FALSE.
            candidates.append(parse_json(text.lower() if isinstance(value, bool) else text))
        return self._format_values([value]) in [self._format_values([item]) for item in candidates]

    def _format_values(self, values: Sequence[Any]) -> str:
        if not values:
            return ""
        is_json = isinstance(self._selector, JsonSelector)
        try:
            normalize = self._normalize_string if is_json else self._normalize_text
            normalized = normalize_value(values, normalize)
            return format_json(normalized[0] if len(values) == 1 else normalized)
        except ValueError:
            return ""

    def _extract_calls(self, answer: str) -> tuple[str, list[ExtractedField]]:
        """Return the value and the fields of tool calls. Raise if the extraction fails."""
        calls = parse_tool_calls(answer)
        if calls is None:
            raise ValueError("The answer is not the canonical text of tool calls.")
        fields: list[ExtractedField] = []
        compared_calls = []
        call_spans = iter_member_spans(answer, answer.index("[", len(TOOL_CALLS_PREFIX)))
        for call, (_, (start, _)) in zip(calls, call_spans, strict=True):
            if isinstance(call.arguments, str):
                raise ValueError("The arguments are not a JSON object.")
            spans = dict(iter_member_spans(answer, start))
            selected = self._select_arguments(answer, call.arguments, spans["arguments"])
            fields += [ExtractedField(FUNCTION_FIELD, call.name, spans["name"]), *selected]
            arguments = {field.name: field.value for field in selected}
            compared_calls.append(
                ToolCall(call.name, normalize_value(arguments, self._normalize_string))
            )
        value = format_tool_calls(compared_calls)
        if isinstance(self._selector, FunctionSelector):
            (result,) = self._selector.select_fields(answer)
            return f"{value} {self._format_values([result.value])}", [*fields, result]
        return value, fields

    def _select_arguments(
        self, answer: str, arguments: dict[str, Any], span: Span
    ) -> list[ExtractedField]:
        if isinstance(self._selector, JsonSelector):
            return self._selector.select_members(answer, arguments, span[0])
        if isinstance(self._selector, FunctionSelector):
            return []
        return [
            ExtractedField(name, arguments[name], member_span)
            for name, member_span in iter_member_spans(answer, span[0])
        ]


def _exclude_quotes(field: ExtractedField, answer: str) -> ExtractedField:
    """Remove the quotes from the span of a JSON string."""
    if field.span and isinstance(field.value, str):
        start, end = field.span
        if answer[start] == '"' and end - start >= len(field.value) + 2:
            return ExtractedField(field.name, field.value, (start + 1, end - 1))
    return field


def _convert_reference_calls(reference: str, calls: Sequence[ToolCall]) -> str | None:
    """Return the canonical text of a gold answer that is JSON: calls, or one call's arguments."""
    try:
        document, _ = find_json(reference)
        items = document if isinstance(document, list) else [document]
        converted = [convert_tool_call(item) for item in items]
        if isinstance(document, dict) and isinstance(converted[0].arguments, str):
            converted = [ToolCall(calls[0].name, normalize_value(document))]
    except ValueError:
        return None
    return format_tool_calls(converted)
