"""Check whether each file of a workspace exists, and whether it is stale or invalid."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

from cascade.comparison.field_selectors import is_function_name
from cascade.comparison.user_functions import TrustedName
from cascade.config.fit import FitOptions
from cascade.data.labels.event_log import read_label_events
from cascade.data.log_files import list_rotation_set
from cascade.errors import InputError
from cascade.router.model import Router
from cascade.schemas.demo import is_demo_file
from cascade.workbench.status.recent_traffic import MAX_LOG_BYTES, RecentTraffic
from cascade.workspace.demo import is_user_router
from cascade.workspace.settings import Workspace
lazy from cascade.collection.prompts import read_prompts
lazy from cascade.collection.resumption import ChangedSettingError, find_pending_prompts
lazy from cascade.data.timestamps import parse_timestamp

_MAX_FAILED_SHARE = 0.05
# The value of each of these options, if unset. A router file may omit such an option.
_UNSET_VALUES = frozendict(
    extract=None,
    checker=None,
    label_budget=None,
    verifier=None,
    compare=FitOptions.compare,
    accept_labels=FitOptions.accept_labels,
    method=FitOptions.method,
    signal=FitOptions.signal,
)


class FileState(StrEnum):
    MISSING = "missing"
    CURRENT = "current"
    STALE = "stale"
    INVALID = "invalid"
    INCOMPATIBLE = "incompatible"  # a log whose answers are from other settings


@dataclass(frozen=True)
class FileStatus:
    """The state of one file. `detail` gives its size, or why it is stale or invalid."""

    path: Path
    state: FileState
    detail: str = ""

    def format_text(self) -> str:
        if self.state is FileState.MISSING:
            return f"{self.path} does not exist."
        time = datetime.fromtimestamp(self.path.stat().st_mtime)
        state = "" if self.state is FileState.CURRENT else f" is {self.state.upper()}"
        detail = f": {self.detail.removesuffix('.')}" if self.detail else ""
        return f"{self.path} ({time:%Y-%m-%d %H:%M}){state}{detail}."


def check_files(workspace: Workspace, traffic: RecentTraffic) -> dict[str, FileStatus]:
    """Return the status of each file of `workspace`, whose log ends with `traffic`."""
    prompts, log = _check_prompts_and_log(workspace, traffic)
    pairs = _check_pairs(workspace, log, traffic)
    labels = _check_labels(workspace.labels_path)
    modules = {
        f"the {name} function": _check_output(value.module_path, {})
        for name, value in workspace.options.items()
        if isinstance(value, TrustedName)
    }
    router = _check_router(workspace, {"the pairs": pairs, "the labels": labels, **modules})
    report = _check_output(workspace.report_path, {"the router": router})
    if report.state is FileState.CURRENT and router.state is FileState.MISSING:
        report = replace(report, state=FileState.STALE, detail="it describes another router")
    files = {"log": log, "pairs": pairs, "labels": labels, "router": router, "report": report}
    return files if workspace.is_demo else {"prompts": prompts, **files}


def _check_output(path: Path, inputs: dict[str, FileStatus]) -> FileStatus:
    """Return the status of `path`, which is made from `inputs`, by their descriptions."""
    if not path.exists():
        return FileStatus(path, FileState.MISSING)
    for description, source in inputs.items():
        if source.state is FileState.MISSING:
            continue
        if source.path.stat().st_mtime_ns > path.stat().st_mtime_ns:
            return FileStatus(path, FileState.STALE, f"{description} changed after it was written")
        if source.state is not FileState.CURRENT:
            return FileStatus(path, FileState.STALE, f"it was made from {description} above")
    return FileStatus(path, FileState.CURRENT)


def _check_prompts_and_log(
    workspace: Workspace, traffic: RecentTraffic
) -> tuple[FileStatus, FileStatus]:
    config = workspace.config
    prompts_file = _check_output(workspace.prompts_path, {})
    log = _check_output(workspace.observations_path, {})
    if workspace.is_demo or not prompts_file.path.is_file():
        return prompts_file, log
    log_files = filter(Path.exists, list_rotation_set(log.path))
    if sum(path.stat().st_size for path in log_files) > MAX_LOG_BYTES:
        if traffic.last_row and traffic.last_row.imported_from:
            detail = "the imported requests lack the small model's answers"
            return prompts_file, replace(log, state=FileState.STALE, detail=detail)
        return prompts_file, _check_output(log.path, {"the prompts": prompts_file})
    try:
        prompts = read_prompts(prompts_file.path, config.columns, config.sheet)
    except InputError as error:
        return replace(prompts_file, state=FileState.INVALID, detail=str(error)), log
    prompts_file = replace(prompts_file, detail=f"{len(prompts):,} prompts")
    try:
        pending_prompts = find_pending_prompts(config, prompts, log.path)
    except ChangedSettingError as error:
        detail = str(error).partition(" Restore the setting")[0]  # The next step has the fix.
        return prompts_file, replace(log, state=FileState.INCOMPATIBLE, detail=detail)
    except InputError as error:
        return prompts_file, replace(log, state=FileState.INVALID, detail=str(error))
    if log.state is FileState.MISSING or not pending_prompts:
        return prompts_file, log
    counts = (f"{len(pending):,} of {name}" for name, pending in pending_prompts.items())
    # A prompt that a server always rejects must not block the steps after an explicit `pair`.
    inputs = {"the log": log, "the prompts": prompts_file}
    is_paired = _check_output(workspace.pairs_path, inputs).state is FileState.CURRENT
    is_accepted = is_paired and all(
        len(pending) <= _MAX_FAILED_SHARE * len(prompts) for pending in pending_prompts.values()
    )
    state = FileState.CURRENT if is_accepted else FileState.STALE
    return prompts_file, FileStatus(log.path, state, f"answers are missing ({', '.join(counts)})")


def _check_pairs(workspace: Workspace, log: FileStatus, traffic: RecentTraffic) -> FileStatus:
    path = workspace.pairs_path
    if not workspace.is_demo and is_demo_file(path):
        return FileStatus(path, FileState.INVALID, "it holds the demo's. Delete it")
    if traffic.is_serving:  # A log that the gate appends to is always newer than the pairs.
        return _check_output(path, {})
    # Other applications' rows, and rows with only token counts, do not make these pairs stale.
    has_other_rows = workspace.config.application_names or traffic.ends_with_usage_row
    if has_other_rows and log.state is FileState.CURRENT and path.exists():
        last_row = traffic.last_row
        if last_row is None or parse_timestamp(last_row.time) <= path.stat().st_mtime:
            return _check_output(path, {})
    return _check_output(path, {"the log": log})


def _check_labels(path: Path) -> FileStatus:
    if not path.exists():
        return FileStatus(path, FileState.MISSING)
    try:
        events = read_label_events(path)
    except InputError as error:
        return FileStatus(path, FileState.INVALID, str(error))
    pair_ids = {event.id for event in events if event.action in ("verdict", "settle")}
    return FileStatus(path, FileState.CURRENT, f"{len(pair_ids):,} pairs have a verdict")


def _check_router(workspace: Workspace, inputs: dict[str, FileStatus]) -> FileStatus:
    """Return the status of the first router file that is not current, or else of the first."""
    files = [_check_router_file(workspace, path, inputs) for path in workspace.router_paths]
    return next((file for file in files if file.state is not FileState.CURRENT), files[0])


def _check_router_file(
    workspace: Workspace, path: Path, inputs: dict[str, FileStatus]
) -> FileStatus:
    file = _check_output(path, inputs)
    if file.state is not FileState.CURRENT:
        return file
    try:
        metadata = Router.load(path).metadata
    except InputError as error:
        return FileStatus(path, FileState.INVALID, str(error))
    if not (workspace.is_demo or is_user_router(path)):
        return FileStatus(path, FileState.STALE, "it was fitted on the demo's data")
    if metadata.options and (change := _describe_option_change(metadata.options, workspace, path)):
        return FileStatus(path, FileState.STALE, change)
    guarantee = metadata.certificate and metadata.certificate.guarantee
    return replace(file, detail=guarantee or "no guarantee")


def _describe_option_change(
    stored: Mapping[str, Any], workspace: Workspace, router_path: Path
) -> str | None:
    """Describe the first option of `workspace` that differs from a router's `stored` ones."""
    stored = {**_UNSET_VALUES, **stored}
    current = workspace.options
    if stored["method"] == "ucci" and current.get("signal") == "auto":
        stored["signal"] = "auto"  # that method has only u, and stores it in place of "auto"
    for name, value in current.items():
        if (stored_value := stored.get(name, value)) != value:
            stored_text = "unset" if stored_value is None else stored_value
            return f"its {name} is {stored_text}, and the setting is {value}"
    if is_function_name(str(stored["extract"])) and "extract" not in current:
        return f"its extract is {stored['extract']}, which is imported only if [fit] names it"
    # Unless the config was edited after the fit, an option that it lacks was an argument.
    config = workspace.config
    is_config_newer = (
        config.has_file and config.path.stat().st_mtime_ns > router_path.stat().st_mtime_ns
    )
    for name, unset_value in _UNSET_VALUES.items() if is_config_newer else ():
        if name not in current and stored[name] != unset_value and not workspace.is_demo:
            return f"its {name} is {stored[name]}, which [{config.table_prefix}fit] does not set"
    return None
