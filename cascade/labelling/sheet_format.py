"""The cell formats of a review sheet, which the export writes and the import parses."""

import re
from collections.abc import Sequence
from typing import NamedTuple, Self
from unicodedata import normalize

from cascade.comparison.registry import NORMALIZERS
from cascade.data.labels.definition import WHOLE_ANSWER, AnswerDefinition
from cascade.data.labels.task import LabellingTask
from cascade.errors import InputError
from cascade.utils.messages import truncate_repr

ANSWER_LETTERS = "abc"
VERDICT_CHOICES_BY_ANSWER_COUNT = frozendict(
    {
        1: ("correct", "wrong"),
        2: ("A", "B", "both", "neither"),
        3: ("A", "B", "C", "AB", "AC", "BC", "all", "none"),
    }
)
_ALL_CORRECT_WORDS_BY_ANSWER_COUNT = frozendict(
    {1: ("all", "both", "correct", "right", "yes", "true"), 2: ("all", "both"), 3: ("all",)}
)
_ALL_WRONG_WORDS_BY_ANSWER_COUNT = frozendict(
    {
        1: ("none", "neither", "wrong", "incorrect", "no", "false"),
        2: ("none", "neither"),
        3: ("none", "neither"),
    }
)
_LETTER_SEPARATOR_PATTERN = re.compile(r"\band\b|[\s,;+&/]")
# One or two pair digests joined by ".", then "-" and one to three increasing answer indices. Then,
# except in sheets of version 0.1.0, "-", an optional "m" (monitor), "s" (settle) or "v" (verdict),
# and the export time. Then, if `extract` or `compare` matters, "-", the `displayed_indices` of the
# task, "-", and both options in hexadecimal, so that the import depends on no setting.
_TASK_ID_PATTERN = re.compile(
    r"(h[0-9a-f]{16}(?:\.h[0-9a-f]{16})?)-(0?1?2?)(?<!-)(?:-(m?)([sv])([0-9a-f]{11})"
    r"(?:-([012]{1,3})-((?:[0-9a-f]{2})+))?)?"
)


class TaskId(NamedTuple):
    """The value of the `item` column: the pairs of a row, and the answers that it shows."""

    digests: Sequence[str]
    answer_indices: Sequence[int]
    is_dispute: bool = False  # the row shows the votes, so its verdict settles them
    export_time_ms: int = 0  # since the Unix epoch; 0 if unknown
    is_monitor: bool = False  # a `ReviewBench` exported the row
    definition: AnswerDefinition = WHOLE_ANSWER
    displayed_indices: Sequence[int] = ()

    @classmethod
    def from_cell(cls, cell: str) -> Self | None:
        """Parse `cell`, or return None if it is malformed."""
        if not (match := _TASK_ID_PATTERN.fullmatch(cell.lower())):
            return None
        answer_indices = [int(digit) for digit in match[2]]
        compare, _, extract = bytes.fromhex(match[7] or "").decode(errors="replace").partition(" ")
        if match[7] and compare not in NORMALIZERS:
            return None
        return cls(
            digests=match[1].split("."),
            answer_indices=answer_indices,
            is_dispute=match[4] == "s",
            export_time_ms=int(match[5] or "0", 16),
            is_monitor=bool(match[3]),
            definition=AnswerDefinition(extract or None, compare) if match[7] else WHOLE_ANSWER,
            displayed_indices=tuple(map(int, match[6] or "")),
        )

    def format_cell(self) -> str:
        cell = (
            f"{'.'.join(self.digests)}-{''.join(map(str, self.answer_indices))}"
            f"-{'m' if self.is_monitor else ''}{'s' if self.is_dispute else 'v'}"
            f"{self.export_time_ms:011x}"
        )
        has_equal_answers = len(set(self.displayed_indices)) < len(self.displayed_indices)
        if self.definition == WHOLE_ANSWER and not has_equal_answers:
            return cell
        options = f"{self.definition.compare} {self.definition.extract or ''}"
        return f"{cell}-{''.join(map(str, self.displayed_indices))}-{options.encode().hex()}"


def format_prompt_cell(task: LabellingTask) -> str:
    """Return the last user turn, followed by any later turns with their roles."""
    _, (user_turn, *later_turns) = task.split_turns()
    return "\n\n".join([user_turn.text, *(f"{role}: {text}" for role, text in later_turns)])


def parse_verdict(verdict: str, answer_count: int, location: str) -> list[bool]:
    """Return whether each of a row's answers is correct, given its `verdict` cell.

    Raises `InputError`, prefixed with `location`, if the verdict is ambiguous or unknown.
    """
    text = normalize("NFKC", verdict).lower().strip(" .")
    if text in _ALL_CORRECT_WORDS_BY_ANSWER_COUNT[answer_count]:
        return [True] * answer_count
    if text in _ALL_WRONG_WORDS_BY_ANSWER_COUNT[answer_count]:
        return [False] * answer_count
    letters = _LETTER_SEPARATOR_PATTERN.sub("", text)
    correctness = [letter in letters for letter in ANSWER_LETTERS[:answer_count]]
    # The counts are equal only if every letter is valid and none is repeated.
    if letters and sum(correctness) == len(letters):
        return correctness
    raise InputError(
        f"{location}: verdict must be one of "
        f"{', '.join(VERDICT_CHOICES_BY_ANSWER_COUNT[answer_count])} for this row; "
        f"got {truncate_repr(verdict)}. Correct it, or leave it empty to skip the row."
    )
