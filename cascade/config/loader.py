"""Load `inference.toml`, which has DuDuClaw's tables and those that Cascade adds."""

import copy
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cascade.config.applications import (
    DEFAULT_APPLICATION,
    check_distinct_outputs,
    merge_application,
    parse_applications,
)
from cascade.config.columns import SHEET_KEY
from cascade.config.fit import FitOptions
from cascade.config.fit_table import merge_fit_keywords, parse_fit_table
from cascade.config.known_keys import IGNORED_ROUTER_KEYS, check_known_keys
from cascade.config.models import CandidateConfig, GenerationConfig, RouterConfig, TierConfig
from cascade.config.paths import PathsTable, resolve_paths
from cascade.config.serving import ServingConfig
from cascade.config.tiers import parse_candidates, parse_tiers
from cascade.config.toml import convert_table, format_key_location, read_toml, resolve_config_path
from cascade.errors import InputError, UsageError
from cascade.io.files import PathLike
from cascade.utils.messages import format_suggestion
lazy from cascade.config.dollars import DollarsConfig, parse_dollars_config

DEFAULT_CONFIG_PATH = Path("inference.toml")


class ProjectConfig:
    """The typed tables of `inference.toml`.

    Every table is validated on construction.

    Attributes
    ----------
    path : Path
        The absolute path of the file.
    has_file : bool
        False if no file was read, so that every setting has its default value.
    tiers : list of TierConfig
        The tiers in ascending order of cost. Only `load_optional_config` allows an empty list.
    candidates : dict of CandidateConfig
        The other small models, by the names of their `[candidates.NAME]` tables.
    application : str or None
        The application whose tables are merged over the project's. See `select_application`.
    generation : GenerationConfig
        The `[generation]` table.
    router : RouterConfig
        The `[router]` table.
    paths : ProjectPaths
        The path of each of the project's files, with defaults for those that are not set.
    columns : dict
        The columns that the `[columns]` table names, such as `{"prompt": "question"}`.
    sheet : str or None
        The `sheet` key of that table.
    fit : dict
        The options that the `[fit]` table sets.
    serving : ServingConfig
        The `[serving]` table.
    dollars : DollarsConfig or None
        The `[dollars]` table, or None if the file has none.
    is_gate_enabled : bool
        Whether both the top-level `enabled` and `[router] enabled` are true.
    is_max_tokens_set : bool
        Whether `generation.max_tokens` is set in the file, as opposed to being the default.
    ignored_keys : list of str
        The keys in `[router]` for DuDuClaw's pre-router and its `post_hoc_*` gate.
    """

    def __init__(self, path: Path, document: Mapping[str, Any], *, has_file: bool = True) -> None:
        self.path = path.absolute()
        self.has_file = has_file
        self._parse_tables(document, path, None)
        self.dollars: DollarsConfig | None = None
        if "dollars" in document:
            self.dollars = parse_dollars_config(document, self.path, self.tiers)

        applications = parse_applications(document, path)
        fragments = [
            (fragment, name)
            for name, table in applications.items()
            for fragment in table.system_prompt_fragments
        ]
        # The longest fragment is the most specific one, so it is tested first.
        self._fragments = sorted(fragments, key=lambda item: -len(item[0]))
        self._project = self
        self._applications: dict[str, ProjectConfig] = {}
        for name, table in applications.items():
            config = self._applications[name] = copy.copy(self)
            config._parse_tables(merge_application(document, name, table), path, name)
        if applications:
            configs = {DEFAULT_APPLICATION: self, **self._applications}
            check_distinct_outputs(((name, item.paths) for name, item in configs.items()), path)

    def _parse_tables(
        self, document: Mapping[str, Any], path: Path, application: str | None
    ) -> None:
        """Set the attributes that an application can override."""
        self.application = application
        prefix = self.table_prefix

        def convert[T](name: str, table_type: type[T]) -> T:
            return convert_table(document.get(name, {}), table_type, path, prefix + name)

        check_known_keys(document, path, prefix)
        is_enabled = document.get("enabled", True)
        if not isinstance(is_enabled, bool):
            raise InputError(
                f"{path}: enabled must be true or false, without quotes; got {is_enabled!r}."
            )
        self.generation = convert("generation", GenerationConfig)
        self.router = convert("router", RouterConfig)
        self.tiers: list[TierConfig] = parse_tiers(document, self.router, self.path, prefix)
        self.candidates: dict[str, CandidateConfig] = parse_candidates(
            document, self.router, self.path, prefix
        )
        self.paths = resolve_paths(
            convert("paths", PathsTable), self.router, self.path, application
        )
        self.columns: dict[str, str] = {}
        self.sheet: str | None = None
        self.update_columns(convert("columns", dict[str, str]))
        self.fit = parse_fit_table(document.get("fit", {}), path, f"{prefix}fit")
        if (verifier := self.fit.get("verifier")) and verifier not in self.candidates:
            raise InputError(
                f"{format_key_location(path, f'{prefix}fit', 'verifier')}: {verifier!r} is not a "
                f"candidate. Add [candidates.{verifier}], with base_url and model."
                f"{format_suggestion(verifier, self.candidates)}"
            )
        self.serving = convert("serving", ServingConfig)
        self.is_gate_enabled = is_enabled and self.router.enabled
        self.is_max_tokens_set = "max_tokens" in document.get("generation", {})
        self.ignored_keys = [
            key for key in document.get("router", {}) if key in IGNORED_ROUTER_KEYS
        ]

    def __repr__(self) -> str:
        return f"ProjectConfig({str(self.path)!r}, tiers={self.tiers})"

    @property
    def observations_path(self) -> Path | None:
        """The observation log, or None if `ucci_observations` is not set."""
        value = self.router.ucci_observations
        return self.resolve_path(value) if value else None

    @property
    def application_names(self) -> tuple[str, ...]:
        """The name of each `[applications.NAME]` table, in the file's order."""
        return tuple(self._applications)

    @property
    def table_prefix(self) -> str:
        """The text that precedes the name of a table of this application, such as `fit`."""
        return f"applications.{self.application}." if self.application else ""

    @property
    def has_system_prompt_fragments(self) -> bool:
        """Whether this application sets `system_prompt_contains`."""
        return any(name == self.application for _, name in self._fragments)

    def select_application(self, name: str | None) -> ProjectConfig:
        """Return the config of the application `name`: its tables, merged over the project's.

        None, "" and "default" select the project's own tables. Raise `UsageError` if the file has
        no such application.
        """
        if not name or name == DEFAULT_APPLICATION:
            return self._project
        if name not in self._applications:
            names = [*self._applications, DEFAULT_APPLICATION]
            raise UsageError(
                f"application must be one of {', '.join(names)}; got {name!r}. Correct it, or add "
                f"its table under [applications] in {self.path}.{format_suggestion(name, names)}"
            )
        return self._applications[name]

    def identify_application(
        self, system_prompt: str | None, logged_name: str | None = None
    ) -> str | None:
        """Return the application of a request, or None if it belongs to the project's own tables.

        This is `logged_name`, the name in its log row, if the file has that application. Otherwise
        it is the application with the longest `system_prompt_contains` text in `system_prompt`.
        """
        if logged_name in self._applications:
            return logged_name
        return next((name for text, name in self._fragments if text in (system_prompt or "")), None)

    def owns_request(self, system_prompt: str | None, logged_name: str | None = None) -> bool:
        """Return whether `identify_application` gives this config's application."""
        return self.identify_application(system_prompt, logged_name) == self.application

    def get_drop_stop_token(self, tier: TierConfig) -> bool:
        """Return the `ucci_drop_stop_token` that applies to a tier or a candidate."""
        if isinstance(tier, CandidateConfig):
            return tier.drop_stop_token
        return self.router.ucci_drop_stop_token

    def update_columns(self, values: Mapping[str, str | None]) -> None:
        """Set `columns` and `sheet` from those keys of a `[columns]` table that have a value."""
        names = {key: name for key, name in values.items() if name}
        self.sheet = names.pop(SHEET_KEY, self.sheet)
        self.columns = self.columns | names

    def resolve_path(self, value: str) -> Path:
        """Resolve the path `value` against the directory of the config file."""
        return resolve_config_path(self.path, value)

    def resolve_fit_keywords(self, arguments: Mapping[str, Any] = frozendict()) -> dict[str, Any]:
        """Return the fit options from `arguments`, or else from `[fit]`, or else the defaults.

        An argument that is None or "" is unset, and one that is not a fit option is ignored. A
        target in `arguments` replaces the target in `[fit]`. The result always has a stage and a
        target. It has the other options, including costs, only if they are set.
        """
        return merge_fit_keywords(self.fit, self.tiers, arguments, self.path.parent)

    def resolve_fit_options(self, arguments: Mapping[str, Any] = frozendict()) -> FitOptions:
        """Return `resolve_fit_keywords(arguments)` as validated options."""
        return FitOptions(**self.resolve_fit_keywords(arguments))


