"""The part of an answer to which a verdict applies."""

from functools import cache
from typing import NamedTuple, Self

from cascade.comparison.extractor import AnswerExtractor
from cascade.comparison.field_selectors import JsonSelector
from cascade.config.fit import DatasetOptions


class AnswerDefinition(NamedTuple):
    """The options `extract` and `compare` as plain text, which never causes an import."""

    extract: str | None = None
    compare: str = "exact"

    @classmethod
    def from_options(cls, options: DatasetOptions | AnswerExtractor) -> Self:
        return cls(options.extract and str(options.extract), options.compare)

    def has_extraction(self, extract: str | None) -> bool:
        """Return whether `extract` selects the same value, however its JSON fields are listed."""
        return _normalize_extract(extract) == _normalize_extract(self.extract)


WHOLE_ANSWER = AnswerDefinition()


@cache
def _normalize_extract(extract: str | None) -> str | frozenset[tuple[str, ...]] | None:
    if extract and extract.startswith("json:"):
        paths = JsonSelector(extract.removeprefix("json:")).path_by_name.values()
        return frozenset(map(tuple, paths))
    return extract or None
