"""The interface between a labelling session and the source of its tasks."""

from collections.abc import Collection, Mapping
from typing import Protocol

from cascade.comparison.extractor import AnswerExtractor
from cascade.data.labels.pair_identity import PairKey
from cascade.data.labels.resolution import ResolvedLabels
from cascade.data.labels.task import LabellingTask
from cascade.utils.diagnostics import Diagnostic


class LabellingQueue(Protocol):
    """Numbers a session's prompts, and decides which of them need a label."""

    @property
    def prompt_index_by_pair_key(self) -> Mapping[PairKey, int]:
        """The prompt to which each pair belongs."""

    @property
    def extractor(self) -> AnswerExtractor:
        """Selects the part of an answer that the reviewer judges."""

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        """The non-fatal findings about the pairs and the labels that were last applied."""

    def get_task(self, prompt_index: int) -> LabellingTask:
        """Return the prompt with its distinct answers in shuffled order."""

    def apply_labels(self, resolved_labels: ResolvedLabels) -> None:
        """Update the queue with the current content of the label file."""

    def list_next_prompts(self, excluded_indices: Collection[int]) -> list[int]:
        """Return the prompt indices of the queue named "next", in order."""

    def list_test_prompts(self, excluded_indices: Collection[int]) -> list[int]:
        """Return the prompt indices of the queue named "test", in order."""

    def list_recommendations(self) -> list[str]:
        """Return at least one sentence that tells the reviewer what to do next."""
