"""Build the tiers and the candidates from their tables, `[openai_compat]` and `[router]`."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from cascade.config.models import (
    CandidateConfig,
    RouterConfig,
    ServerConfig,
    TierConfig,
    merge_server_settings,
    validate_server,
)
from cascade.config.paths import get_default_router_file
from cascade.config.stages import STAGE_BY_TIER
from cascade.config.toml import convert_table, format_key_location, resolve_config_path
from cascade.errors import InputError
from cascade.utils.messages import format_suggestion

_CANDIDATE_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")


def parse_default_server(document: Mapping[str, Any], path: Path) -> ServerConfig:
    """Convert the `[openai_compat]` table, ignoring the keys that only DuDuClaw reads."""
    table = convert_table(document.get("openai_compat", {}), dict[str, Any], path, "openai_compat")
    settings = {key: table[key] for key in ServerConfig.__struct_fields__ if key in table}
    return convert_table(settings, ServerConfig, path, "openai_compat")


def parse_tiers(
    document: Mapping[str, Any], router: RouterConfig, path: Path, prefix: str = ""
) -> list[TierConfig]:
    """Return the configured tiers in ascending order of cost. There may be none.

    A tier is configured if it has a `[tiers.NAME]` table, or if `[router]` names its model.
    `prefix` precedes the table's name in an error message.
    """
    tables = convert_table(document.get("tiers", {}), dict[str, dict[str, Any]], path, "tiers")
    if unknown_names := [name for name in tables if name not in STAGE_BY_TIER]:
        raise InputError(
            f"{path}, [{prefix}tiers.{unknown_names[0]}]: unknown tier. "
            "The tier name must be fast, strong or cloud."
            f"{format_suggestion(unknown_names[0].lower(), STAGE_BY_TIER)}"
        )
    model_by_tier = {"fast": router.fast_model, "strong": router.strong_model}
    router_file_by_tier = {"fast": router.ucci_fast_router, "strong": router.ucci_strong_router}

    tiers = []
    for name in STAGE_BY_TIER:
        model, router_file = model_by_tier.get(name), router_file_by_tier.get(name)
        if name not in tables and not model:
            continue
        table = ({"model": model} if model else {}) | tables.get(name, {})
        settings = _parse_server(table, document, path, f"{prefix}tiers.{name}")
        router_path = resolve_config_path(path, router_file) if router_file else None
        tiers.append(TierConfig(name=name, router_path=router_path, **settings))

    # A fit writes to the default file if no key names another. Ignoring that file would serve
    # every answer of the tier after a fit that printed a guarantee.
    for tier in tiers[:-1]:
        default_path = resolve_config_path(path, get_default_router_file(tier.name))
        if tier.router_path is None and default_path.exists():
            tier.router_path = default_path

    # By default, request logprobs only from tiers that can be gated: top-tier models often
    # reject the parameter.
    for tier in tiers:
        if tier.logprobs is None:
            tier.logprobs = tier is not tiers[-1] or tier.router_path is not None
    return tiers


def parse_candidates(
    document: Mapping[str, Any], router: RouterConfig, path: Path, prefix: str = ""
) -> dict[str, CandidateConfig]:
    """Return the candidate of each `[candidates.NAME]` table, in the file's order."""
    table_name = f"{prefix}candidates"
    tables = convert_table(document.get("candidates", {}), dict[str, Any], path, table_name)
    candidates = {}
    for name, value in tables.items():
        if name in STAGE_BY_TIER or not _CANDIDATE_NAME_PATTERN.fullmatch(name):
            raise InputError(
                f"{format_key_location(path, table_name, name)}: the name must have at most 64 "
                "letters, digits, '.', '-' and '_', and differ from fast, strong and cloud; "
                f"got {name!r}. Rename the candidate."
            )
        location = f"{table_name}.{name}"
        table = dict(convert_table(value, dict[str, Any], path, location))
        own_keys = {key: table.pop(key) for key in table.keys() & {"ucci_drop_stop_token"}}
        convert_table(own_keys, RouterConfig, path, location)
        candidate = candidates[name] = CandidateConfig(
            name=name,
            drop_stop_token=own_keys.get("ucci_drop_stop_token", router.ucci_drop_stop_token),
            **_parse_server(table, document, path, location),
        )
        if candidate.logprobs is None:
            candidate.logprobs = True
    return candidates


def _parse_server(
    table: Mapping[str, Any], document: Mapping[str, Any], path: Path, table_name: str
) -> dict[str, Any]:
    """Return the `ServerConfig` fields and `is_timeout_set` of a tier's or candidate's `table`."""
    default_server = parse_default_server(document, path)
    # A model on another server inherits nothing, so that the default server's API key and
    # headers are never sent to it.
    uses_default_server = table.get("base_url") in (None, default_server.base_url)
    default_table = document.get("openai_compat", {}) if uses_default_server else {}
    settings = merge_server_settings(default_server if uses_default_server else None, table)
    server = convert_table(settings, ServerConfig, path, table_name)
    validate_server(server, f"{path}, [{table_name}] or [openai_compat]")
    if "api_key_enc" in default_table and not (server.api_key or server.api_key_env):
        raise InputError(
            f"{path}, [openai_compat]: api_key_enc can be decrypted only by DuDuClaw. "
            "Add api_key_env, with the name of an environment variable that holds the API key."
        )
    is_timeout_set = "timeout_seconds" in table or "timeout_seconds" in default_table
    return msgspec.structs.asdict(server) | {"is_timeout_set": is_timeout_set}
