"""Resolve every path and fit option: an argument, or else the config, or else the default."""

import contextlib
import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from cascade.config.columns import COLUMNS_KEYS
from cascade.config.fit import COST_KEYS
from cascade.config.fit_prices import TIER_ROLES
from cascade.config.fit_table import FIT_KEYWORDS
from cascade.config.loader import ProjectConfig, find_config_path, load_optional_config
from cascade.config.stages import BOTH_STAGES
from cascade.errors import InputError, UsageError
from cascade.io.files import PathLike
from cascade.schemas.demo import identify_demo_file
from cascade.utils.messages import format_suggestion
from cascade.utils.summary import SummaryMixin
from cascade.workspace.demo import DEFAULT_DEMO, DEMOS, Demo, is_demo_state, is_user_router
from cascade.workspace.pair_models import select_current_models
from cascade.workspace.prices import find_tier_prices

_FIX_BY_MISSING_INPUT = frozendict(
    prompts="Save your prompts there, or name their file under [{prefix}paths] in inference.toml.",
    observations="Collect answers first, with 01_collect or `cascade collect`.",
    pairs="Pair the answers first, with 03_split or `cascade pair`.",
    router="Fit a router first, with 04_fit or `cascade fit`.",
)


@dataclass(frozen=True, kw_only=True, repr=False)
class Workspace(SummaryMixin):
    """The resolved paths and fit options of a project. `load_workspace` creates it.

    A path that was not given as an argument is relative if it is below the working directory.

    Attributes
    ----------
    config : ProjectConfig
        The contents of `inference.toml`.
    is_demo : bool
        Whether the paths are those of the demo's data.
    prompts_path, observations_path, pairs_path, labels_path, report_path : Path
        The file of each step. It need not exist.
    monitor_labels_path : Path
        The label file of the monitor, which a fit does not read.
    router_path : Path
        The router file. For three tiers, the default is the fast tier's file.
    router_paths : tuple of Path
        `router_path` if it was an argument, or else the file of each gated tier.
    options : dict
        The fit options that are set. It always has a stage and one target.
    argument_names : frozenset of str
        The names of the paths that were given as arguments.
    has_cost_arguments : bool
        Whether a cost per call was given as an argument.
    """

    config: ProjectConfig
    is_demo: bool
    prompts_path: Path
    observations_path: Path
    pairs_path: Path
    labels_path: Path
    monitor_labels_path: Path
    router_path: Path
    router_paths: tuple[Path, ...]
    report_path: Path
    options: Mapping[str, Any]
    argument_names: frozenset[str]
    has_cost_arguments: bool

    @property
    def needs_collection(self) -> bool:
        """Whether a prompts file is named, exists, or is required because there is no log."""
        is_named = "prompts" in self.argument_names or self.config.paths.is_prompts_set
        has_source = is_named or self.prompts_path.exists() or not self.observations_path.exists()
        return has_source and not self.is_demo

    def require_input(self, name: str) -> Path:
        """Return the path of "prompts", "observations", "pairs" or "router", for reading.

        Raise `InputError`, naming the step that writes the file, if it does not exist. A path
        that was an argument is not checked, because it may be a pattern.
        """
        path: Path = getattr(self, f"{name}_path")
        if name not in self.argument_names and not path.exists():
            fix = _FIX_BY_MISSING_INPUT[name].format(prefix=self.config.table_prefix)
            raise InputError(f"{path} does not exist. {fix}")
        return path

    def select_options(self, *names: str) -> dict[str, Any]:
        """Return those of the fit options `names` that are set."""
        return {name: self.options[name] for name in names if name in self.options}

    @cached_property
    def priced_options(self) -> Mapping[str, Any]:
        """`options` with the prices of the tiers, unless a cost per call was an argument."""
        if self.is_demo or "prices" in self.options:
            return self.options
        prices = find_tier_prices(self.config, self.options)
        if self.has_cost_arguments:  # Without this price, the others only weight a verifier's cost.
            prices.pop(TIER_ROLES[-1], None)
        return {**self.options, "prices": prices} if prices else self.options

    def get_labelling_keywords(self) -> dict[str, Any]:
        """Return the keyword arguments of `Bench`. Raise `UsageError` if an option is invalid."""
        self.config.resolve_fit_options(self.options)
        keywords = {name: value for name, value in self.priced_options.items() if name != "method"}
        return keywords | {"labels": self.labels_path}

    def get_fit_keywords(self) -> dict[str, Any]:
        """Return the keyword arguments of `fit`. Raise `UsageError` if an option is invalid.

        `labels` is None until the workspace's label file exists. Until then, the demo is fitted
        on its reference labels.
        """
        self.config.resolve_fit_options(self.options)
        # A missing file that an argument names is probably a typo, which the reader reports.
        has_labels = "labels" in self.argument_names or self.labels_path.exists()
        defaults = {"accept_labels": "reference"} if self.is_demo and not has_labels else {}
        return {
            **defaults,
            **self.priced_options,
            "labels": self.labels_path if has_labels else None,
        }

    def format_lines(self) -> Iterator[str]:
        data = "the demo's data" if self.is_demo else "your own data"
        application = f"application {name}, " if (name := self.config.application) else ""
        yield f"Workspace {self.config.path.parent}, {application}on {data}."


