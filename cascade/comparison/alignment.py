"""Locate the extracted fields in the text that a model generated.

That text is the concatenation of the tokens. It differs from the answer if the server removed a
code fence or reasoning from it, or parsed it into tool calls.
"""

from cascade.comparison.extractor import FUNCTION_FIELD, Extraction
from cascade.comparison.field_selectors import ExtractedField
from cascade.comparison.json_values import Span, decode_next_value
from cascade.comparison.tool_calls import TOOL_CALLS_PREFIX

_MAX_KEY_OCCURRENCES = 16


def locate_fields(extraction: Extraction, answer: str, generated_text: str) -> list[Span | None]:
    """Return the span in `generated_text` of each field of `answer`, or None if it is not there."""
    stripped_answer = answer.strip()
    if not answer.startswith(TOOL_CALLS_PREFIX) and (
        (start := generated_text.rfind(stripped_answer)) >= 0
    ):
        offset = start - answer.index(stripped_answer)
        return [
            (field.span[0] + offset, field.span[1] + offset) if field.span else None
            for field in extraction.fields
        ]
    return [_search_field(field, answer, generated_text) for field in extraction.fields]


def _search_field(field: ExtractedField, answer: str, text: str) -> Span | None:
    """Find the field's value after its JSON key, or else the last occurrence of its text."""
    if field.span is None:
        return None
    substring = answer[field.span[0] : field.span[1]]
    key = "name" if field.name == FUNCTION_FIELD else field.name.rpartition(".")[2]
    key_index = len(text)
    for _ in range(_MAX_KEY_OCCURRENCES):  # several calls may have the same key
        if (key_index := text.rfind(f'"{key}"', 0, key_index)) < 0:
            break
        if span := _find_value_after_key(text, key_index + len(key) + 2, field.value):
            return span
    start = text.rfind(substring)
    return (start, start + len(substring)) if start >= 0 else None


def _find_value_after_key(text: str, index: int, expected: object) -> Span | None:
    """Return the span of the JSON value after `index`, however spelled, if it is `expected`."""
    try:
        value, (start, end) = decode_next_value(text, index)
    except ValueError, RecursionError:
        return None
    if value != expected:
        return None
    return (start + 1, end - 1) if isinstance(value, str) else (start, end)
