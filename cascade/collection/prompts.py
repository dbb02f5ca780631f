"""Build the requests of a prompts file."""

import hashlib
import logging
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from cascade.collection.prompt_files import PromptFile
from cascade.collection.prompt_options import (
    OtherOptions,
    ResponseFormat,
    Stop,
    ToolChoice,
    Tools,
    build_request_options,
)
from cascade.collection.training_rows import TRAINING_KEYS, convert_training_row
from cascade.errors import InputError
from cascade.io.column_names import format_names, normalize_column_name
from cascade.io.field_types import Count, Flag, JsonObjects, Name, Text
from cascade.io.files import PathLike
from cascade.io.record_reader import Record, RowBuilder
from cascade.llm.messages import extract_prompt_texts
from cascade.llm.request_options import compute_options_identity
from cascade.schemas.field_types import Split
from cascade.schemas.observation import get_user_columns
from cascade.utils.messages import truncate_repr

logger = logging.getLogger(__name__)

_GOLD_COLUMN_PATTERN = re.compile(
    r"(?:gold|golden|expected|correct|ideal|reference|true|ground_?truth)(?:_\w+)?"
    r"|answers?|label|target|output|response|completion|solution"
)
# What a CSV export contains in place of a cell that a spreadsheet evaluated as a formula.
_FORMULA_ERRORS = frozenset({"#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#N/A"})


class _PromptRow(Record):
    """A row of the prompts file. Field names are the JSON keys and column names."""

    prompt: Text = None
    id: Name = None
    system_prompt: Text = None
    system: Text = None  # an alias of `system_prompt`
    reference: Text = None
    messages: JsonObjects = None
    split: Split = None
    response_format: ResponseFormat = None
    tools: Tools = None
    tool_choice: ToolChoice = None
    parallel_tool_calls: Flag = None
    max_tokens: Count = None
    max_completion_tokens: Count = None
    stop: Stop = None
    request_options: OtherOptions = None


@dataclass(frozen=True, slots=True)
class Prompt:
    """One request to send to every tier."""

    request_id: str
    messages: list[dict[str, Any]]
    options: dict[str, Any]  # the row's other request options, such as `tools`
    columns: dict[str, Any]  # the user's columns, `split` and `reference`, for each observation
    location: str  # "<path>, line <number>"


def read_prompts(
    path: PathLike, columns: Mapping[str, str] | None = None, sheet: str | None = None
) -> list[Prompt]:
    """Return the prompts in `path`. Raise `InputError` if a row is invalid or there is none.

    `columns` names the file's column for a field, as in `{"prompt": "question"}`. `sheet` names
    the only sheet of a workbook to read.
    """
    builder = PromptBuilder(path)
    prompt_file = PromptFile(
        path,
        (*_PromptRow.__struct_fields__, *TRAINING_KEYS),
        (*builder.text_fields, *TRAINING_KEYS),
        columns or {},
    )
    prompts = []
    line_number_by_id: dict[str, int] = {}
    for line_number, values in prompt_file.read_rows(sheet):
        prompt = builder.build_prompt(convert_training_row(values) or values, line_number)
        if prompt.request_id in line_number_by_id:
            raise InputError(
                f"{prompt.location}: id {truncate_repr(prompt.request_id)} is also on line "
                f"{line_number_by_id[prompt.request_id]}. Give each prompt a unique id."
            )
        line_number_by_id[prompt.request_id] = line_number
        prompts.append(prompt)
    if not prompts:
        raise InputError(f"{path}: no prompts found. Write one prompt on each line.")
    _warn_of_ignored_gold_column(prompts, path)
    _warn_of_formula_errors(prompts)
    return prompts


