"""Findings from applying a label file to pairs."""

from dataclasses import dataclass
from enum import Enum, auto

from cascade.utils.diagnostics import Diagnostic


class IgnoreReason(Enum):
    """Why a verdict in the label file does not count."""

    NOT_HUMAN = auto()
    PAIR_CHANGED = auto()
    PAIR_NOT_FOUND = auto()


@dataclass(frozen=True)
class IgnoredVerdicts(Diagnostic):
    verdict_count: int
    reason: IgnoreReason
    labels_path: str
    pairs_source: str

    def format_message(self) -> str:
        cause = {
            IgnoreReason.NOT_HUMAN: "their label_source is not human",
            IgnoreReason.PAIR_CHANGED: "the prompt or an answer has changed since they were given",
            IgnoreReason.PAIR_NOT_FOUND: f"their pairs are not in {self.pairs_source}",
        }[self.reason]
        return f"{self.verdict_count:,} verdicts in {self.labels_path} do not count: {cause}."


@dataclass(frozen=True)
class OtherExtractionVerdicts(Diagnostic):
    verdict_count: int
    extract: str
    labels_path: str

    def format_message(self) -> str:
        return (
            f"{self.verdict_count:,} verdicts in {self.labels_path} do not count, because they "
            f"judge only the value that {self.extract!r} extracts. They stay in the file, and "
            "count when extract has that value."
        )


@dataclass(frozen=True)
class WholeAnswerVerdicts(Diagnostic):
    verdict_count: int

    def format_message(self) -> str:
        return (
            f"{self.verdict_count:,} verdicts were given on whole answers, and count for the "
            "extracted value too. A large answer that was marked as wrong needs a new verdict, "
            "because its value may be correct."
        )


@dataclass(frozen=True)
class DisputedPairs(Diagnostic):
    pair_count: int

    def format_message(self) -> str:
        return (
            f"Reviewers disagree on {self.pair_count:,} pairs, which count as unreviewed until "
            "they are settled."
        )
