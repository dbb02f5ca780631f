"""One reviewer's session on one label file, independent of any user interface."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from getpass import getuser
from pathlib import Path
from typing import NamedTuple

from cascade.comparison.extractor import AnswerExtractor
from cascade.data.labels.pair_identity import AnswerKey, get_pair_key
from cascade.data.labels.resolution import ResolvedLabels
from cascade.data.labels.task import LabellingTask
from cascade.data.pair_table import PairTable
from cascade.errors import UsageError
from cascade.labelling.history import PromptEvent, ReviewHistory
from cascade.labelling.label_file import LabelFile
from cascade.labelling.leases import Lease, LeaseKind, edit_leases, read_leases
from cascade.labelling.queue import LabellingQueue
from cascade.labelling.queue_names import QUEUE_NAMES, QueueName
from cascade.schemas.label_event import Action, LabelEvent
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.summary import SummaryMixin


class QueueHead(NamedTuple):
    """The start of a queue, as one reviewer sees it."""

    prompt_indices: list[int]
    leased_counts: Counter[str]  # the queued prompts that other reviewers hold, by reviewer


class LabellingSession[Queue: LabellingQueue](SummaryMixin):
    """Lists the prompts to label, and records and undoes a reviewer's events.

    Parameters
    ----------
    label_file : LabelFile
        The file that holds the events of all reviewers.
    queue : LabellingQueue
        Selects the prompts of the queue named "next".
    reviewer : str
        The name to record with each event. If blank, the login name is used.

    Attributes
    ----------
    is_reviewer_named : bool
        Whether `reviewer` was given, and is not the login name by default.
    resolved_labels : ResolvedLabels
        The content of the label file at the last `refresh_labels`.
    """

    def __init__(self, label_file: LabelFile, queue: Queue, reviewer: str) -> None:
        self.is_reviewer_named = bool(reviewer.strip())
        self.reviewer = reviewer.strip() or getuser()
        self._label_file = label_file
        self._queue = queue
        self._apply_labels(label_file.read_labels())

    @contextmanager
    def use_reviewer(self, reviewer: str) -> Iterator[None]:
        """Act as `reviewer` within the context, because several browsers can share one kernel."""
        if not reviewer.strip():
            raise UsageError(f"reviewer must be a name; got {reviewer!r}.")
        previous_reviewer, self.reviewer = self.reviewer, reviewer.strip()
        try:
            yield
        finally:
            self.reviewer = previous_reviewer

    @property
    def history(self) -> ReviewHistory:
        """The events of `resolved_labels`, indexed by prompt."""
        if self.reviewer not in self._history_by_reviewer:
            self._history_by_reviewer[self.reviewer] = ReviewHistory(
                self.resolved_labels, self._queue.prompt_index_by_pair_key, self.reviewer
            )
        return self._history_by_reviewer[self.reviewer]

    @property
    def is_demo(self) -> bool:
        """Whether the pairs are the demo's."""
        return self._label_file.is_demo

    @property
    def pairs(self) -> PairTable:
        """The pairs as they were given, without the labels of the label file."""
        return self._label_file.pairs

    @property
    def labels_path(self) -> Path:
        """The absolute path of the label file."""
        return self._label_file.path

    @property
    def extractor(self) -> AnswerExtractor:
        """Selects the part of an answer that the reviewer judges."""
        return self._queue.extractor

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The non-fatal findings about the pairs and the label file."""
        return self._queue.diagnostics

    def refresh_labels(self) -> None:
        """Load the events that any reviewer has appended since the last call."""
        resolved_labels = self._label_file.read_labels()
        if resolved_labels is not self.resolved_labels:
            self._apply_labels(resolved_labels)

    def _apply_labels(self, resolved_labels: ResolvedLabels) -> None:
        self._queue.apply_labels(resolved_labels)
        self._history_by_reviewer: dict[str, ReviewHistory] = {}
        # Assigned last, so that `refresh_labels` tries again if a step above raises.
        self.resolved_labels: ResolvedLabels = resolved_labels

    def get_task(self, prompt_index: int) -> LabellingTask:
        """Return the prompt with its distinct answers in shuffled order."""
        return self._queue.get_task(prompt_index)

    def list_answer_indices(self, prompt_index: int) -> list[int]:
        """Return the indices of the answers that need a label, one for each distinct value.

        If none does, the task is being reviewed again, so the labelled answers are returned.
        """
        task = self.get_task(prompt_index)
        useful_answers = self._list_useful_answers(prompt_index, task) or task.answers
        indices = sorted(
            {task.displayed_indices[task.answers.index(answer)] for answer in useful_answers}
        )
        unlabelled_indices = [
            index
            for index in indices
            if len(set(self.resolved_labels.get_votes(task, index).values())) != 1
        ]
        return unlabelled_indices or indices

    def _list_useful_answers(self, prompt_index: int, task: LabellingTask) -> list[AnswerKey]:
        """Return the answers of `task` whose label can change a result."""
        return task.answers

    def list_queue(self, max_count: int, queue_name: QueueName = "next") -> list[int]:
        """Return the indices of the first `max_count` prompts that no other reviewer holds."""
        queued_indices = self._list_queued_prompts(queue_name)
        leases = read_leases(self.labels_path)
        return self._select_head(queued_indices, queue_name, max_count, leases).prompt_indices

    @contextmanager
    def lease_queue(
        self, max_count: int, queue_name: QueueName, kind: LeaseKind
    ) -> Iterator[QueueHead]:
        """Yield the result of `list_queue`, and reserve it unless an exception is raised.

        The lease replaces the reviewer's previous widget lease. Sheet leases accumulate.
        """
        queued_indices = self._list_queued_prompts(queue_name)
        with edit_leases(self.labels_path) as leases:
            head = self._select_head(queued_indices, queue_name, max_count, leases)
            yield head
            if kind == "widget":
                leases[:] = [
                    lease
                    for lease in leases
                    if (lease.reviewer, lease.kind) != (self.reviewer, kind)
                ]
            pairs = (pair for index in head.prompt_indices for pair in self.get_task(index).pairs)
            leases.append(Lease.create(self.reviewer, kind, queue_name, map(get_pair_key, pairs)))

    def revoke_leases(self, queue_name: QueueName) -> None:
        """Make the prompts that other reviewers hold in a queue available again."""
        with edit_leases(self.labels_path) as leases:
            leases[:] = [
                lease for lease in leases if not lease.is_blocking(self.reviewer, queue_name)
            ]

    def _list_queued_prompts(self, queue_name: QueueName) -> list[int]:
        self.refresh_labels()
        history = self.history
        excluded_indices = history.skipped_indices | history.disputed_indices
        match queue_name:
            case "next":
                return self._queue.list_next_prompts(excluded_indices)
            case "test":
                return self._queue.list_test_prompts(excluded_indices)
            case "second":
                return sorted(history.labelled_indices - history.latest_events.keys())
            case "disputes":
                return sorted(history.disputed_indices)
        raise UsageError(f"queue_name must be one of {', '.join(QUEUE_NAMES)}; got {queue_name!r}.")

    def _select_head(
        self,
        queued_indices: Sequence[int],
        queue_name: QueueName,
        max_count: int,
        leases: Iterable[Lease],
    ) -> QueueHead:
        holder_by_index = {
            self._queue.prompt_index_by_pair_key.get(pair_key): lease.reviewer
            for lease in leases
            if lease.is_blocking(self.reviewer, queue_name)
            for pair_key in lease.pair_keys
        }
        return QueueHead(
            [index for index in queued_indices if index not in holder_by_index][:max_count],
            Counter(holder_by_index[index] for index in queued_indices if index in holder_by_index),
        )

    def prepare_labelling(self, prompt_indices: Iterable[int]) -> None:
        """Store whatever must be on disk before these prompts get an event or enter a sheet."""

    def list_recommendations(self) -> list[str]:
        """Return sentences that tell the reviewer what to do next."""
        self.refresh_labels()
        return self._queue.list_recommendations()

    def record_event(
        self, prompt_index: int, action: Action, labels: Mapping[int, bool], note: str = ""
    ) -> None:
        """Append a "verdict", "settle", "skip" or "note" event, and return once it is on disk.

        `labels` maps the index of each answer that was shown to whether it is correct. Statistics
        are recomputed on the next query, so that they do not delay saving.
        """
        self.prepare_labelling([prompt_index])
        task = self.get_task(prompt_index)
        self._label_file.append_events(task.build_events(self.reviewer, action, labels, note))

    def undo_event(self) -> PromptEvent | None:
        """Undo the reviewer's latest verdict or skip and return it, or None if there is none."""
        self.refresh_labels()
        undone = self.history.last_undoable_event
        if undone is not None:
            undo_event = LabelEvent(
                id=undone.event.id, reviewer=self.reviewer, action="undo", event=undone.event.event
            )
            self._label_file.append_events([undo_event])
            self.refresh_labels()
        return undone
