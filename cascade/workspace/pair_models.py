"""Select the configured models in a pairs file that also has the pairs of earlier ones."""

import os
from pathlib import Path

import msgspec

from cascade.config.loader import ProjectConfig
from cascade.llm.model_names import is_same_model

_MAX_ROW_BYTES = 1 << 20


class _PairModels(msgspec.Struct):
    small_model: str | None = None
    large_model: str | None = None


def select_current_models(config: ProjectConfig, pairs_path: Path) -> dict[str, str]:
    """Return `small_model` or `large_model`, if `pairs_path` has a tier's model and a former one.

    `pair` writes the pairs of the current models first and the remaining ones last, so two rows
    decide. If they do not, the result is empty, and a fit of mixed pairs asks for the option.
    """
    try:
        if not pairs_path.is_file():  # Reading a pipe would consume it.
            return {}
        with pairs_path.open("rb") as file:
            first_line = file.readline(_MAX_ROW_BYTES)
            file.seek(max(0, file.seek(0, os.SEEK_END) - _MAX_ROW_BYTES))
            lines = [first_line, *file.read().splitlines()[-1:]]
        first, last = (msgspec.json.decode(line, type=_PairModels) for line in lines)
    except OSError, ValueError, RecursionError:
        return {}

    def is_configured(model: str | None) -> bool:
        return bool(model and any(is_same_model(model, tier.model) for tier in config.tiers))

    return {
        option: getattr(first, option)
        for option in _PairModels.__struct_fields__
        if is_configured(getattr(first, option))
        and getattr(last, option)
        and not is_configured(getattr(last, option))
    }
