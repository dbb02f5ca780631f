"""Read the calls in log files. Each record's keys determine its format."""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from cascade.collection.prompts import PromptBuilder
from cascade.collection.training_rows import TRAINING_KEYS, convert_training_row
from cascade.errors import InputError
from cascade.io.object_reader import read_objects
from cascade.log_import.diagnostics import MALFORMED_VALUE_ERRORS, SkippedRecord, SkipReason
from cascade.log_import.formats import langfuse, litellm, openai_batch, opentelemetry
from cascade.log_import.formats.values import (
    Fields,
    compute_content_digest,
    normalize_fields,
    parse_embedded_json,
)
from cascade.log_import.logged_call import LoggedCall
from cascade.utils.messages import truncate_repr

TRAINING_FORMAT_NAME = "training"
_HEADER_COLUMNS = (
    *("id", "request_id", "custom_id", "call_type", "type", "model", "starttime", "start_time"),
    *("messages", "response", "attributes", "prompt", "body", *TRAINING_KEYS),
)
_MEDIA_KEYS = ("image", "images", "audios", "videos")  # file names in a multimodal training set
_MAX_LISTED_KEYS = 12
_MAX_LEADING_UNKNOWN_RECORDS = 100_000  # a file that starts with this many is not a log


class SkipCounter:
    """Counts the skipped records by cause, and keeps the location of the first one of each."""

    def __init__(self) -> None:
        self.counts: Counter[SkippedRecord] = Counter()
        self.first_locations: dict[SkippedRecord, str] = {}

    def add_record(self, diagnostic: SkippedRecord, location: str) -> None:
        self.counts[diagnostic] += 1
        self.first_locations.setdefault(diagnostic, location)


class LogReader:
    """Yields the calls of `paths`, and adds the records that it cannot read to `skipped`."""

    def __init__(
        self, paths: Sequence[Path], database: sqlite3.Connection, skipped: SkipCounter
    ) -> None:
        self._paths = paths
        self._batch_join = openai_batch.BatchJoin(database)
        self._skipped = skipped

    def __iter__(self) -> Iterator[LoggedCall]:
        for path in self._paths:
            yield from self._read_file(str(path))
        yield from self._batch_join.iter_calls()

    def _read_file(self, path: str) -> Iterator[LoggedCall]:
        """Raise `InputError` if the file has records, but none of a known format near its start."""
        first_error: InputError | None = None
        has_known_record = False
        unknown_count = 0
        builder = PromptBuilder(path)

        def skip_record(reason: SkipReason, location: str, error: InputError) -> None:
            nonlocal first_error, unknown_count
            first_error = first_error or error
            unknown_count += not has_known_record
            if unknown_count >= _MAX_LEADING_UNKNOWN_RECORDS:
                raise first_error
            self._skipped.add_record(SkippedRecord(reason), location)

        def skip_invalid_line(error: InputError) -> None:
            skip_record(SkipReason.MALFORMED, str(error).rstrip("."), error)

        objects = read_objects(path, _HEADER_COLUMNS, on_invalid_line=skip_invalid_line)
        for line_number, values in objects:
            try:
                calls = self._convert_object(values, builder, path, line_number)
            except InputError as error:
                skip_invalid_line(error)
                continue
            except MALFORMED_VALUE_ERRORS:
                calls = [_create_malformed_call()]
            if calls is None:
                location = f"{path}, line {line_number}"
                format_error = first_error or _create_format_error(location, values)
                skip_record(SkipReason.UNKNOWN_FORMAT, location, format_error)
                continue
            has_known_record = True
            for call in calls:
                call.path, call.line_number = path, line_number
                yield call
        if first_error and not has_known_record:
            raise first_error

    def _convert_object(
        self, values: dict[str, Any], builder: PromptBuilder, path: str, line_number: int
    ) -> list[LoggedCall] | None:
        """Return the calls of one object of a file, or None if its format is unknown."""
        fields = normalize_fields(values)
        if litellm.is_litellm_record(fields):
            return [litellm.convert_litellm_record(fields)]
        if openai_batch.is_batch_record(fields):
            self._batch_join.add_record(fields, path, line_number)
            return []
        if opentelemetry.is_otlp_document(fields):
            spans = opentelemetry.iter_otlp_spans(fields)
            return [_convert_safely(opentelemetry.convert_span, span) for span in spans]
        if opentelemetry.is_span(fields):
            return [opentelemetry.convert_span(fields)]
        if langfuse.is_langfuse_record(fields):
            return [langfuse.convert_langfuse_record(fields)]
        if (row := convert_training_row(values)) is None:
            return None
        # Given an ID, the builder keeps no state for the row.
        prompt = builder.build_prompt(row | {"id": TRAINING_FORMAT_NAME}, line_number)
        request = {"messages": prompt.messages, **prompt.options}
        has_media = any(parse_embedded_json(fields.get(key)) for key in _MEDIA_KEYS)
        call = LoggedCall(
            source_format=TRAINING_FORMAT_NAME,
            identity=compute_content_digest([request, prompt.columns.get("reference")]),
            request=request,
            columns=prompt.columns,
            skip_reason=SkipReason.NOT_TEXT if has_media else None,
        )
        return [call]


def _convert_safely(convert: Callable[[Fields], LoggedCall], fields: Fields) -> LoggedCall:
    try:
        return convert(fields)
    except MALFORMED_VALUE_ERRORS:
        return _create_malformed_call()


def _create_malformed_call() -> LoggedCall:
    return LoggedCall(source_format="", identity="", skip_reason=SkipReason.MALFORMED)


def _create_format_error(location: str, values: dict[str, Any]) -> InputError:
    keys = ", ".join(map(truncate_repr, list(values)[:_MAX_LISTED_KEYS]))
    return InputError(
        f"{location}: the format is unknown (keys: {keys}). The known ones are OpenAI Batch, "
        "LiteLLM, Langfuse observations, OpenTelemetry GenAI, fine-tuning, ShareGPT and Alpaca. "
        "A file of prompts needs no import: set [paths] prompts to it."
    )
