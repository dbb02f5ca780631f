"""Reads the verdicts of a completed review sheet, and matches each row to its task."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from cascade.data.labels.pair_identity import PairKey, compute_pair_digest, get_pair_key
from cascade.data.labels.task import LabellingTask
from cascade.errors import InputError
from cascade.io.field_types import Name, Text
from cascade.io.files import PathLike
from cascade.io.record_reader import Record, read_records
from cascade.labelling.sheet_format import TaskId, format_prompt_cell, parse_verdict
from cascade.schemas.pair import Pair
from cascade.utils.messages import truncate_repr


class _SheetRow(Record):
    """The columns that the import reads. The field names are the sheet's column names."""

    key_columns = ("verdict",)

    item: Name = None
    verdict: Name = None
    prompt: Text = None
    note: Text = None


@dataclass(frozen=True)
class SheetEntry:
    """A row that has a verdict, a note or both."""

    line_number: int
    task: LabellingTask
    task_id: TaskId
    labels: dict[int, bool]  # by answer index; empty if the row has no verdict
    note: str


@dataclass(frozen=True)
class SheetContent:
    entries: list[SheetEntry]  # one for each distinct task
    pair_keys: set[PairKey]  # of all rows, including the blank ones
    blank_row_count: int
    stale_line_numbers: list[int]  # the rows whose pair has changed or no longer exists


def read_sheet(path: PathLike, pairs: Iterable[Pair]) -> SheetContent:
    """Return the entries of the sheet at `path`, or raise `InputError` for an invalid row."""
    numbered_rows = list(read_records(path, _SheetRow, is_log=False))
    # Only the sheet's pairs are held in memory.
    digests = {part for _, row in numbered_rows for part in _split_item(row)}
    pair_by_digest = {
        digest: pair for pair in pairs if (digest := compute_pair_digest(pair)) in digests
    }
    exported_prompts = {
        _split_words(format_prompt_cell(LabellingTask([pair]))) for pair in pair_by_digest.values()
    }
    entries: dict[tuple[object, ...], SheetEntry] = {}
    blank_row_count, stale_line_numbers = 0, []
    for line_number, row in numbered_rows:
        verdict = "" if (row.verdict or "").lower() == "skip" else row.verdict
        note = (row.note or "").strip()
        blank_row_count += not verdict
        if not verdict and not note:
            continue
        location = f"{path}, line {line_number}"
        if (found := _find_task(row.item or "", pair_by_digest, location)) is None:
            stale_line_numbers.append(line_number)
            continue
        task, task_id = found
        # A spreadsheet program may alter a prompt, but not into the prompt of another row.
        words = _split_words(row.prompt)
        if words != _split_words(format_prompt_cell(task)) and words in exported_prompts:
            raise InputError(
                f"{location}: item belongs to another row's prompt, which happens when only some "
                "columns are sorted. Undo the sorting, or fill in a new sheet."
            )
        labels = {}
        if verdict:
            correctness = parse_verdict(verdict, len(task_id.answer_indices), location)
            labels = dict(zip(task_id.answer_indices, correctness, strict=True))
        entry = SheetEntry(line_number, task, task_id, labels, note)
        key = (*task_id.digests, *task_id.answer_indices, task_id.definition)
        entries[key] = _merge_entries(entries[key], entry, location) if key in entries else entry
    pair_keys = set(map(get_pair_key, pair_by_digest.values()))
    return SheetContent(list(entries.values()), pair_keys, blank_row_count, stale_line_numbers)


def is_monitor_sheet(path: PathLike) -> bool:
    """Return whether a `ReviewBench` exported the sheet at `path`."""
    rows = read_records(path, _SheetRow, is_log=False)
    task_ids = (TaskId.from_cell(row.item or "") for _, row in rows)
    return any(task_id and task_id.is_monitor for task_id in task_ids)


def _merge_entries(first: SheetEntry, second: SheetEntry, location: str) -> SheetEntry:
    """Combine two rows of the same task, or raise `InputError` if their verdicts differ."""
    if first.labels and second.labels and first.labels != second.labels:
        raise InputError(
            f"{location}: line {first.line_number} has the same item with a different verdict. "
            "Delete one of the two rows."
        )
    note = "\n".join(filter(None, dict.fromkeys([first.note, second.note])))
    return replace(first, labels=first.labels or second.labels, note=note)


def _find_task(
    item: str, pair_by_digest: Mapping[str, Pair], location: str
) -> tuple[LabellingTask, TaskId] | None:
    """Return the task that `item` names and the parsed `item`, or None if a pair is unknown."""
    if (task_id := TaskId.from_cell(item)) is not None:
        if not all(digest in pair_by_digest for digest in task_id.digests):
            return None
        pairs = [pair_by_digest[digest] for digest in task_id.digests]
        task = LabellingTask(pairs, task_id.definition, task_id.displayed_indices)
        if max(task_id.answer_indices) < len(task.answers) == len(task.displayed_indices):
            return task, task_id
    raise InputError(
        f"{location}: item must be the value that the export wrote; got {truncate_repr(item)}. "
        "Copy that cell back from the exported sheet."
    )


def _split_item(row: _SheetRow) -> list[str]:
    return re.split(r"[.-]", (row.item or "").lower())


def _split_words(text: str | None) -> tuple[str, ...]:
    return tuple((text or "").split())