class PromptBuilder:
    """Validates the rows of one file, and gives each row without an `id` its own."""

    def __init__(self, path: PathLike) -> None:
        self._path = path
        self._row_builder = RowBuilder(_PromptRow, path)
        self._count_by_digest: Counter[str] = Counter()
        self.text_fields = self._row_builder.text_fields

    def build_prompt(self, values: Mapping[str, Any], line_number: int) -> Prompt:
        """Return the prompt for a row's `values`. Raise `InputError` if they are invalid."""
        location = f"{self._path}, line {line_number}"
        row = self._row_builder.build_row(values, line_number)
        messages = _build_messages(row, location)
        options = build_request_options(row, row.request_options, location)
        request_id = row.id
        if request_id is None:
            # The ID depends on the content and not on the line number, so that a run can resume
            # after the file is edited.
            digest = _compute_digest(messages, options)
            self._count_by_digest[digest] += 1
            request_id = f"{digest}-{self._count_by_digest[digest]}"
        columns = get_user_columns(row)
        if row.split:
            columns["split"] = row.split
        if row.reference and row.reference.strip():
            columns["reference"] = row.reference
        return Prompt(request_id, messages, options, columns, location)


def _warn_of_ignored_gold_column(prompts: list[Prompt], path: PathLike) -> None:
    names = dict.fromkeys(name for prompt in prompts for name in prompt.columns)
    if "reference" in names:
        return
    gold_names = [
        name.removeprefix("own_")
        for name in names
        if _GOLD_COLUMN_PATTERN.fullmatch(normalize_column_name(name).removeprefix("own_"))
    ]
    if gold_names:
        logger.warning(
            "%s: the column %r is not used to score answers. If it holds the correct answers, set "
            'reference = "%s" under [columns] in inference.toml, or pass --reference-column.',
            *(path, gold_names[0], gold_names[0]),
        )


def _warn_of_formula_errors(prompts: list[Prompt]) -> None:
    locations = [
        prompt.location
        for prompt in prompts
        if prompt.columns.get("reference") in _FORMULA_ERRORS
        or (isinstance(text := prompt.messages[-1].get("content"), str) and text in _FORMULA_ERRORS)
    ]
    if locations:
        logger.warning(
            "%s: the prompt or the reference is a spreadsheet's error code, such as #NAME? "
            "(prompts affected: %d). Restore the text, with an apostrophe before it.",
            *(locations[0], len(locations)),
        )


def _compute_digest(messages: list[dict[str, Any]], options: dict[str, Any]) -> str:
    """Digest what the model sees. A changed `stop` or `max_tokens` is thus detected on resume."""
    identity = compute_options_identity(options) if options else ""
    content = msgspec.json.encode(messages) + identity.encode()
    return hashlib.sha256(content).hexdigest()[:16]


def _is_message(value: object) -> bool:
    return (
        isinstance(value, dict)
        and "role" in value
        and ("content" in value or "tool_calls" in value)
    )


def _build_messages(row: _PromptRow, location: str) -> list[dict[str, Any]]:
    has_prompt = bool(row.prompt and row.prompt.strip())
    if has_prompt == (row.messages is not None):
        cause = "both prompt and messages" if has_prompt else "no prompt"
        if not has_prompt and (other_columns := row.get_extra_columns()):
            cause += f", only {format_names(other_columns)}"
        raise InputError(
            f"{location}: the row has {cause}. Set either prompt (text) or messages (a list), "
            "name its column with --prompt-column, or delete the row."
        )
    messages = [{"role": "user", "content": row.prompt}] if has_prompt else row.messages or []
    if not has_prompt and not (
        isinstance(messages, list)
        and all(map(_is_message, messages))
        and extract_prompt_texts(messages).prompt.strip()
    ):
        raise InputError(
            f"{location}: messages must be a list like "
            f'[{{"role": "user", "content": "..."}}], with a non-empty message that is not a '
            "system message."
        )
    system_prompts = {text for text in (row.system_prompt, row.system) if text and text.strip()}
    if len(system_prompts) > 1:
        raise InputError(
            f"{location}: the row has both system_prompt and system. Remove one, or rename "
            "system if it is not a system prompt."
        )
    return [*({"role": "system", "content": text} for text in system_prompts), *messages]


def compute_prompts_digest(prompts: list[Prompt]) -> str:
    """Return a digest that changes if a request is added or removed, but not with their order."""
    request_ids = sorted(prompt.request_id for prompt in prompts)
    # The letter keeps a spreadsheet from reading the digest as a number.
    return f"p{hashlib.sha256(msgspec.json.encode(request_ids)).hexdigest()[:12]}"
