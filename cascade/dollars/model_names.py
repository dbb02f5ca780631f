"""Match the different names that configs, servers and price lists use for one model."""

from collections.abc import Sequence

from cascade.llm.model_names import normalize_model_name


def find_model_index(name: str, names: Sequence[str]) -> int | None:
    """Return the index of the model `name` in `names`, or None.

    An exact match is preferred. Otherwise names are normalized, and provider prefixes ignored.
    """
    if name in names:
        return names.index(name)
    base_name = _get_base_name(name)
    return next(
        (index for index, other in enumerate(names) if _get_base_name(other) == base_name), None
    )


def _get_base_name(name: str) -> str:
    return normalize_model_name(name.rpartition("/")[2])
