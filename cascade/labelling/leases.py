"""Reserves queued pairs for one reviewer, so that two reviewers do not label the same ones.

The leases are in `<label file>.leases`. They hold no text and no label, so deleting that file
loses nothing.
"""

import time
from collections.abc import Iterable, Iterator, Set
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

import msgspec

from cascade.data.labels.pair_identity import PairKey
from cascade.errors import InputError
from cascade.io.files import SHARED_MODE, read_text, replace_file, translate_file_errors
from cascade.io.jsonl import create_file_lock
from cascade.labelling.queue_names import QueueName

type LeaseKind = Literal["widget", "sheet"]

# A widget renews its lease while it has the keyboard focus.
_DURATION_MINUTES_BY_KIND = frozendict(widget=10, sheet=7 * 24 * 60)


class Lease(msgspec.Struct, frozen=True):
    """The pairs of one queue that a reviewer's widget has preloaded, or that a sheet contains."""

    reviewer: str
    kind: LeaseKind
    queue_name: QueueName
    pair_keys: tuple[PairKey, ...]
    # In minutes since the Unix epoch, so that a renewal rewrites the file at most once a minute.
    expiry_minute: int

    @classmethod
    def create(
        cls, reviewer: str, kind: LeaseKind, queue_name: QueueName, pair_keys: Iterable[PairKey]
    ) -> Self:
        """Return a lease that starts now."""
        expiry_minute = _get_current_minute() + _DURATION_MINUTES_BY_KIND[kind]
        return cls(reviewer, kind, queue_name, tuple(pair_keys), expiry_minute)

    def is_blocking(self, reviewer: str, queue_name: QueueName) -> bool:
        """Return whether this lease withholds its pairs from that queue of `reviewer`."""
        return self.reviewer != reviewer and self.queue_name == queue_name


def read_leases(labels_path: Path) -> list[Lease]:
    """Return the unexpired leases of a label file."""
    if not (path := _get_leases_path(labels_path)).exists():
        return []
    try:
        leases = msgspec.json.decode(read_text(path), type=list[Lease])
    except msgspec.MsgspecError as error:
        raise InputError(f"{path}: {error}. Delete the file; it contains no label.") from error
    return [lease for lease in leases if lease.expiry_minute > _get_current_minute()]


@contextmanager
def edit_leases(labels_path: Path) -> Iterator[list[Lease]]:
    """Yield the unexpired leases, and store any change to that list, under the file's lock."""
    with translate_file_errors(labels_path, "lock"):
        labels_path.parent.mkdir(parents=True, exist_ok=True)
        lock = create_file_lock(labels_path).acquire()
    with lock:
        original_leases = read_leases(labels_path)
        leases = original_leases.copy()
        yield leases
        leases = [lease for lease in leases if lease.pair_keys]
        if set(leases) != set(original_leases):
            with replace_file(_get_leases_path(labels_path), SHARED_MODE) as file:
                file.write(msgspec.json.encode(leases))


def release_sheet_leases(labels_path: Path, pair_keys: Set[PairKey]) -> None:
    """Remove the pairs of an imported sheet from all sheet leases."""
    with edit_leases(labels_path) as leases:
        for index, lease in enumerate(leases):
            if lease.kind == "sheet":
                remaining_keys = tuple(key for key in lease.pair_keys if key not in pair_keys)
                leases[index] = msgspec.structs.replace(lease, pair_keys=remaining_keys)


def _get_leases_path(labels_path: Path) -> Path:
    return Path(f"{labels_path}.leases")


def _get_current_minute() -> int:
    return int(time.time() // 60)
