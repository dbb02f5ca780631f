"""The demos' paths and fit options, and the test of whether a workspace is in the demo state."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cascade.config.loader import ProjectConfig
from cascade.config.stages import LOCAL_FAST
from cascade.schemas.demo import is_demo_file
lazy from cascade.router.files import is_demo_router

# The other keys of `[fit]`, such as `extract` and `checker`, describe the user's tiers or data.
_DATA_INDEPENDENT_KEYS = ("max_loss", "tau", "method", "signal", "compare", "label_budget")
_TWO_TIER_COST_KEYS = ("c_small", "c_large", "budget")
_PROMPTS_SUFFIXES = (".jsonl", ".jsonl.gz", ".json", ".parquet", ".csv", ".tsv", ".xlsx", ".txt")


@dataclass(frozen=True, kw_only=True)
class Demo:
    """A recorded log, with the paths of the files that are made from it and its fit options."""

    paths: Mapping[str, str]  # relative to the config file, by the keywords of `load_workspace`
    options: Mapping[str, Any]  # the costs are the ratio of the two models' parameter counts
    cost_keys: tuple[str, ...] = ()  # the keys of `[fit]` that replace those costs

    def build_fit_table(self, config: ProjectConfig) -> dict[str, Any]:
        """Return the demo's options, overridden by the keys of `[fit]` that apply to it."""
        keys = _DATA_INDEPENDENT_KEYS + (() if "c_middle" in config.fit else self.cost_keys)
        # Without a config file the signal is u, so that UCCI can read the router.
        defaults = {"stage": LOCAL_FAST} | ({"signal": "auto"} if config.has_file else {})
        overrides = {key: config.fit[key] for key in keys if key in config.fit}
        return {**defaults, **self.options, **overrides}


def _build_paths(log_name: str, prefix: str) -> Mapping[str, str]:
    return frozendict(
        observations=f"data/demo/{log_name}.jsonl.gz",
        pairs=f"data/{prefix}-pairs.jsonl",
        labels=f"data/{prefix}-labels.jsonl",
        monitor_labels=f"data/{prefix}-monitor-labels.jsonl",
        router=f"reports/{prefix}-router.json",
        report=f"reports/{prefix}-report.html",
    )


# A new workspace shows this demo, and its config has this demo's models and costs.
DEFAULT_DEMO = Demo(
    paths=_build_paths("observations", "demo"),
    options=frozendict(c_small=1.0, c_large=12.6),
    cost_keys=_TWO_TIER_COST_KEYS,
)
DEMOS = frozendict(
    callback=DEFAULT_DEMO,
    booking=Demo(
        paths=_build_paths("booking", "demo-booking"),
        options=frozendict(c_small=1.0, c_large=2.7, extract="json:day"),
    ),
)


def is_demo_state(config: ProjectConfig) -> bool:
    """Return whether the demo's log exists, and the user has named or stored no data."""
    paths = config.paths
    return (
        config.resolve_path(DEFAULT_DEMO.paths["observations"]).exists()
        and not config.application_names
        and not paths.is_prompts_set
        and not any(paths.prompts.with_suffix(suffix).exists() for suffix in _PROMPTS_SUFFIXES)
        and not any(map(is_user_file, (paths.observations, paths.pairs)))
        and not any(map(is_user_router, paths.router_by_stage.values()))
    )


def is_user_file(path: Path) -> bool:
    """Return whether the log or pairs file `path` exists and is not a copy of the demo's."""
    return path.exists() and not is_demo_file(path)


def is_user_router(path: Path) -> bool:
    """Return whether the router file `path` exists and was not fitted on the demo's pairs."""
    return path.exists() and not is_demo_router(path)
