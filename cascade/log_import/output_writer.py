"""Append a sample to the prompts file, and its reusable answers to the observation log."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

from cascade.collection.log_rows import LOGGED_TIME_COLUMN, build_log_row, read_logged_rows
from cascade.collection.prompts import PromptBuilder
from cascade.config.loader import ProjectConfig
from cascade.data.timestamps import format_timestamp
from cascade.errors import InputError
from cascade.io.jsonl import append_rows
from cascade.io.object_reader import read_objects
from cascade.llm.request_options import select_request_options
from cascade.llm.request_settings import select_effective_options
from cascade.log_import.answer_reuse import AnswerReuse
from cascade.log_import.diagnostics import RejectedAnswer, SkippedRecord, SkipReason
from cascade.log_import.logged_call import LoggedCall
from cascade.log_import.reader import TRAINING_FORMAT_NAME, SkipCounter

_ID_PREFIX = "import-"
_ROWS_PER_WRITE = 100


class OutputWriter:
    """Appends only what the two files lack, so that an import can be repeated or resumed.

    Raises `InputError` if the prompts file has a row that no import wrote.
    The public attributes accumulate the counts of `ImportResult`.
    """

    def __init__(
        self, config: ProjectConfig, prompts_path: Path, log_path: Path, skipped: SkipCounter
    ) -> None:
        self.prompt_count = 0
        self.new_prompt_count = 0
        self.reused_count = 0
        self.reference_count = 0
        self.rejected: Counter[RejectedAnswer] = Counter()
        self._prompts_path = prompts_path
        self._log_path = log_path
        self._skipped = skipped
        self._get_builder = cache(PromptBuilder)  # one for each file, which its errors name
        self._prompt_ids = _read_prompt_ids(prompts_path)
        top_stage = config.tiers[-1].stage
        self._answered_ids = {
            row.request_id
            for _, row in read_logged_rows(config, log_path)
            if row.stage == top_stage
        }

    @property
    def earlier_prompt_count(self) -> int:
        """The number of prompts in the file that are not part of this sample."""
        return len(self._prompt_ids) + self.new_prompt_count - self.prompt_count

    def write_calls(self, calls: Iterable[LoggedCall], reuse: AnswerReuse | None) -> None:
        for batch in batched(calls, _ROWS_PER_WRITE, strict=False):
            prompt_rows: list[object] = []
            log_rows: list[object] = []
            for call in batch:
                self._convert_call(call, reuse, prompt_rows, log_rows)
            # The log comes first, so that no interruption leaves a prompt without its answer.
            for path, rows in ((self._log_path, log_rows), (self._prompts_path, prompt_rows)):
                if rows:
                    append_rows(path, rows)

    def _convert_call(
        self,
        call: LoggedCall,
        reuse: AnswerReuse | None,
        prompt_rows: list[object],
        log_rows: list[object],
    ) -> None:
        row = _build_prompt_row(call)
        try:
            prompt = self._get_builder(call.path).build_prompt(row, call.line_number)
        except InputError as error:
            self._skipped.add_record(SkippedRecord(SkipReason.MALFORMED), str(error).rstrip("."))
            return
        self.prompt_count += 1
        self.reference_count += "reference" in prompt.columns
        if prompt.request_id not in self._prompt_ids:
            self.new_prompt_count += 1
            prompt_rows.append(row)
        if reuse is None or call.source_format == TRAINING_FORMAT_NAME:
            return
        answer = reuse.convert_answer(call, prompt)
        if isinstance(answer, RejectedAnswer):
            self.rejected[answer] += 1
            return
        self.reused_count += 1
        if prompt.request_id not in self._answered_ids:
            log_rows.append(build_log_row(answer, prompt))


def _build_prompt_row(call: LoggedCall) -> dict[str, Any]:
    # The ID is a digest, because a log's own IDs may name a customer or contain a key.
    request_id = _ID_PREFIX + hashlib.sha256(call.identity.encode()).hexdigest()[:16]
    options = select_effective_options(call.request)
    row = {"id": request_id, "messages": options.pop("messages")}
    if "tools" not in options:
        options.pop("tool_choice", None)
    row |= select_request_options(options)
    if other_options := {key: value for key, value in options.items() if key not in row}:
        row["request_options"] = other_options
    if call.timestamp and call.has_arrival_time:
        row[LOGGED_TIME_COLUMN] = format_timestamp(call.timestamp)
    return row | call.columns


def _read_prompt_ids(path: Path) -> set[str]:
    if path.suffix.lower() != ".jsonl":
        raise InputError(
            f"{path}: the imported prompts must go to a .jsonl file. Set [paths] prompts to one."
        )
    request_ids = set()
    # `append_rows` removes the truncated last line of an interrupted import.
    objects = read_objects(path, (), on_invalid_line=lambda _: None) if path.exists() else ()
    for line_number, row in objects:
        if not str(row.get("id")).startswith(_ID_PREFIX):
            raise InputError(
                f"{path}, line {line_number}: this prompt is not from an import, and would bias "
                "the sample. Move the file, or set [paths] prompts to a new one."
            )
        request_ids.add(row["id"])
    return request_ids
