"""Name a proposed application, and format its `[applications.NAME]` table."""

import json
import re
import unicodedata
from collections.abc import Collection, Sequence
from itertools import count

from cascade.config.applications import RESERVED_APPLICATION_NAMES

_NAME_WORD_COUNT = 2
_MAX_WORD_LENGTH = 24
_FALLBACK_NAME = "application"
# Words that most system prompts have, so that they do not identify one.
_STOP_WORDS_PATTERN = re.compile(
    r"you|your|are|is|a|an|the|this|that|these|each|every|to|of|for|in|into|on|at|by|from|with|and"
    r"|or|as|it|its|be|will|must|please|only|following|given|helpful|ai|assistant|user|s|re"
)


def create_application_name(text: str, used_names: Collection[str] = ()) -> str:
    """Return a valid name made of the first distinctive words of `text`, not in `used_names`."""
    ascii_text = unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode().lower()
    words = [
        word[:_MAX_WORD_LENGTH]
        for word in re.findall(r"[a-z0-9]+", ascii_text)
        if not _STOP_WORDS_PATTERN.fullmatch(word)
    ]
    stem = "-".join(words[:_NAME_WORD_COUNT]) or _FALLBACK_NAME
    unavailable_names = {*RESERVED_APPLICATION_NAMES, *map(str.lower, used_names)}
    names = (stem if number == 1 else f"{stem}-{number}" for number in count(1))
    return next(name for name in names if name not in unavailable_names)


def format_application_table(
    name: str, system_prompt_fragments: Sequence[str] = (), *, is_gated: bool = True
) -> str:
    """Return the TOML that declares the application `name`, to append to `inference.toml`.

    Without `system_prompt_fragments`, a client selects the application by header or by `model`.
    """
    lines = [f"[applications.{name}]"]
    if fragments := list(system_prompt_fragments):
        # A JSON string or list of strings is also a TOML value.
        value = json.dumps(fragments[0] if len(fragments) == 1 else fragments, ensure_ascii=False)
        lines.append(f"system_prompt_contains = {value}")
    if not is_gated:
        lines.append("enabled = false  # the top tier answers every request")
    return "\n".join(lines)
