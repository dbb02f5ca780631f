"""Appends the verdicts of a completed review sheet to a label file."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from typing import override

from msgspec.structs import replace

from cascade.data.labels.event_log import ACTIONS_WITH_LABELS
from cascade.data.labels.pair_identity import get_pair_key
from cascade.data.labels.resolution import ResolvedLabels
from cascade.data.labels.reviewed_pairs import read_reviewed_pairs
from cascade.data.pair_table import PairTable
from cascade.errors import InputError, UsageError
from cascade.io.files import PathLike, require_distinct_output
from cascade.labelling.label_file import LabelFile
from cascade.labelling.leases import release_sheet_leases
from cascade.labelling.sheet_reader import SheetEntry, read_sheet
from cascade.schemas.label_event import Action, LabelEvent
from cascade.utils.summary import SummaryMixin


@dataclass(frozen=True, repr=False)
class SheetImportResult(SummaryMixin):
    """The outcome of `import_sheet`.

    Attributes
    ----------
    labels_path : str or path
        The label file.
    added_count : int
        The number of verdicts appended.
    note_count : int
        The number of notes appended.
    duplicate_count : int
        The number of verdicts that the label file already had.
    superseded_line_numbers : list of int
        The duplicates that the reviewer has since changed or undone. The later action stands.
    blank_row_count : int
        The number of rows without a verdict.
    stale_line_numbers : list of int
        The rows that were ignored because their pair has changed or no longer exists.
    """

    labels_path: PathLike
    added_count: int
    note_count: int
    duplicate_count: int
    superseded_line_numbers: list[int]
    blank_row_count: int
    stale_line_numbers: list[int]

    @override
    def format_lines(self) -> Iterator[str]:
        notes = (
            f" and {self.note_count:,} note{'s' * (self.note_count > 1)}" if self.note_count else ""
        )
        yield f"Added {self.added_count:,} verdicts{notes} to {self.labels_path}."
        if self.duplicate_count:
            yield f"{self.duplicate_count:,} verdicts were already in the file."
        if self.superseded_line_numbers:
            yield (
                f"{len(self.superseded_line_numbers):,} of those were corrected later, and the "
                f"corrections stand. The first is on line {self.superseded_line_numbers[0]}. To "
                "change one back, use History in 02_label."
            )
        if self.blank_row_count:
            yield f"{self.blank_row_count:,} rows have no verdict."
        if self.stale_line_numbers:
            yield (
                f"{len(self.stale_line_numbers):,} rows were ignored because their pair has "
                f"changed or no longer exists. The first is on line {self.stale_line_numbers[0]}."
            )


def import_sheet(
    pairs: PairTable | None,
    sheet_path: PathLike,
    labels_path: PathLike,
    *,
    reviewer: str,
    settle: bool = False,
) -> SheetImportResult:
    """Append the verdicts and notes of a completed sheet to a label file.

    Each verdict and note is applied once, so importing a sheet again, or an older copy of it,
    reverts no correction. A verdict applies to the value that the
    sheet shows, whatever `extract` is now.

    Parameters
    ----------
    pairs : PairTable or None
        The pairs from which the sheet was exported. A sheet of a `ReviewBench` needs none.
    sheet_path : str or path
        The completed sheet: .xlsx, CSV or TSV.
    labels_path : str or path
        The label file to append to. It need not exist.
    reviewer : str
        The name of the person who completed the sheet.
    settle : bool, default False
        Whether the verdicts override all earlier verdicts on the same answers. Those in a sheet of
        the queue "disputes" always do.

    Returns
    -------
    SheetImportResult

    Raises
    ------
    UsageError
        If `reviewer` is blank.
    InputError
        If a row is invalid, or no row has a usable verdict or note. Nothing is then written.
    """
    if not (reviewer := reviewer.strip()):
        raise UsageError("reviewer must be the name of whoever completed the sheet; got ''.")
    source = "the pairs that the monitor exported" if pairs is None else pairs.source
    require_distinct_output(labels_path, sheet_path, source)
    sheet = read_sheet(sheet_path, chain(pairs or (), read_reviewed_pairs(labels_path)))
    if not sheet.entries and sheet.stale_line_numbers:
        raise InputError(
            f"{sheet_path}: the sheet's pairs are not in {source}. "
            "Use the application, the pairs and the label file from which the sheet was exported."
        )
    if not sheet.entries:
        raise InputError(
            f"{sheet_path}: no row has a verdict. Fill in the column `verdict`, and save the sheet."
        )

    sheet_pairs = {get_pair_key(pair): pair for entry in sheet.entries for pair in entry.task.pairs}
    table = PairTable.from_pairs(sheet_pairs.values(), source)
    label_file = LabelFile(labels_path, table)
    history_by_definition = {
        definition: _ImportHistory(
            LabelFile(labels_path, table, definition).read_labels(), reviewer
        )
        for definition in {entry.task.definition for entry in sheet.entries}
    }
    new_events: list[LabelEvent] = []
    added_count = note_count = duplicate_count = 0
    superseded_line_numbers = []
    for entry in sheet.entries:
        history = history_by_definition[entry.task.definition]
        action: Action = "settle" if settle or entry.task_id.is_dispute else "verdict"
        note = "" if history.has_note(entry) else entry.note
        note_count += bool(note)
        if entry.labels:
            events = _build_events(entry, reviewer, action, note)
            if not history.has_verdict(entry, events):
                new_events += events
                added_count += 1
                continue
            duplicate_count += 1
            if not history.is_current(entry, action):
                superseded_line_numbers.append(entry.line_number)
        if note:
            new_events += _build_events(entry, reviewer, "note", note)
    if new_events:
        label_file.append_events(new_events)
    release_sheet_leases(label_file.path, sheet.pair_keys)
    return SheetImportResult(
        labels_path=labels_path,
        added_count=added_count,
        note_count=note_count,
        duplicate_count=duplicate_count,
        superseded_line_numbers=superseded_line_numbers,
        blank_row_count=sheet.blank_row_count,
        stale_line_numbers=sheet.stale_line_numbers,
    )


def _get_sheet_id(entry: SheetEntry) -> str:
    return f"s{entry.task_id.export_time_ms:x}"


def _build_events(entry: SheetEntry, reviewer: str, action: Action, note: str) -> list[LabelEvent]:
    events = entry.task.build_events(
        reviewer, action, {} if action == "note" else entry.labels, note
    )
    return [replace(event, sheet=_get_sheet_id(entry)) for event in events]


class _ImportHistory:
    """The events that a reviewer has written since a sheet's export, including undone ones."""

    def __init__(self, resolved_labels: ResolvedLabels, reviewer: str) -> None:
        self._resolved_labels = resolved_labels
        self._reviewer = reviewer
        self._events_by_digest: dict[str | None, list[LabelEvent]] = defaultdict(list)
        for event in resolved_labels.all_events:
            if event.reviewer == reviewer:
                self._events_by_digest[event.digest].append(event)

    def _list_events(self, entry: SheetEntry) -> list[LabelEvent]:
        export_time = datetime.fromtimestamp(entry.task_id.export_time_ms / 1000, UTC)
        # The times are in UTC and in one format, so they sort as strings.
        start = export_time.isoformat(timespec="milliseconds")
        return [
            event
            for digest in entry.task.digests
            for event in self._events_by_digest[digest]
            if event.time is None or event.time >= start
        ]

    def has_note(self, entry: SheetEntry) -> bool:
        """Return whether the note of `entry` was recorded before."""
        return any(event.note and event.note == entry.note for event in self._list_events(entry))

    def has_verdict(self, entry: SheetEntry, events: Sequence[LabelEvent]) -> bool:
        """Return whether `events`, which record the verdict of `entry`, were recorded before."""
        verdicts = [
            event
            for event in self._list_events(entry)
            if event.action in ACTIONS_WITH_LABELS
            and entry.task.definition.has_extraction(event.extract)
        ]
        recorded = {
            (event.digest, event.small_correct, event.large_correct)
            for event in verdicts
            if event.action in (events[0].action, "settle")
        }
        return all(
            (event.digest, event.small_correct, event.large_correct) in recorded for event in events
        )

    def is_current(self, entry: SheetEntry, action: Action) -> bool:
        """Return whether `entry` equals the reviewer's votes or, for "settle", the final labels."""
        resolved_labels = self._resolved_labels
        labels = [
            resolved_labels.get_label(answer)
            if action == "settle"
            else resolved_labels.votes.get(answer, {}).get(self._reviewer)
            for answer in (entry.task.answers[index] for index in entry.labels)
        ]
        return labels == list(entry.labels.values())
