"""Typed diagnostics: non-fatal findings that hold their values and are formatted on display."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Diagnostic(ABC):
    """Base class of a non-fatal finding, such as rows that were skipped.

    Subclasses are frozen dataclasses whose fields hold the values to report. Instances are equal
    if their class and fields are equal, so a `collections.Counter` can count repeated ones.
    """

    @abstractmethod
    def format_message(self) -> str:
        """Return the message to display."""


def format_diagnostic_counts[D: Diagnostic](counts: Mapping[D, int]) -> list[str]:
    """Return "<count> <message>" for each diagnostic whose count is not zero.

    The message of a counted diagnostic must therefore continue a sentence that starts with a
    number, such as "pairs have no u."
    """
    return [
        f"{count:,} {diagnostic.format_message()}" for diagnostic, count in counts.items() if count
    ]
