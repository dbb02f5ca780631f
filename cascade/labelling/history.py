"""The events of a label file, indexed by prompt from the point of view of one reviewer."""

from collections.abc import Mapping
from typing import NamedTuple

from cascade.data.labels.pair_identity import PairKey
from cascade.data.labels.resolution import ResolvedLabels
from cascade.schemas.label_event import LabelEvent


class PromptEvent(NamedTuple):
    prompt_index: int
    event: LabelEvent


class ReviewHistory:
    """What `reviewer` and the other reviewers have done to each prompt of a dataset.

    Attributes
    ----------
    latest_events : dict of int to LabelEvent
        The reviewer's latest verdict or skip by prompt index, in the order of their first ones.
    visited_indices : list of int
        The prompts that have a verdict, skip or note by the reviewer, oldest first.
    last_undoable_event : PromptEvent or None
        The reviewer's latest event that has an event ID, which an undo event needs.
    labelled_indices : set of int
        The prompts that have a verdict from any reviewer.
    disputed_indices : set of int
        The prompts that have an answer with conflicting votes.
    """

    def __init__(
        self,
        resolved_labels: ResolvedLabels,
        prompt_index_by_pair_key: Mapping[PairKey, int],
        reviewer: str,
    ) -> None:
        visited_indices: list[int] = []
        self.latest_events: dict[int, LabelEvent] = {}
        self.last_undoable_event: PromptEvent | None = None
        self.labelled_indices: set[int] = set()
        self.disputed_indices: set[int] = set()
        disputed_answers = resolved_labels.disputed_answers
        for event, pair in resolved_labels.events:
            prompt_index = prompt_index_by_pair_key.get(pair.key)
            if prompt_index is None:  # the pair is not in the dataset, e.g. it has another stage
                continue
            if event.reviewer == reviewer:
                visited_indices.append(prompt_index)
            if event.action == "note":
                continue
            if event.reviewer == reviewer:
                self.latest_events[prompt_index] = event
                if event.event:
                    self.last_undoable_event = PromptEvent(prompt_index, event)
            if event.action != "skip":
                self.labelled_indices.add(prompt_index)
            if not disputed_answers.isdisjoint(pair.answers):
                self.disputed_indices.add(prompt_index)
        self.visited_indices = list(dict.fromkeys(visited_indices))

    @property
    def skipped_indices(self) -> set[int]:
        """The prompts whose latest event by the reviewer is a skip."""
        return {index for index, event in self.latest_events.items() if event.action == "skip"}

    @property
    def verdict_count(self) -> int:
        """The number of prompts whose latest event by the reviewer is a verdict."""
        return len(self.latest_events) - len(self.skipped_indices)
