"""Stores the pairs that a `ReviewBench` has labelled or exported, in `<label file>.pairs`.

The monitor's pairs come from a log and are in no pairs file. Without this copy, a later session
could not display earlier verdicts, and a sheet could not be imported.
"""

from collections.abc import Sequence
from pathlib import Path

from cascade.io.files import PathLike
from cascade.io.jsonl import append_rows
from cascade.io.record_reader import read_records
from cascade.schemas.pair import Pair

_STORED_FIELDS = (
    *("id", "request_id", "stage", "time"),
    *("system_prompt", "prompt", "answer", "large_answer", "reference"),
    *("request_settings", "finish_reason", "large_finish_reason", "request_options"),
)


def read_reviewed_pairs(labels_path: PathLike) -> list[Pair]:
    """Return the stored pairs of a label file, oldest first."""
    path = _get_pairs_path(labels_path)
    return [pair for _, pair in read_records(path, Pair)] if path.exists() else []


def append_reviewed_pairs(labels_path: PathLike, pairs: Sequence[Pair]) -> None:
    """Store the identifiers and texts of `pairs`, and return once they are on disk."""
    rows = [Pair(**{name: getattr(pair, name) for name in _STORED_FIELDS}) for pair in pairs]
    append_rows(_get_pairs_path(labels_path), rows, durable=True)


def _get_pairs_path(labels_path: PathLike) -> Path:
    return Path(f"{labels_path}.pairs")