def load_workspace(
    config: PathLike | ProjectConfig | None = None,
    *,
    application: str | None = None,
    columns: Mapping[str, str | None] = frozendict(),
    prompts: PathLike | None = None,
    observations: PathLike | None = None,
    pairs: PathLike | None = None,
    labels: PathLike | None = None,
    monitor_labels: PathLike | None = None,
    router: PathLike | None = None,
    report: PathLike | None = None,
    **options: Any,
) -> Workspace:
    """Load the paths and fit options that the notebooks and commands use.

    An argument takes precedence over the config file, and the config file over the default. An
    argument that is None or "" is unset.

    The paths default to the demo's only while the user has no prompts, log, pairs or router, or
    if an argument names a demo's log, pairs or router. A demo has its own `extract`, and no
    `checker`, whatever the config file sets.

    Parameters
    ----------
    config : str or path-like, optional
        The config file. The default is the nearest `inference.toml` in the working directory or
        its parents. Without one, every setting has its default value.
    application : str, optional
        The name of an `[applications.NAME]` table, whose settings and files are then used.
    columns : mapping, optional
        Keys of `[columns]`, such as `{"prompt": "question"}`. They apply to the result's `config`.
    prompts, observations, pairs, labels, monitor_labels, router, report : path-like, optional
        The path of each file.
    **options
        The options of `fit`. A target replaces the target in the config file.

    Returns
    -------
    Workspace

    Raises
    ------
    InputError
        If the config file is invalid.
    UsageError
        If a keyword is unknown.

    Examples
    --------
    >>> workspace = load_workspace(max_loss=0.03)
    >>> result = fit(read_pairs(workspace.pairs_path), **workspace.get_fit_keywords())
    >>> result.export(workspace.router_path)
    """
    for name in options.keys() - FIT_KEYWORDS:
        raise UsageError(f"{name!r} is not a fit option.{format_suggestion(name, FIT_KEYWORDS)}")
    path_arguments = {
        "prompts": prompts,
        "observations": observations,
        "pairs": pairs,
        "labels": labels,
        "monitor_labels": monitor_labels,
        "router": router,
        "report": report,
    }
    arguments = {name: Path(value) for name, value in path_arguments.items() if value}
    for name in columns.keys() - COLUMNS_KEYS:
        raise UsageError(
            f"A key of columns must be one of {', '.join(COLUMNS_KEYS)}; got {name!r}."
        )
    project = copy.copy(load_optional_config(config, application=application))
    project.update_columns(columns)
    has_only_demo = is_demo_state(project)
    demo = _select_demo(project, arguments, default=DEFAULT_DEMO if has_only_demo else None)
    if demo:
        _reject_user_pairs_path(project, arguments)
        project.fit = demo.build_fit_table(project)
    resolved_options = project.resolve_fit_keywords(options)

    defaults = _get_user_paths(project, resolved_options["stage"])
    if demo:
        defaults |= {name: project.resolve_path(path) for name, path in demo.paths.items()}
        if has_only_demo and demo is DEFAULT_DEMO:  # The user has no report to replace.
            defaults["report"] = project.paths.report
    paths = {name: shorten_path(path) for name, path in defaults.items()} | arguments
    if not demo:
        resolved_options = select_current_models(project, paths["pairs"]) | resolved_options
    router_paths: tuple[Path, ...] = (paths["router"],)
    if resolved_options["stage"] == BOTH_STAGES and not (demo or "router" in arguments):
        router_paths += (shorten_path(project.paths.strong_router),)
    return Workspace(
        config=project,
        is_demo=demo is not None,
        router_paths=router_paths,
        options=resolved_options,
        has_cost_arguments=any(map(options.get, COST_KEYS)),
        argument_names=frozenset(arguments),
        **{f"{name}_path": path for name, path in paths.items()},
    )


def find_workspace_directory(directory: Path) -> Path:
    """Return the directory of the `inference.toml` that is nearest to `directory`, upwards.

    Without a config file, the workspace is the directory that contains `notebooks`.
    """
    with contextlib.chdir(directory):
        if config_path := find_config_path():
            return config_path.absolute().parent
    return directory.parent if directory.name == "notebooks" else directory


def shorten_path(path: Path) -> Path:
    """Return the absolute `path` relative to the working directory, if it is below it."""
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _get_user_paths(config: ProjectConfig, stage: str) -> dict[str, Path]:
    paths = config.paths
    return {
        "prompts": paths.prompts,
        "observations": paths.observations,
        "pairs": paths.pairs,
        "labels": paths.labels,
        "monitor_labels": paths.monitor_labels,
        "router": paths.get_router_path(stage),
        "report": paths.report,
    }


def _select_demo(
    config: ProjectConfig, arguments: Mapping[str, Path], *, default: Demo | None
) -> Demo | None:
    """Return the demo that the earliest step's file in `arguments` belongs to, or else `default`.

    None selects the user's own data.
    """
    if "prompts" in arguments:
        return None
    for name in ("observations", "pairs", "router"):
        if name not in arguments:
            continue
        path = arguments[name].resolve()
        demo_by_path = {
            config.resolve_path(demo.paths[name]).resolve(): demo for demo in DEMOS.values()
        }
        if name == "router":  # This may be an output, so another path alone does not decide.
            demo = demo_by_path.get(path, default)
            return None if demo is None or is_user_router(path) else demo
        if path == getattr(config.paths, name).resolve():
            return None
        return (
            DEMOS.get(identify_demo_file(path) or "") if path.exists() else demo_by_path.get(path)
        )
    return default


def _reject_user_pairs_path(config: ProjectConfig, arguments: Mapping[str, Path]) -> None:
    """Raise `InputError` if the pairs of a demo's log would be written to a file of the user's."""
    if not (config.has_file and "pairs" in arguments):
        return
    for name in (None, *config.application_names):
        if arguments["pairs"].resolve() == config.select_application(name).paths.pairs.resolve():
            raise InputError(
                f"{arguments['pairs']} is the file for your own pairs, and the log is the demo's. "
                "Nothing was written. Omit this path, so that the demo uses a file of its own."
            )
