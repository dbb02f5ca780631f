"""The `[paths]` table, and the resolved paths of a project's files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from cascade.config.models import RouterConfig
from cascade.config.stages import LOCAL_FAST, LOCAL_STRONG
from cascade.config.toml import resolve_config_path

type _PathValue = Annotated[str, Meta(min_length=1)]


class PathsTable(Struct, kw_only=True, forbid_unknown_fields=True):
    """The `[paths]` table. The log and the routers have their keys in `[router]`."""

    prompts: _PathValue | None = None
    pairs: _PathValue | None = None
    labels: _PathValue | None = None
    report: _PathValue | None = None


@dataclass(frozen=True, kw_only=True)
class ProjectPaths:
    """The absolute path of each file of a project: the configured one, or else the default.

    Attributes
    ----------
    prompts, pairs, labels, report : Path
        The keys of `[paths]`.
    observations, fast_router, strong_router : Path
        The `ucci_observations`, `ucci_fast_router` and `ucci_strong_router` keys of `[router]`.
    monitor_labels : Path
        The label file of the monitor, which has no key.
    is_prompts_set : bool
        Whether `prompts` is set in the file, as opposed to being the default.
    """

    prompts: Path
    observations: Path
    pairs: Path
    labels: Path
    monitor_labels: Path
    report: Path
    fast_router: Path
    strong_router: Path
    is_prompts_set: bool

    def get_router_path(self, stage: str) -> Path:
        """Return the router file of `stage`. For "both", this is the fast tier's file."""
        return self.strong_router if stage == LOCAL_STRONG else self.fast_router

    @property
    def router_by_stage(self) -> dict[str, Path]:
        """The router file of each stage that can be gated."""
        return {LOCAL_FAST: self.fast_router, LOCAL_STRONG: self.strong_router}


def resolve_paths(
    table: PathsTable, router: RouterConfig, config_path: Path, application: str | None = None
) -> ProjectPaths:
    """Resolve the configured and default paths against the directory of `config_path`.

    The default files of an `application`, except the log, are in directories of its name.
    """
    subdirectory = _format_subdirectory(application)
    default_prompts = f"data/{subdirectory}prompts.jsonl" if application else "prompts.jsonl"
    values = {
        "prompts": table.prompts or default_prompts,
        "observations": router.ucci_observations or "observations.jsonl",
        "pairs": table.pairs or f"data/{subdirectory}pairs.jsonl",
        "labels": table.labels or f"data/{subdirectory}labels.jsonl",
        "monitor_labels": f"data/{subdirectory}monitor-labels.jsonl",
        "report": table.report or f"reports/{subdirectory}report.html",
        "fast_router": router.ucci_fast_router or get_default_router_file("fast", application),
        "strong_router": (
            router.ucci_strong_router or get_default_router_file("strong", application)
        ),
    }
    paths = {name: resolve_config_path(config_path, value) for name, value in values.items()}
    return ProjectPaths(**paths, is_prompts_set=table.prompts is not None)


def get_default_router_file(tier_name: str, application: str | None = None) -> str:
    return f"reports/{_format_subdirectory(application)}{tier_name}-router.json"


def _format_subdirectory(application: str | None) -> str:
    return f"{application}/" if application else ""
