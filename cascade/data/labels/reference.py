"""Derive labels by comparing answers with a prompt's `reference` (its gold answer)."""

from collections.abc import Sequence
from typing import Literal

from cascade.comparison.extractor import AnswerExtractor
from cascade.comparison.tool_calls import TOOL_CALLS_PREFIX


def compute_reference_labels(
    answers: Sequence[str | None], reference: str | None, extractor: AnswerExtractor
) -> list[Literal[0, 1]]:
    """Return 1 for each answer that matches `reference` under `extractor`, and 0 for the others.

    A missing or empty answer or reference matches nothing, nor does a failed extraction.
    """
    if extractor.extract or any(TOOL_CALLS_PREFIX in (answer or "") for answer in answers):
        return [1 if extractor.matches_reference(answer, reference) else 0 for answer in answers]
    # A whole text has no bare value, so its fields need not be located.
    expected = extractor.normalize((reference or "").strip())
    return [1 if expected and extractor.normalize(answer) == expected else 0 for answer in answers]
