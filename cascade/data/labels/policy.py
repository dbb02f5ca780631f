"""Decide which labels count, from the `label_source` of their row."""

from dataclasses import dataclass

HUMAN_SOURCE = "human"
REFERENCE_SOURCE = "reference"
CHECKER_SOURCE = "checker"


def normalize_label_source(label_source: str | None) -> str:
    """Return `label_source` stripped and in lower case, or "" if it is None."""
    return (label_source or "").strip().lower()


@dataclass(frozen=True)
class LabelPolicy:
    """The label sources that count: always "human", and `accept_labels` in addition.

    Labels of any other source, or of none, stay in their file for audit and never count.
    """

    accept_labels: str = HUMAN_SOURCE

    def accepts_source(self, label_source: str | None) -> bool:
        """Return whether the labels of a row with this `label_source` count."""
        return normalize_label_source(label_source) in (HUMAN_SOURCE, self.accept_labels)