def find_config_path(path: PathLike | None = None, *, start: Path = Path()) -> Path | None:
    """Return `path` if given, or else the nearest `inference.toml`, or None if there is none.

    The search covers the directory `start` and its parents. It stops below a shared directory
    such as /tmp, where another user could have created the file.
    """
    if path:
        return Path(path)
    if (start / DEFAULT_CONFIG_PATH).exists():
        return start / DEFAULT_CONFIG_PATH
    for directory in filter(Path.exists, start.resolve().parents):
        if directory.stat().st_mode & stat.S_ISVTX:
            break
        if (directory / DEFAULT_CONFIG_PATH).exists():
            return directory / DEFAULT_CONFIG_PATH
    return None


def load_config(
    path: PathLike | ProjectConfig | None = None, *, application: str | None = None
) -> ProjectConfig:
    """Load `find_config_path(path)`. Raise `InputError` if it is missing, invalid or tierless."""
    config = load_optional_config(path, application=application)
    if not config.has_file:
        raise InputError(
            f"{DEFAULT_CONFIG_PATH} was not found in {Path.cwd()} or its parents. "
            "Create a workspace with `cascade init`, or specify the config file."
        )
    if not config.tiers:
        raise InputError(
            f"{config.path}: no tier is configured. Add [tiers.fast] and [tiers.strong], "
            "each with base_url and model."
        )
    return config


def load_optional_config(
    path: PathLike | ProjectConfig | None = None, *, application: str | None = None
) -> ProjectConfig:
    """Load `find_config_path(path)`, which need not have tiers, or else the default settings.

    A `path` that is already a config is not read again. `application` selects an application.
    """
    if isinstance(path, ProjectConfig):
        config = path
    elif config_path := find_config_path(path):
        config = ProjectConfig(config_path, read_toml(config_path))
    else:
        config = ProjectConfig(DEFAULT_CONFIG_PATH, {}, has_file=False)
    return config.select_application(application) if application else config
