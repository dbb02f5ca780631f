"""A label file that several reviewers append to, reloaded whenever it changes."""

from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from cascade.data.labels.definition import WHOLE_ANSWER, AnswerDefinition
from cascade.data.labels.event_log import append_label_events
from cascade.data.labels.pair_identity import PairIdentityCache
from cascade.data.labels.resolution import ResolvedLabels
from cascade.data.pair_table import PairTable
from cascade.errors import InputError, UsageError
from cascade.io.files import PathLike, require_distinct_output
from cascade.schemas.demo import is_demo_pair_id, is_demo_row
from cascade.schemas.label_event import LabelEvent


class LabelFile:
    """The label file for `pairs`. It is created by the first `append_events`.

    One file holds labels either of the demo's pairs or of a user's pairs.
    """

    def __init__(
        self, path: PathLike, pairs: PairTable, definition: AnswerDefinition = WHOLE_ANSWER
    ) -> None:
        if Path(path).suffix.lower() != ".jsonl":
            raise UsageError(f"labels must be the path of a .jsonl file; got {str(path)!r}.")
        require_distinct_output(path, pairs.source)
        # Absolute, because a later notebook cell may change the working directory.
        self.path = Path(path).absolute()
        self.pairs = pairs
        self.definition = definition
        self.is_demo = len(pairs) > 0 and is_demo_row(pairs[0])
        self._identities = PairIdentityCache(pairs)
        self._cached_labels: ResolvedLabels | None = None
        self._cached_signature: tuple[int, int] | None = None

    def read_labels(self) -> ResolvedLabels:
        """Return the current labels. The same object is returned until the file changes."""
        # Stat before reading, so that an append during the read causes another reload.
        signature = self._get_signature()
        if self._cached_labels is None or signature != self._cached_signature:
            resolved_labels = ResolvedLabels(
                self.pairs,
                self.path,
                definition=self.definition,
                missing_ok=True,
                identities=self._identities,
            )
            self._require_same_origin(resolved_labels)
            self._cached_labels, self._cached_signature = resolved_labels, signature
        return self._cached_labels

    def append_events(self, events: Iterable[LabelEvent]) -> None:
        """Append `events`, and return once they are on disk."""
        if self._cached_labels is None or not self._cached_labels.events:
            self.read_labels()  # raises if another session has since written the other kind
        append_label_events(
            self.path, [replace(event, is_demo=self.is_demo or None) for event in events]
        )

    def _require_same_origin(self, resolved_labels: ResolvedLabels) -> None:
        """Raise `InputError` if appending would mix labels of the demo and of a user's pairs."""
        if resolved_labels.events:  # the file already belongs to these pairs
            return
        # Rows written by version 0.1.0 have no `is_demo`.
        origins = {
            bool(event.is_demo) or is_demo_pair_id(event.id)
            for event in resolved_labels.all_events
            if event.id or event.is_demo
        }
        if origins - {self.is_demo}:
            content, other = (
                ("your own", "the demo's") if self.is_demo else ("the demo's", "your own")
            )
            raise InputError(
                f"{self.path}: the file has labels of {content} pairs, but {self.pairs.source} "
                f"has {other}. Set labels to another file."
            )

    def _get_signature(self) -> tuple[int, int] | None:
        """Return the file's size and modification time, or None if it does not exist."""
        if not self.path.exists():
            return None
        file_status = self.path.stat()
        return file_status.st_size, file_status.st_mtime_ns
