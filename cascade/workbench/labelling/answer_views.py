"""Prepares the answers and the tools of a task for display."""

from collections.abc import Sequence
from typing import Any

from cascade.comparison.extractor import AnswerExtractor, Extraction
from cascade.comparison.json_values import Span, format_json
from cascade.data.labels.task import LabellingTask
from cascade.labelling.judged_value import format_judged_value
from cascade.schemas.pair import Pair
from cascade.schemas.row_details import decode_request_options
from cascade.workbench.labelling.field_diff import compare_fields
from cascade.workbench.labelling.formatting import format_text
from cascade.workbench.labelling.messages import AnswerView, Highlight, ToolView


def build_answer_views(
    task: LabellingTask, answer_indices: Sequence[int], extractor: AnswerExtractor
) -> list[AnswerView]:
    """Return the answers at `answer_indices`, without labels."""
    texts = [task.get_original_text(index) for index in answer_indices]
    is_extracted = extractor.description is not None
    selects_fields = str(extractor.extract).startswith("json:")
    extractions = [extractor.extract_fields(text) if is_extracted else None for text in texts]
    judged_spans = [_list_spans(extraction) for extraction in extractions]
    field_lists = compare_fields(texts, judged_spans)
    return [
        AnswerView(
            index=index,
            text=task.get_answer_text(index),
            is_correct=None,
            formatted=format_text(task.get_answer_text(index)),
            fields=fields,
            judged_value=format_judged_value(extraction)
            if is_extracted and not (selects_fields and fields and spans)
            else None,
            highlights=[_create_highlight(text, span) for span in spans],
        )
        for index, text, extraction, spans, fields in zip(
            answer_indices, texts, extractions, judged_spans, field_lists, strict=True
        )
    ]


def _list_spans(extraction: Extraction | None) -> list[Span]:
    return [field.span for field in extraction.fields if field.span] if extraction else []


def _create_highlight(text: str, span: Span) -> Highlight:
    substring = text[slice(*span)]
    return Highlight(substring, text.count(substring, 0, span[0]), text.count(substring))


def has_tools(pair: Pair) -> bool:
    """Return whether `list_tools` has anything to show for `pair`."""
    options = decode_request_options(pair)
    return bool(options.get("tools") or options.get("response_format"))


def list_tools(pair: Pair) -> list[ToolView]:
    """Return the tools of the pair's request, then its tool choice and response format."""
    options = decode_request_options(pair)
    tools = options.get("tools")
    views = [_convert_tool(tool) for tool in tools] if isinstance(tools, list) else []
    return views + [
        _create_tool_view(name, "", options[name])
        for name in ("tool_choice", "response_format")
        if options.get(name)
    ]


def _convert_tool(tool: Any) -> ToolView:
    match tool:
        case {"function": {"name": str(name)} as function}:
            description = str(function.get("description") or "")
            return _create_tool_view(name, description, function.get("parameters", {}))
    return _create_tool_view("tool", "", tool)


def _create_tool_view(name: str, description: str, schema: Any) -> ToolView:
    text = format_json(schema)
    return ToolView(name, description, format_text(text) or [text])
