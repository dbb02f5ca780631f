"""The `[fit]` table: read it, merge it with arguments, and save values to it."""

import stat
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

lazy import tomlkit

from cascade.config.fit import CODE_KEYS, DEFAULT_MAX_LOSS, TARGET_KEYS, FitOptions, parse_option
from cascade.config.models import TierConfig
from cascade.config.stages import BOTH_STAGES, LOCAL_FAST, LOCAL_STRONG, STAGES
from cascade.config.toml import (
    convert_table,
    format_key_location,
    read_toml,
)
from cascade.errors import InputError, UsageError
from cascade.io.files import PathLike, read_text, replace_file

FIT_KEYWORDS = tuple(field.name for field in fields(FitOptions))
# In the config, prices are keys of the tiers, where the gate reads them too.
FIT_KEYS = tuple(name for name in FIT_KEYWORDS if name != "prices")


def parse_fit_table(table: object, path: Path, table_name: str = "fit") -> dict[str, Any]:
    """Return the options that `table` sets. Raise `InputError` if a value is invalid."""
    values = convert_table(table, dict[str, Any], path, table_name)
    options = {}
    for key, value in values.items():
        try:
            options[key] = parse_option(
                key, value, method=values.get("method"), directory=path.parent
            )
        except UsageError as error:
            cause = str(error).removeprefix(key)  # the location ends with the key
            raise InputError(format_key_location(path, table_name, key) + cause) from error
    if len(target_keys := [key for key in TARGET_KEYS if key in options]) > 1:
        raise InputError(
            f"{format_key_location(path, table_name, target_keys[1])}: only one target may be "
            f"set; got {' and '.join(map(repr, target_keys))}. Remove the others."
        )
    return options


def merge_fit_keywords(
    table: Mapping[str, Any],
    tiers: Sequence[TierConfig],
    arguments: Mapping[str, Any],
    directory: Path,
) -> dict[str, Any]:
    """Merge `arguments`, `table` and the defaults. See `ProjectConfig.resolve_fit_keywords`."""
    given = {key: arguments[key] for key in FIT_KEYWORDS if arguments.get(key) not in (None, "")}
    for key in given.keys() & CODE_KEYS:
        given[key] = parse_option(key, given[key], directory=directory)
    keywords = {"stage": _get_default_stage(tiers), **table}
    stage = given.get("stage", keywords["stage"])
    if stage != BOTH_STAGES and "c_middle" in keywords:
        # The table has the costs of three tiers, and this fit uses two adjacent ones.
        keywords["c_large" if stage == LOCAL_FAST else "c_small"] = keywords.pop("c_middle")
    if any(key in given for key in TARGET_KEYS):
        keywords = {key: value for key, value in keywords.items() if key not in TARGET_KEYS}
    elif not any(key in keywords for key in TARGET_KEYS):
        keywords["max_loss"] = DEFAULT_MAX_LOSS
    return keywords | given


def save_fit_options(
    config_path: PathLike, values: Mapping[str, Any], *, application: str | None = None
) -> None:
    """Set `values` in the `[fit]` table of `config_path`, and preserve the rest of the file.

    A value of None removes its key, and a target replaces the table's previous target. The file
    is not changed if the resulting table is invalid. With `application`, the table is
    `[applications.NAME.fit]`.
    """
    path = Path(config_path)
    read_toml(path)  # reports a syntax error with its location
    document = tomlkit.parse(read_text(path))
    parent = document["applications"][application] if application else document
    table = parent.setdefault("fit", tomlkit.table())
    inherited_keys = document.get("fit", {}).keys() - TARGET_KEYS if application else set()
    if any(values.get(key) is not None for key in TARGET_KEYS):
        values = dict.fromkeys(TARGET_KEYS) | dict(values)
    for key, value in values.items():
        if key not in FIT_KEYS:
            raise UsageError(f"The key must be one of {', '.join(FIT_KEYS)}; got {key!r}.")
        if value is None and key in inherited_keys:
            table[key] = ""
        elif value is None:
            table.pop(key, None)
        else:
            table[key] = parse_option(key, value, method=values.get("method", table.get("method")))
    parse_fit_table({key: value for key, value in table.unwrap().items() if value != ""}, path)
    text = tomlkit.dumps(document)
    tomllib.loads(text)
    with replace_file(path, stat.S_IMODE(path.stat().st_mode)) as stream:
        stream.write(text.encode())


def _get_default_stage(tiers: Sequence[TierConfig]) -> str:
    if len(tiers) == len(STAGES):
        return BOTH_STAGES
    return LOCAL_STRONG if len(tiers) > 1 and tiers[0].stage == LOCAL_STRONG else LOCAL_FAST
