"""The paths of a fit's files, and the checks before they are replaced.

Each gated tier has three files: the router file, a sidecar with the labels in ucci-router's
format, and a snapshot of the pairs. Only the snapshot contains prompts, so only it is private.
"""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from cascade.config.loader import ProjectConfig, find_config_path, load_optional_config
from cascade.config.stages import LOCAL_STRONG
from cascade.errors import InputError
from cascade.io.files import PRIVATE_MODE, SHARED_MODE, translate_file_errors
from cascade.router.metadata import FitMetadata
from cascade.router.schema import is_router_document
lazy from cascade.schemas.demo import is_demo_file

SIDECAR_SUFFIX = ".reviewed.jsonl"
SNAPSHOT_SUFFIX = ".pairs.jsonl.gz"
# The suffix that each file adds to the router file's path. The router file is last.
MODE_BY_SUFFIX = frozendict(
    {SNAPSHOT_SUFFIX: PRIVATE_MODE, SIDECAR_SUFFIX: SHARED_MODE, "": SHARED_MODE}
)
_JOINT_STEM_SUFFIXES = ("-fast", "-strong")
_MAX_ROUTER_BYTES = 64 << 20


def add_suffix(router_path: Path, suffix: str) -> Path:
    return Path(f"{router_path}{suffix}")


def get_companion_path(path: Path) -> Path:
    """Return the file of the router on u that is exported beside the router file `path`."""
    return path.with_stem(f"{path.stem}-u")


def _get_suffixed_paths(path: Path) -> list[Path]:
    """Return the two router files of a joint fit that is exported to `path` with no config."""
    return [path.with_stem(path.stem + suffix) for suffix in _JOINT_STEM_SUFFIXES]


def _load_configs(path: Path, config: ProjectConfig | None) -> list[ProjectConfig]:
    """Return `config`, or else the configs nearest to the working directory and to `path`."""
    if config is not None:
        return [config]
    return [load_optional_config(), load_optional_config(find_config_path(start=path.parent))]


def select_joint_paths(path: Path, config: ProjectConfig | None) -> list[Path]:
    """Return the two router files of a joint fit that is exported to `path`.

    These are a config's two if `path` is one of them.
    """
    for project in _load_configs(path, config):
        configured_paths = list(project.paths.router_by_stage.values())
        if not any(is_same_path(path, configured) for configured in configured_paths):
            continue
        if is_same_path(*configured_paths):
            raise InputError(
                f"{project.path}: ucci_fast_router and ucci_strong_router must be different "
                f"files; both are {path}. Change one of them."
            )
        return [path if is_same_path(path, other) else other for other in configured_paths]
    return _get_suffixed_paths(path)


def list_partner_paths(paths: Sequence[Path]) -> list[str]:
    """Return the `partner_path` of each router file of a fit, or [] if none is needed."""
    if len(paths) == 1 or paths == _infer_joint_paths(paths[0]):
        return []
    fast, strong = (path.parent.resolve() / path.name for path in paths)
    return [os.path.relpath(strong, fast.parent), os.path.relpath(fast, strong.parent)]


def _infer_joint_paths(path: Path) -> list[Path]:
    return _get_suffixed_paths(path.with_stem(path.stem.rpartition("-")[0] or path.stem))


def find_written_path(path: Path) -> Path:
    """Return `path`, or the fast tier's file if a joint fit was exported to `path`."""
    if not path.name or path.exists():
        return path
    fast_path, _ = _get_suffixed_paths(path)
    return fast_path if fast_path.exists() else path


def find_fit_paths(path: Path, metadata: FitMetadata) -> list[Path]:
    """Return the router file of each gated tier, given the `path` and `metadata` of one."""
    if not metadata.is_joint:
        return [path]
    if metadata.partner_path is None:
        return _infer_joint_paths(path)
    paths = [path, path.parent / metadata.partner_path]
    return paths[::-1] if metadata.stage == LOCAL_STRONG else paths


def is_same_path(path: Path, other_path: Path) -> bool:
    return path.resolve() == other_path.resolve()


def require_replaceable(path: Path) -> None:
    """Raise `InputError` if `path` is a non-empty file that is not a router file."""
    with translate_file_errors(path, "read"):
        size = path.stat().st_size if path.is_file() else 0
        if size and not (size <= _MAX_ROUTER_BYTES and _has_router_format(path.read_bytes())):
            raise InputError(
                f"{path}: this file exists and is not a router file. Choose another output path, "
                "or delete the file if it is a damaged router."
            )


def _has_router_format(content: bytes) -> bool:
    try:
        return is_router_document(json.loads(content))
    except ValueError, RecursionError:
        return False


def is_demo_router(path: Path) -> bool:
    """Return whether the snapshot of the router file `path` has the demo's pairs."""
    return is_demo_file(add_suffix(path, SNAPSHOT_SUFFIX))


def require_demo_destination(paths: Sequence[Path], config: ProjectConfig | None) -> None:
    """Raise `InputError` unless a fit on the demo's data may be written to `paths`."""
    tiers = [tier for project in _load_configs(paths[0], config) for tier in project.tiers]
    for path in paths:
        if any(tier.router_path and is_same_path(path, tier.router_path) for tier in tiers):
            conflict = "the config serves this file"
        elif path.is_file() and path.stat().st_size and not is_demo_router(path):
            conflict = "this file is a router for other data"
        else:
            continue
        raise InputError(
            f"{path}: the fit is on the demo's data, and {conflict}. Nothing was written. Fit on "
            "your own pairs, or choose another file, such as reports/demo-router.json."
        )
