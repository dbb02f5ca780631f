"""Keep every version of a router file, and restore an earlier one.

The versions of `router.json` are `router.json.versions/<number>.json`, each with its sidecar and
its snapshot. They are ordered by when they were last written or replaced.
"""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

from cascade.config.loader import ProjectConfig
from cascade.errors import InputError
from cascade.io.files import PRIVATE_MODE, replace_files, translate_file_errors
from cascade.io.locks import hold_lock
from cascade.router.files import (
    MODE_BY_SUFFIX,
    add_suffix,
    find_fit_paths,
    get_companion_path,
    is_demo_router,
    require_demo_destination,
)
from cascade.router.model import Router
from cascade.utils.messages import truncate_repr
lazy from cascade.io.transaction import remove_abandoned_directories

_DIRECTORY_SUFFIX = ".versions"
_DIRECTORY_MODE = 0o700
_MIN_ID_PREFIX_LENGTH = 4
_FITTED_AT_PATTERN = re.compile(rb'"fitted_at": "[^"]*"')


@dataclass(frozen=True)
class RouterVersion:
    """A router file in the history. `number` is None for a live file that has no copy yet."""

    number: int | None
    path: Path

    @cached_property
    def router(self) -> Router | None:
        """The router, or None if the file is invalid."""
        try:
            return Router.load(self.path)
        except InputError:
            return None

    @property
    def fit_id(self) -> str | None:
        return None if self.router is None else self.router.fit_id

    @cached_property
    def content_key(self) -> bytes:
        """The file's content without the time of the fit, which is equal for a repeated fit."""
        with translate_file_errors(self.path, "read"):
            return _FITTED_AT_PATTERN.sub(b"", self.path.read_bytes())


class RouterHistory:
    """The versions of the router file `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.directory = add_suffix(path, _DIRECTORY_SUFFIX)

    def list_stored_versions(self) -> list[RouterVersion]:
        """Return the stored versions, the oldest first."""
        with translate_file_errors(self.directory, "read"):
            paths = list(self.directory.iterdir()) if self.directory.exists() else []
        paths = [
            path for path in paths if re.fullmatch(r"[0-9]+\.json", path.name) and path.exists()
        ]
        paths.sort(key=lambda path: int(path.stem))
        return [RouterVersion(int(path.stem), path) for path in paths]

    def find_live_version(self) -> RouterVersion | None:
        """Return the version that `path` holds now, or None if that file is missing or empty."""
        live = RouterVersion(None, self.path)
        if not (self.path.is_file() and live.content_key):
            return None
        stored = reversed(self.list_stored_versions())
        return next(
            (version for version in stored if version.content_key == live.content_key), live
        )

    def list_versions(self) -> list[RouterVersion]:
        """Return the stored versions, followed by the live one if it is not among them."""
        live = self.find_live_version()
        return self.list_stored_versions() + ([live] if live and live.number is None else [])

    def list_earlier_versions(self) -> list[RouterVersion]:
        """Return the valid versions before the live one, the latest first."""
        versions, live = self.list_versions(), self.find_live_version()
        earlier = versions[: versions.index(live)] if live else versions
        return [version for version in reversed(earlier) if version.router]

    def select_version(self, name: str | None) -> RouterVersion:
        """Return the version whose number or fit id is `name`; for None, the previous version."""
        if name is None:
            matches = self.list_earlier_versions()[:1]
        else:
            versions = self.list_versions()[::-1]
            matches = [version for version in versions if str(version.number) == name]
            if not matches and len(name) >= _MIN_ID_PREFIX_LENGTH:
                matches = [
                    version for version in versions if (version.fit_id or "").startswith(name)
                ]
        if len(matches) == 1:
            return matches[0]
        problem = f"{len(matches) or 'no'} versions match {truncate_repr(name)}"
        raise InputError(
            f"{self.path}: {'there is no earlier version' if name is None else problem}. "
            "`cascade router list` shows the number and the id of each version."
        )

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Exclude other writers, and clean up after one that was killed."""
        with translate_file_errors(self.directory, "write"):
            self.directory.mkdir(_DIRECTORY_MODE, parents=True, exist_ok=True)
            with hold_lock(self.directory / "lock"):
                remove_abandoned_directories(self.directory)
                yield

    def get_next_path(self) -> Path:
        numbers = [version.number or 0 for version in self.list_stored_versions()]
        return self.directory / f"{max(numbers, default=0) + 1}.json"

    def store_live_version(self, *, as_latest: bool) -> None:
        """Store the live files if they have no copy or, with `as_latest`, only an older one."""
        live = self.find_live_version()
        if live and (live.number is None or (as_latest and live != self.list_versions()[-1])):
            _copy_routers({self.get_next_path(): self.path}, is_private=True)

    def remove_duplicates(self) -> None:
        """Delete each version that a later one repeats."""
        versions = self.list_stored_versions()
        latest_by_content = {version.content_key: version for version in versions}
        for version in set(versions) - set(latest_by_content.values()):
            for suffix in MODE_BY_SUFFIX:  # the router is last, so a killed run leaves no orphan
                add_suffix(version.path, suffix).unlink(missing_ok=True)


