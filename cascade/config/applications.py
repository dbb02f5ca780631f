"""The `[applications.NAME]` tables, each of which overrides the project's tables."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta, Struct

from cascade.config.fit import TARGET_KEYS
from cascade.config.paths import ProjectPaths, get_default_router_file
from cascade.config.stages import STAGE_BY_TIER
from cascade.config.toml import convert_table, format_key_location
from cascade.errors import InputError

DEFAULT_APPLICATION = "default"  # the name, in messages and metrics, of the project's own tables
RESERVED_APPLICATION_NAMES = (DEFAULT_APPLICATION, "auto", "demo")
# A name is also a directory name, a header value and a metric label.
_NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")
# One process serves all applications, so these keys of `[serving]` apply to all of them.
_PROCESS_KEYS = ("host", "port", "api_key_env", "max_body_bytes", "workers")
_OUTPUT_NAMES = ("pairs", "labels", "monitor_labels", "report", "fast_router", "strong_router")

type _Table = dict[str, Any]
type _Fragment = Annotated[str, Meta(pattern=r"\S")]


class ApplicationTable(Struct, kw_only=True, forbid_unknown_fields=True):
    """One `[applications.NAME]` table. Field names are the TOML keys."""

    system_prompt_contains: _Fragment | list[_Fragment] = []
    enabled: bool | None = None
    tiers: dict[str, _Table] = {}
    candidates: dict[str, _Table] = {}
    generation: _Table = {}
    router: _Table = {}
    paths: _Table = {}
    columns: _Table = {}
    fit: _Table = {}
    serving: _Table = {}

    @property
    def system_prompt_fragments(self) -> list[str]:
        value = self.system_prompt_contains
        return [value] if isinstance(value, str) else value


def parse_applications(document: Mapping[str, Any], path: Path) -> dict[str, ApplicationTable]:
    """Return the table of each application. Raise `InputError` if a name or key is invalid."""
    tables = convert_table(document.get("applications", {}), dict[str, Any], path, "applications")
    applications: dict[str, ApplicationTable] = {}
    name_by_fragment: dict[str, str] = {}
    for name, table in tables.items():
        used_names = [*RESERVED_APPLICATION_NAMES, *map(str.lower, applications)]
        if not _NAME_PATTERN.fullmatch(name) or name.lower() in used_names:
            raise InputError(
                f"{format_key_location(path, 'applications', name)}: the name must have at most "
                f"64 letters, digits, '-' and '_', and differ from {', '.join(used_names)}; "
                f"got {name!r}. Rename the application."
            )
        table_name = f"applications.{name}"
        application = applications[name] = convert_table(table, ApplicationTable, path, table_name)
        for key in application.serving.keys() & _PROCESS_KEYS:
            raise InputError(
                f"{format_key_location(path, f'{table_name}.serving', key)}: this key applies to "
                "all applications. Move it under [serving]."
            )
        for fragment in application.system_prompt_fragments:
            if (other_name := name_by_fragment.setdefault(fragment, name)) != name:
                raise InputError(
                    f"{format_key_location(path, table_name, 'system_prompt_contains')}: "
                    f"[applications.{other_name}] has the same text. Use text that only this "
                    "application's system prompt contains."
                )
    return applications


def merge_application(
    document: Mapping[str, Any], name: str, application: ApplicationTable
) -> dict[str, Any]:
    """Return the project's `document` with the tables of the application `name` merged over it.

    The application inherits every setting but the paths of its own files. It inherits the log.
    """
    merged = {key: value for key, value in document.items() if key != "applications"}
    if application.enabled is not None:  # it cannot override a project that is disabled
        merged["enabled"] = application.enabled and document.get("enabled", True)
    for key in ("generation", "columns", "serving"):
        merged[key] = document.get(key, {}) | getattr(application, key)
    merged["paths"] = application.paths
    merged["fit"] = _merge_fit_table(document.get("fit", {}), application.fit)

    router = document.get("router", {}) | application.router
    tiers = {
        tier_name: {"model": application.router[f"{tier_name}_model"]}
        for tier_name in STAGE_BY_TIER
        if f"{tier_name}_model" in application.router
    }
    tiers |= {key: tiers.get(key, {}) | table for key, table in application.tiers.items()}
    default_url = document.get("openai_compat", {}).get("base_url")
    for key, overrides in (("tiers", tiers), ("candidates", application.candidates)):
        inherited = document.get(key, {})
        merged[key] = inherited | {
            model_name: _merge_server_table(inherited.get(model_name, {}), table, default_url)
            for model_name, table in overrides.items()
        }

    # Each gated tier names its router, so that its requests escalate until that file is fitted.
    tier_names = [
        key for key in STAGE_BY_TIER if key in merged["tiers"] or f"{key}_model" in router
    ]
    for tier_name in ("fast", "strong"):
        if (key := f"ucci_{tier_name}_router") not in application.router:
            router.pop(key, None)
            if tier_name in tier_names[:-1]:
                router[key] = get_default_router_file(tier_name, name)
    return merged | {"router": router}


def check_distinct_outputs(paths_by_name: Iterable[tuple[str, ProjectPaths]], path: Path) -> None:
    """Raise `InputError` if two applications would write the same file."""
    name_by_output: dict[Path, str] = {}
    for name, paths in paths_by_name:
        for output_name in _OUTPUT_NAMES:
            output_path = getattr(paths, output_name).resolve()
            if (other_name := name_by_output.setdefault(output_path, name)) != name:
                raise InputError(
                    f"{format_key_location(path, 'applications', name)}: {output_path} is also a "
                    f"file of the application {other_name!r}. Name another file, or remove the "
                    "key to use the default."
                )


def _merge_fit_table(inherited: _Table, overrides: _Table) -> _Table:
    """A target replaces the inherited target, and the value "" removes an inherited option."""
    if overrides.keys() & TARGET_KEYS:
        inherited = {key: value for key, value in inherited.items() if key not in TARGET_KEYS}
    return {key: value for key, value in (inherited | overrides).items() if value != ""}


def _merge_server_table(inherited: _Table, overrides: _Table, default_url: str | None) -> _Table:
    """Another server inherits nothing, not even an API key. Another model inherits no price."""
    inherited_url = inherited.get("base_url", default_url)
    if overrides.get("base_url", inherited_url) != inherited_url:
        return overrides
    if "model" in overrides and overrides["model"] != inherited.get("model"):
        inherited = {key: value for key, value in inherited.items() if not key.startswith("price_")}
    if "api_key" in overrides:  # an inherited api_key_env would take precedence over it
        inherited = {key: value for key, value in inherited.items() if key != "api_key_env"}
    return inherited | overrides
