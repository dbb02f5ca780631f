"""Read and write the label file: an append-only log with one row per reviewer action."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex

from msgspec.structs import replace

from cascade.errors import InputError
from cascade.io.files import PathLike
from cascade.io.jsonl import append_rows
from cascade.io.record_reader import read_records
from cascade.schemas.label_event import REQUIRED_FIELDS_BY_ACTION, LabelEvent

FORMAT_VERSION = 2
ACTIONS_WITH_LABELS = ("verdict", "settle")


def create_event_id() -> str:
    """Return a random value for `LabelEvent.event`."""
    # The leading letter prevents a spreadsheet from converting the value to a number.
    return f"v{token_hex(6)}"


def append_label_events(path: PathLike, events: Iterable[LabelEvent]) -> None:
    """Append `events` with the current time and their version. Returns once they are on disk."""
    time = datetime.now(UTC).isoformat(timespec="milliseconds")
    rows = [replace(event, time=time, version=_select_version(event)) for event in events]
    append_rows(path, rows, durable=True)


def _select_version(event: LabelEvent) -> int:
    """Return 1 if a reader of version 1 gives `event` its full meaning, and otherwise 2."""
    has_new_key = event.extract or event.compare or event.label_budget is not None
    return 2 if has_new_key or event.action == "note" else 1


def read_label_events(path: PathLike, *, missing_ok: bool = False) -> list[LabelEvent]:
    """Return the events in file order, including undo events and the events that they withdraw."""
    if not Path(path).exists():
        if missing_ok:
            return []
        raise InputError(
            f"{path}: no such label file. Check the path, or create the file by labelling in "
            "02_label or with `cascade sheet import`."
        )
    events = []
    for line_number, event in read_records(path, LabelEvent):
        event.action = event.action or "verdict"
        _validate_event(event, f"{path}, line {line_number}")
        events.append(event)
    return events


def remove_undone_events(events: Sequence[LabelEvent]) -> list[LabelEvent]:
    """Return `events` without the undo events and the events that they withdraw."""
    undone_ids = {event.event for event in events if event.action == "undo"}
    return [event for event in events if event.event not in undone_ids]


def _validate_event(event: LabelEvent, location: str) -> None:
    if (event.version or FORMAT_VERSION) > FORMAT_VERSION:
        raise InputError(
            f"{location}: label format version {event.version} is too new; this release reads "
            f"up to version {FORMAT_VERSION}. Upgrade Cascade."
        )
    for field in REQUIRED_FIELDS_BY_ACTION[str(event.action)]:
        if not getattr(event, field):
            raise InputError(
                f"{location}: missing required field {field!r} for action={event.action!r}. "
                "Expected a label file written by 02_label or `cascade sheet import`. Check the "
                "path, or correct the row."
            )
    has_label = event.small_correct is not None or event.large_correct is not None
    if has_label != (event.action in ACTIONS_WITH_LABELS):
        requirement = "must not have" if has_label else "requires"
        raise InputError(
            f"{location}: action={event.action!r} {requirement} a label in small_correct or "
            "large_correct. Correct the row or delete it."
        )
