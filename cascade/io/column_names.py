"""Match the column names in a user's file to field names."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import islice

from cascade.utils.messages import truncate_repr

_MAX_LISTED_COLUMNS = 20


@lru_cache(maxsize=1024, typed=True)
def normalize_column_name(column_name: object) -> str:
    """Convert a column name to snake case: " Large-Answer " becomes "large_answer"."""
    return "_".join(str(column_name).lower().replace("-", " ").split())


def format_names(names: Iterable[object]) -> str:
    """Return the first of `names`, quoted and separated by commas, for a message."""
    names = iter(names)
    text = ", ".join(map(truncate_repr, islice(names, _MAX_LISTED_COLUMNS)))
    return text if next(names, None) is None else f"{text}, ..."
