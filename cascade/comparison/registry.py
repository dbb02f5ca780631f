"""The answer normalizers that the `compare` option selects. Register a new one in `NORMALIZERS`."""

from collections.abc import Callable
from dataclasses import dataclass

from cascade.comparison.normalizers import normalize_case, normalize_json, normalize_text
from cascade.errors import UsageError
from cascade.utils.messages import format_suggestion


@dataclass(frozen=True)
class AnswerNormalizer:
    """A definition of answer equality.

    Attributes
    ----------
    name : str
        The value of the `compare` option that selects this normalizer.
    normalize : callable
        Maps an answer to its canonical form. An empty result means that there is no answer.
    """

    name: str
    normalize: Callable[[str], str]

    def is_equal(self, first: str | None, second: str | None) -> bool:
        """Return whether the canonical forms are equal. A missing or empty answer equals none."""
        return self.normalize(first or "") == self.normalize(second or "") != ""


NORMALIZERS = frozendict(
    (normalizer.name, normalizer)
    for normalizer in (
        AnswerNormalizer("exact", str.strip),
        AnswerNormalizer("case", normalize_case),
        AnswerNormalizer("json", normalize_json),
        AnswerNormalizer("text", normalize_text),
    )
)


def get_normalizer(name: str) -> AnswerNormalizer:
    """Return the normalizer called `name`, or raise `UsageError` if there is none."""
    if name not in NORMALIZERS:
        raise UsageError(
            f"compare must be one of {', '.join(NORMALIZERS)}; got {name!r}."
            f"{format_suggestion(str(name), NORMALIZERS)}"
        )
    return NORMALIZERS[name]