@contextmanager
def _lock_histories(paths: Sequence[Path]) -> Iterator[list[RouterHistory]]:
    histories = list(map(RouterHistory, paths))
    with ExitStack() as stack:
        for history in histories:  # always fast before strong, so that writers cannot deadlock
            stack.enter_context(history.acquire_lock())
        yield histories


@contextmanager
def replace_routers(paths: Sequence[Path]) -> Iterator[list[dict[str, BinaryIO]]]:
    """Yield, for each router path, a stream per key of `MODE_BY_SUFFIX`.

    On exit, all files are replaced in one step. Both the old and the new files become versions.
    """
    with _lock_histories(paths) as histories:
        for history in histories:
            history.store_live_version(as_latest=True)
        version_paths = [history.get_next_path() for history in histories]
        copies = [add_suffix(path, suffix) for path in version_paths for suffix in MODE_BY_SUFFIX]
        targets = [(path, PRIVATE_MODE) for path in copies] + [
            (add_suffix(path, suffix), mode)
            for path in paths
            for suffix, mode in MODE_BY_SUFFIX.items()
        ]
        with replace_files(targets) as streams:
            copy_streams, live_streams = streams[: len(copies)], streams[len(copies) :]
            remaining_streams = iter(live_streams)
            yield [{suffix: next(remaining_streams) for suffix in MODE_BY_SUFFIX} for _ in paths]
            for live_stream, copy_stream in zip(live_streams, copy_streams, strict=True):
                live_stream.flush()
                _copy_content(Path(live_stream.name), copy_stream)
        for history in histories:
            history.remove_duplicates()


def roll_back_router(
    path: Path, name: str | None, config: ProjectConfig
) -> dict[Path, RouterVersion]:
    """Restore a version of the router file `path`, and return the version of each restored file.

    `name` is as for `RouterHistory.select_version`. The other file of a joint fit changes with it,
    and so does the fit's router on u.
    """
    versions = _plan_rollback(path, name)
    versions |= dict(_iter_companion_versions(versions))
    if any(is_demo_router(version.path) for version in versions.values()):
        require_demo_destination(list(versions), config)
    with _lock_histories(list(versions)) as histories:
        for history in histories:
            history.store_live_version(as_latest=False)
        _copy_routers({target: version.path for target, version in versions.items()})
    return versions


def _plan_rollback(path: Path, name: str | None) -> dict[Path, RouterVersion]:
    history = RouterHistory(path)
    version = history.select_version(name)
    metadata = Router.load(version.path).metadata
    if metadata.is_joint:
        fit_paths = find_fit_paths(path, metadata)
        return {
            other: version if other == path else RouterHistory(other).select_version(version.fit_id)
            for other in fit_paths
        }
    live = history.find_live_version()
    fit_paths = find_fit_paths(path, live.router.metadata) if live and live.router else []
    # Leaving a joint fit: its other file cannot be served alone, so restore what that replaced.
    versions = {other: _find_single_version(other) for other in fit_paths} | {path: version}
    return {other: selected for other, selected in versions.items() if selected}


def _iter_companion_versions(
    versions: Mapping[Path, RouterVersion],
) -> Iterator[tuple[Path, RouterVersion]]:
    """Yield the path and version of each router on u that was exported with one of `versions`."""
    for path, version in versions.items():
        history = RouterHistory(get_companion_path(path))
        for other in history.list_stored_versions():
            if (
                other.router
                and other.router.metadata.is_companion
                and other.fit_id == version.fit_id
            ):
                yield history.path, other


def _find_single_version(path: Path) -> RouterVersion | None:
    """Return the latest earlier version that is not of a joint fit, if the live one is."""

    def is_joint(version: RouterVersion | None) -> bool:
        return bool(version and version.router and version.router.metadata.is_joint)

    history = RouterHistory(path)
    earlier = history.list_earlier_versions() if is_joint(history.find_live_version()) else []
    return next((version for version in earlier if not is_joint(version)), None)


def _copy_routers(source_by_target: Mapping[Path, Path], *, is_private: bool = False) -> None:
    """Copy router files with their sidecars and snapshots, and delete those that they lack."""
    sources, targets, deleted_paths = [], [], []
    for target, source in source_by_target.items():
        for suffix, mode in MODE_BY_SUFFIX.items():
            if add_suffix(source, suffix).is_file():
                sources.append(add_suffix(source, suffix))
                targets.append((add_suffix(target, suffix), PRIVATE_MODE if is_private else mode))
            else:
                deleted_paths.append(add_suffix(target, suffix))
    with replace_files(targets, deleted_paths=deleted_paths) as streams:
        for source, stream in zip(sources, streams, strict=True):
            _copy_content(source, stream)


def _copy_content(source: Path, stream: BinaryIO) -> None:
    with ExitStack() as stack:
        with translate_file_errors(source, "read"):
            file = stack.enter_context(source.open("rb"))
        shutil.copyfileobj(file, stream)
