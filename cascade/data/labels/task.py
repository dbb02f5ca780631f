"""The unit of labelling: one prompt and its distinct answers, in an order that hides the tiers."""

import re
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple, Self

from cascade.comparison.extractor import AnswerExtractor
from cascade.data.labels.definition import WHOLE_ANSWER, AnswerDefinition
from cascade.data.labels.event_log import create_event_id
from cascade.data.labels.pair_identity import (
    AnswerKey,
    compute_pair_digest,
    get_answer_keys,
    normalize_whitespace,
)
from cascade.schemas.label_event import Action, LabelEvent
from cascade.schemas.pair import Pair

_ROLE_PREFIX_PATTERN = re.compile(r"(?:\A|\n\n)(system|developer|user|assistant|tool): ")


class Turn(NamedTuple):
    """One message of a conversation."""

    role: str
    text: str


class LabellingTask:
    """One request to label.

    Attributes
    ----------
    pairs : sequence of Pair
        The request's pair, or its two pairs in a cascade of three tiers.
    digests : list of str
        The digest of each pair.
    answers : list of AnswerKey
        The distinct answers in a reproducible pseudorandom order. An `answer_index` is an index
        into this list.
    definition : AnswerDefinition
        The part of each answer that the reviewer judges.
    displayed_indices : sequence of int
        For each answer, the index of the first answer with the same value. Only that one is
        displayed, and its verdict applies to both.
    """

    def __init__(
        self,
        pairs: Sequence[Pair],
        definition: AnswerDefinition = WHOLE_ANSWER,
        displayed_indices: Sequence[int] = (),
    ) -> None:
        self.pairs = pairs
        self.definition = definition
        self.digests = [compute_pair_digest(pair) for pair in pairs]
        self._original_texts: dict[AnswerKey, str] = {}
        for pair in pairs:
            small_key, large_key = get_answer_keys(pair)
            self._original_texts[small_key] = pair.answer or ""
            self._original_texts[large_key] = pair.large_answer or ""
        self.answers = sorted(self._original_texts, key=self._compute_shuffle_key)
        self.displayed_indices = displayed_indices or range(len(self.answers))

    @classmethod
    def from_extractor(cls, pairs: Sequence[Pair], extractor: AnswerExtractor) -> Self:
        """Create a task in which answers with the same value under `extractor` are judged once."""
        task = cls(pairs, AnswerDefinition.from_options(extractor))
        values = [extractor.normalize(task._original_texts[answer]) for answer in task.answers]
        task.displayed_indices = [
            values.index(value) if value else index for index, value in enumerate(values)
        ]
        return task

    @property
    def texts(self) -> list[str]:
        """The text of each answer, with normalized whitespace."""
        return [normalize_whitespace(self._original_texts[answer]) for answer in self.answers]

    def list_displayed_indices(self) -> list[int]:
        """Return one answer index for each distinct value."""
        return sorted(set(self.displayed_indices))

    def list_equal_answers(self, answer_index: int) -> list[AnswerKey]:
        """Return the answers to which a verdict on the answer at `answer_index` applies."""
        return [
            answer
            for answer, index in zip(self.answers, self.displayed_indices, strict=True)
            if index == self.displayed_indices[answer_index]
        ]

    def get_original_text(self, answer_index: int) -> str:
        """Return an answer as the model wrote it."""
        return self._original_texts[self.answers[answer_index]]

    def _compute_shuffle_key(self, answer: AnswerKey) -> bytes:
        text = normalize_whitespace(self._original_texts[answer])
        return sha256(f"{self.digests[0]}{text}".encode()).digest()

    def get_answer_text(self, answer_index: int) -> str:
        """Return the text to display for an answer."""
        # Leading blank lines could reveal which model answered. The first line's indentation can
        # affect correctness, so it is kept.
        return self.get_original_text(answer_index).rstrip().lstrip("\r\n")

    def split_turns(self) -> tuple[list[Turn], list[Turn]]:
        """Return the turns before the last user turn, and the turns from that one onward.

        A prompt that does not start with a role prefix such as "user: " is a single user turn.
        """
        prompt = self.pairs[0].prompt or ""
        leading_text, *parts = _ROLE_PREFIX_PATTERN.split(prompt)
        if leading_text or not parts:
            return [], [Turn("user", prompt)]
        turns = list(map(Turn, parts[::2], parts[1::2], strict=True))
        start = max((index for index, turn in enumerate(turns) if turn.role == "user"), default=0)
        return turns[:start], turns[start:]

    def build_events(
        self, reviewer: str, action: Action, verdicts: Mapping[int, bool], note: str = ""
    ) -> list[LabelEvent]:
        """Return the label file's rows for one reviewer action. They share one event ID.

        `verdicts` maps the `answer_index` of each displayed answer to whether it is correct.
        """
        labels: dict[AnswerKey, Literal[0, 1]] = {
            answer: 1 if is_correct else 0
            for index, is_correct in verdicts.items()
            for answer in self.list_equal_answers(index)
        }
        labels |= {self.answers[index]: 1 if verdicts[index] else 0 for index in verdicts}
        display_positions = {
            self.answers[index]: position for position, index in enumerate(sorted(verdicts), 1)
        }
        has_copied_label = len(labels) > len(verdicts)
        event_id = create_event_id()
        events = []
        for pair, digest in zip(self.pairs, self.digests, strict=True):
            small_key, large_key = get_answer_keys(pair)
            if not labels or small_key in labels or large_key in labels:
                events.append(
                    LabelEvent(
                        id=pair.id,
                        digest=digest,
                        reviewer=reviewer,
                        action=action,
                        small_correct=labels.get(small_key),
                        large_correct=labels.get(large_key),
                        small_position=display_positions.get(small_key),
                        large_position=display_positions.get(large_key),
                        extract=self.definition.extract,
                        compare=self.definition.compare if has_copied_label else None,
                        note=note.strip() or None,
                        event=event_id,
                    )
                )
        return events
