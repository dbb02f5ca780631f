"""A label event: one reviewer action, as a row of the label file."""

from typing import Annotated, Literal

from cascade.io.field_types import Count, Flag, Label, Name, Text, Time, create_choice_parser
from cascade.io.record_reader import Record

type Action = Literal["verdict", "settle", "skip", "note", "undo", "sample"]

REQUIRED_FIELDS_BY_ACTION = frozendict(
    verdict=("id", "digest", "reviewer"),
    settle=("id", "digest", "reviewer"),
    skip=("id", "digest", "reviewer"),
    note=("id", "digest", "reviewer"),
    undo=("event",),
    sample=("stage", "target"),
)


class LabelEvent(Record):
    """A row of the label file. Field names are the stored keys (see docs/labelling.md)."""

    id: Name = None
    digest: Name = None
    reviewer: Name = None
    action: Annotated[
        Action | None,
        create_choice_parser({action: action for action in REQUIRED_FIELDS_BY_ACTION}),
    ] = None
    small_correct: Label = None
    large_correct: Label = None
    small_position: Count = None
    large_position: Count = None
    extract: Name = None  # the labels apply to the value that this option selects
    compare: Name = None  # set if a label without a position was copied from an equal answer
    note: Text = None
    sheet: Name = None  # identifies the export of the sheet from which the row was imported
    stage: Name = None
    target: Name = None
    val_sample: Count = None
    label_budget: Count = None  # if set, `val_sample` is the size of a look and is not final
    label_source: Name = None
    is_demo: Flag = None
    event: Name = None  # an ID shared by the rows of one action, and by the undo that reverts them
    time: Time = None
    version: Count = None
