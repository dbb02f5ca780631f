"""Detect the answers that are never kept. The fit and the gate apply this same rule."""

from enum import StrEnum


class AnswerDefect(StrEnum):
    """Why an answer is unusable, whatever its score or label."""

    EMPTY = "empty"
    FILTERED = "filtered"  # by a content filter, or refused by the model
    TRUNCATED = "truncated"


# The first of each list is OpenAI's name. Compatible servers relay the others from their backends.
_DEFECT_BY_FINISH_REASON = frozendict(
    dict.fromkeys(("content_filter", "refusal", "safety", "recitation"), AnswerDefect.FILTERED)
    | dict.fromkeys(("length", "max_tokens", "model_length", "abort"), AnswerDefect.TRUNCATED)
)


def find_answer_defect(answer: str | None, finish_reason: str | None) -> AnswerDefect | None:
    """Return the defect of an answer, or None if it has none.

    If both arguments are None, the row stores no answer (as in a table of scores and labels), so
    no defect is known.
    """
    if finish_reason and (defect := _DEFECT_BY_FINISH_REASON.get(finish_reason.lower())):
        return defect
    if answer is None and finish_reason is None:
        return None
    return AnswerDefect.EMPTY if not answer or answer.isspace() else None
