"""Reject the keys and tables of `inference.toml` that neither Cascade nor DuDuClaw defines."""

from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any
lazy from difflib import get_close_matches

from cascade.config.columns import COLUMNS_KEYS
from cascade.config.fit_table import FIT_KEYS
from cascade.config.models import GenerationConfig, RouterConfig, ServerConfig
from cascade.config.paths import PathsTable
from cascade.config.serving import ServingConfig
from cascade.config.stages import STAGE_BY_TIER
from cascade.config.toml import format_key_location
from cascade.errors import InputError
from cascade.utils.messages import format_suggestion
lazy from cascade.config.dollars import DollarsConfig

# DuDuClaw's keyword pre-router and its former confidence gate, which Cascade does not implement.
IGNORED_ROUTER_KEYS = (
    *("fast_threshold", "strong_threshold", "max_fast_prompt_tokens"),
    *("cloud_keywords", "fast_keywords"),
    *("post_hoc_enabled", "post_hoc_alpha", "post_hoc_beta", "post_hoc_accept_threshold"),
)
_TOP_LEVEL = ""
_TABLE_NAMES = ("openai_compat", "generation", "router", "paths", "columns", "fit", "serving")
_KEYS_BY_TABLE = frozendict[str, tuple[str, ...]](
    {
        _TOP_LEVEL: ("enabled", "tiers", "candidates", "applications", "dollars", *_TABLE_NAMES),
        "generation": GenerationConfig.__struct_fields__,
        "router": RouterConfig.__struct_fields__,
        "paths": PathsTable.__struct_fields__,
        "columns": COLUMNS_KEYS,
        "fit": FIT_KEYS,
        "serving": ServingConfig.__struct_fields__,
        **{f"tiers.{name}": ServerConfig.__struct_fields__ for name in STAGE_BY_TIER},
        "openai_compat": ServerConfig.__struct_fields__,
    }
)
# The keys that only DuDuClaw reads, in its current or an earlier release. The contents of its
# tables are not checked.
_DUDUCLAW_KEYS_BY_TABLE = frozendict[str, tuple[str, ...]](
    {
        _TOP_LEVEL: (
            *("backend", "models_dir", "default_model", "auto_load", "max_memory_mb"),
            *("llamafile", "voice", "mistralrs", "exo", "mlx", "embedding", "jitrl"),
            *("llmlingua", "streaming_llm"),
        ),
        "openai_compat": ("api_key_enc",),
        "generation": (
            *("capture_logprobs", "capture_top_logprobs", "logit_bias"),
            *("gpu_layers", "context_size"),
        ),
        "router": IGNORED_ROUTER_KEYS,
    }
)


def check_known_keys(document: Mapping[str, Any], path: Path, prefix: str = "") -> None:
    """Raise `InputError` for the first unknown key or table, with the likely correction.

    The keys inside `[dollars]`, `[candidates]` and `[applications]` are checked when those tables
    are converted. `prefix` precedes the table's name in an error message.
    """
    for table_name, table in _list_tables(document):
        known_keys = _KEYS_BY_TABLE[table_name] + _DUDUCLAW_KEYS_BY_TABLE.get(table_name, ())
        for key, value in table.items():
            # DuDuClaw's generation settings have this key too, with the default value false.
            is_default = (table_name, key, value) == ("generation", "ucci_drop_stop_token", False)
            if key not in known_keys and not is_default:
                kind = "table" if isinstance(value, dict) else "key"
                raise InputError(
                    f"{format_key_location(path, prefix + table_name, key)}: unknown {kind}. "
                    f"{_suggest_fix(key, known_keys)}"
                )


def _list_tables(document: Mapping[str, Any]) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield the name and content of each table to check. A value of another type is skipped."""
    for table_name in _KEYS_BY_TABLE:
        table: Any = document
        for component in filter(None, table_name.split(".")):
            table = table.get(component) if isinstance(table, Mapping) else None
        if isinstance(table, Mapping):
            yield table_name, table


def _suggest_fix(key: str, known_keys: tuple[str, ...]) -> str:
    """Name the table that `key` belongs in, or else the closest key of this or another table."""
    if f"{key}s" not in known_keys and (destination := _describe_destination(key)):
        return f"Move it {destination}."
    spelling = next(
        (name for name in (f"ucci_{key}", f"{key}s") if name in known_keys), key.lower()
    )
    all_keys = {*known_keys, *chain(*_KEYS_BY_TABLE.values())}
    matches = get_close_matches(spelling, all_keys, n=1, cutoff=0.8)
    if matches and matches[0] not in known_keys:
        return f"Did you mean {matches[0]!r}? It goes {_describe_destination(matches[0])}."
    if suggestion := format_suggestion(spelling, known_keys):
        return f"Remove or rename it.{suggestion}"
    return f"Remove it, or use one of: {', '.join(map(repr, known_keys))}."


def _describe_destination(key: str) -> str:
    """Return "under [<table>]" for each table that has `key`, or "" if none has it."""
    keys_by_table = _KEYS_BY_TABLE | {"dollars": DollarsConfig.__struct_fields__}
    table_names = [name for name, keys in keys_by_table.items() if key in keys]
    return " or ".join(f"under [{name}]" if name else "above all tables" for name in table_names)
