"""Compare the names that one deployment may report for the same model."""

import re
from functools import lru_cache

_NAME_PATTERN = re.compile(
    r"(?:(?P<prefix>.*)[/\\])?(?P<base>.*?)"
    r"(?:[-@](?P<date>20\d\d-?[01]\d-?[0-3]\d|[01]\d[0-3]\d))?(?:\.gguf|:latest)?",
    re.DOTALL,
)
_MAX_NAME_LENGTH = 1024  # a server chooses the name, and the cache keeps it
_SNAPSHOT_SUFFIX = r"[-@](20\d\d-?\d\d-?\d\d|latest)$"


def normalize_model_name(name: str) -> str:
    """Return `name` case-folded, without a snapshot suffix, and with "-" in place of "."."""
    return re.sub(_SNAPSHOT_SUFFIX, "", name.casefold()).replace(".", "-")


def is_same_model(first: str, second: str) -> bool:
    """Return whether the two names can refer to the same model.

    Case, ".gguf" and ":latest" are ignored. A provider or directory prefix and a date suffix may
    be absent from one name, but two different prefixes or dates mean different models. The
    relation is therefore not transitive: "gpt-4o" matches each of its dated snapshots.
    """
    if first == second or max(len(first), len(second)) > _MAX_NAME_LENGTH:
        return first == second
    first_base, *first_qualifiers = _split_name(first)
    second_base, *second_qualifiers = _split_name(second)
    return first_base == second_base and all(
        not one or not other or one == other
        for one, other in zip(first_qualifiers, second_qualifiers, strict=True)
    )


def get_snapshot_date(name: str) -> str:
    """Return the digits of the date suffix of `name`, or "" if it has none."""
    return _split_name(name[-_MAX_NAME_LENGTH:])[2]


@lru_cache(maxsize=256)
def _split_name(name: str) -> tuple[str, str, str]:
    """Return the base name, the prefix and the date of `name`. An absent part is ""."""
    match = _NAME_PATTERN.fullmatch(name.casefold())
    assert match is not None
    return match["base"], match["prefix"] or "", (match["date"] or "").replace("-", "")
