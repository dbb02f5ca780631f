"""Aligns the fields of JSON answers and tool calls, so that they can be compared row by row."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from cascade.comparison.extractor import FUNCTION_FIELD
from cascade.comparison.json_values import (
    Span,
    decode_next_value,
    find_json,
    iter_member_spans,
    parse_json,
)
from cascade.comparison.tool_calls import TOOL_CALLS_PREFIX, parse_tool_calls
from cascade.workbench.labelling.messages import FieldView

_MAX_TEXT_LENGTH = 30_000
_MAX_FIELD_COUNT = 200
_MAX_DEPTH = 6  # a deeper container is one field
_SURROUNDING_TEXT_NAME = "(text around the JSON)"


class _Field(NamedTuple):
    name: str
    text: str
    span: Span | None


def compare_fields(
    answers: Sequence[str], judged_spans: Sequence[Sequence[Span]]
) -> list[list[FieldView] | None]:
    """Return the same rows for each answer, judged fields first, or None if it has no fields.

    `judged_spans` has the spans of each answer's extracted value.
    """
    has_several_calls = any(len(parse_tool_calls(answer) or ()) > 1 for answer in answers)
    tables = [_read_fields(answer, has_several_calls) for answer in answers]
    judged_names = {
        field.name
        for table, spans in zip(tables, judged_spans, strict=True)
        for field in table.values()
        if field.span and any(start < field.span[1] and field.span[0] < end for start, end in spans)
    }
    names = sorted(
        dict.fromkeys(name for table in tables for name in table),
        key=lambda name: (name not in judged_names, name == _SURROUNDING_TEXT_NAME),
    )
    texts = [{name: field.text for name, field in table.items()} for table in tables]
    differing_names = {
        name for name in names if len({table.get(name) for table in texts if table}) > 1
    }
    return [
        [
            FieldView(name, table.get(name), name in differing_names, name in judged_names)
            for name in names
        ]
        if table
        else None
        for table in texts
    ]


def _read_fields(answer: str, has_several_calls: bool) -> dict[str, _Field]:
    """Return the fields of `answer` by name, or none if a table could not show all of it."""
    if len(answer) > _MAX_TEXT_LENGTH:
        return {}
    try:
        is_call = parse_tool_calls(answer) is not None
        fields = list(
            _iter_call_fields(answer, has_several_calls) if is_call else _iter_json_fields(answer)
        )
    except ValueError, RecursionError:
        return {}
    field_by_name = {field.name: field for field in fields}
    # The counts differ if a key is duplicated.
    return field_by_name if len(field_by_name) == len(fields) <= _MAX_FIELD_COUNT else {}


def _iter_json_fields(answer: str) -> Iterator[_Field]:
    document, start = find_json(answer)
    if not (document and isinstance(document, dict | list)):
        return
    _, span = decode_next_value(answer, start)
    yield from _iter_leaves(answer, span, "")
    before, after = answer[: span[0]].strip(), answer[span[1] :].strip()
    if before or after:
        yield _Field(_SURROUNDING_TEXT_NAME, f"{before} … {after}".strip(), None)


def _iter_call_fields(answer: str, has_several_calls: bool) -> Iterator[_Field]:
    """Yield each call's function and arguments. Several calls are aligned by function name."""
    call_counts: Counter[str] = Counter()
    for _, (start, _) in iter_member_spans(answer, answer.index("[", len(TOOL_CALLS_PREFIX))):
        spans = dict(iter_member_spans(answer, start))
        name = parse_json(answer[slice(*spans["name"])])
        call_counts[name] += 1
        suffix = f" #{call_counts[name]}" if call_counts[name] > 1 else ""
        call_name = f"{name}{suffix}" if has_several_calls else ""
        yield _Field(f"({call_name or FUNCTION_FIELD})", f"{name}()", spans["name"])
        if answer[slice(*spans["arguments"])] != "{}":
            yield from _iter_leaves(answer, spans["arguments"], call_name)


def _iter_leaves(answer: str, span: Span, path: str, depth: int = 0) -> Iterator[_Field]:
    """Yield the scalars and empty containers in `span`. A number keeps its literal."""
    literal = answer[slice(*span)]
    is_container = literal[0] in "{[" and depth < _MAX_DEPTH
    members = list(iter_member_spans(answer, span[0])) if is_container else []
    if not members:
        text = f'"{parse_json(literal)}"' if literal[0] == '"' else literal
        yield _Field(path or "(arguments)", text, span)
    for key, member_span in members:
        name = f"{path}[{key}]" if literal[0] == "[" else f"{path}.{key}" if path else key or '""'
        yield from _iter_leaves(answer, member_span, name, depth + 1)
