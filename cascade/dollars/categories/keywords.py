"""Find the category whose keywords a task contains."""

import re
from collections.abc import Mapping
from functools import cache

from msgspec import Struct

from cascade.config.dollars import BUILT_IN_CATEGORIES, DEFAULT_CATEGORY, CategoryConfig
from cascade.dollars.categories.inflection import list_word_forms
from cascade.dollars.categories.word_senses import has_technical_sense

# Only Latin letters, digits and "_" continue a word, so that keywords also match in scripts that
# are written without spaces.
_WORD_CHARACTER = "[a-z0-9_\u00c0-\u024f\u1e00-\u1eff]"
_MAX_CHANGED_LETTERS = 2  # that an ending replaces, as in "optimize" and "optimising"


class _KeywordMatch(Struct, order=True):
    """The fields are in order of priority: the greatest match determines the category."""

    capability_floor: int
    negated_offset: int
    category: str


def match_keywords(text: str, categories: Mapping[str, CategoryConfig]) -> str:
    """Return the matching category with the highest floor; on a tie, the first in `text`.

    `text` is the result of `extract_excerpt`.
    """
    matches = [
        _KeywordMatch(category.floor, -match.start(), name)
        for name, category in categories.items()
        for keyword in map(str.casefold, category.keywords)
        # The substring test avoids compiling a pattern for each keyword on every start-up.
        if keyword.split()[0][:-_MAX_CHANGED_LETTERS] in text
        for match in _compile_keyword(keyword).finditer(text)
        if not _has_built_in_keywords(name, category) or has_technical_sense(text, match)
    ]
    return max(matches).category if matches else DEFAULT_CATEGORY


def _has_built_in_keywords(name: str, category: CategoryConfig) -> bool:
    return name in BUILT_IN_CATEGORIES and category.keywords == BUILT_IN_CATEGORIES[name].keywords


@cache
def _compile_keyword(keyword: str) -> re.Pattern[str]:
    """Return a pattern for the whole words of `keyword`, each in any of its forms."""
    words = ("|".join(map(re.escape, list_word_forms(word))) for word in keyword.split())
    phrase = "[ -]".join(f"(?:{alternatives})" for alternatives in words)
    return re.compile(f"(?<!{_WORD_CHARACTER}){phrase}(?!{_WORD_CHARACTER})")
