"""Formats the extracted value of an answer for the reviewer who judges it."""

from cascade.comparison.extractor import AnswerExtractor, Extraction
from cascade.comparison.json_values import format_json
from cascade.comparison.tool_calls import parse_tool_calls
from cascade.data.labels.task import LabellingTask


def describe_judged_part(task: LabellingTask, extractor: AnswerExtractor) -> str | None:
    """Return the words that follow "Judge only", or None if whole answers are judged."""
    description = extractor.description
    if description is None or not any(map(parse_tool_calls, task.texts)):
        return description
    if str(extractor.extract).startswith(("json:", "python:")):
        return f"the called function and {description}"
    return f"the tool calls, or in a text {description}"


def format_judged_value(extraction: Extraction | None) -> str:
    """Return the value of a single field, or one "name: value" line for each of several."""
    if extraction is None:
        return "(no value could be extracted)"
    fields = extraction.fields
    values = [
        field.value if isinstance(field.value, str) and field.value else format_json(field.value)
        for field in fields
    ]
    if len(fields) == 1:
        return values[0]
    return "\n".join(f"{field.name}: {value}" for field, value in zip(fields, values, strict=True))
