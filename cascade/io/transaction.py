"""Replace several files as one, so that a reader sees all old or all new files even after a kill.

A rename replaces one file only. For several, each target first becomes a symbolic link to its old
content, through one shared link. Renaming that link commits all targets. Each then becomes a
regular file again. The next writer in the directory completes that step for a killed process.
"""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from cascade.io.locks import hold_lock

_DIRECTORY_PREFIX = ".cascade-"
_LOCK_NAME = "lock"
_MANIFEST_NAME = "manifest.json"
_OLD_NAME, NEW_NAME = "old", "new"
_TRAVERSABLE_MODE = 0o711
# Without links (FAT, some network shares), the files are replaced one after another.
_NO_LINK_ERRORS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)


class _Manifest(NamedTuple):
    shared_directory_name: str
    targets: list[Path]


def resolve_target(path: Path) -> Path:
    """Return the file to replace for `path`, after cleaning up what killed writers left there."""
    directory = path.resolve().parent
    if directory.name.startswith(_DIRECTORY_PREFIX):  # `path` is a link of a transaction
        directory = directory.parent
    remove_abandoned_directories(directory)
    return path.resolve()


def remove_abandoned_directories(parent: Path) -> None:
    """Remove the staging directories in `parent` whose process has ended.

    Those that the same process left beside its other targets are removed too.
    """
    other_parents: set[Path] = set()
    for directory in parent.resolve().glob(f"{_DIRECTORY_PREFIX}{'?' * 8}/"):
        # A running writer holds the lock. Another user's directory is not ours to remove.
        with suppress(OSError), hold_lock(directory / _LOCK_NAME, blocking=False):
            manifest = _read_manifest(directory)
            _remove_directory(directory)
            if manifest and not directory.exists():
                other_parents.update(target.parent for target in manifest.targets)
    for other_parent in other_parents:
        remove_abandoned_directories(other_parent)


@contextmanager
def create_staging_directory(target: Path) -> Iterator[Path]:
    """Yield a private directory beside `target`, in which to write the file `NEW_NAME`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    directory = Path(tempfile.mkdtemp(prefix=_DIRECTORY_PREFIX, dir=target.parent))
    try:
        with hold_lock(directory / _LOCK_NAME):
            yield directory
            _restore_regular_files(directory)
    finally:
        _remove_directory(directory)


def commit_files(directories: Mapping[Path, Path]) -> None:
    """Commit the staging directory of each target. A target without a new file is deleted."""
    *_, shared_directory = directories.values()
    if len(directories) == 1 or not _prepare_links(directories, shared_directory):
        for target, directory in directories.items():
            _move_or_delete(directory / NEW_NAME, target)
        return
    for target, directory in directories.items():
        (directory / "link").replace(target)
    (shared_directory / "next").replace(shared_directory / "current")


def _prepare_links(directories: Mapping[Path, Path], shared_directory: Path) -> bool:
    """Create the links without changing a target. Return False if the filesystem has no links."""
    try:
        for index, (target, directory) in enumerate(directories.items()):
            if target.exists():
                (directory / _OLD_NAME).hardlink_to(target)
            for name in (_OLD_NAME, NEW_NAME):
                link = shared_directory / f"{name}-files" / str(index)
                link.parent.mkdir(exist_ok=True)
                link.symlink_to(os.path.relpath(directory / name, link.parent))
            destination = shared_directory / "current" / str(index)
            (directory / "link").symlink_to(os.path.relpath(destination, target.parent))
        (shared_directory / "current").symlink_to(f"{_OLD_NAME}-files")
        (shared_directory / "next").symlink_to(f"{NEW_NAME}-files")
    except OSError as error:
        if error.errno not in _NO_LINK_ERRORS:
            raise
        return False
    for directory in directories.values():
        targets = [os.path.relpath(target, directory) for target in directories]
        (directory / _MANIFEST_NAME).write_text(json.dumps([shared_directory.name, targets]))
        directory.chmod(_TRAVERSABLE_MODE)  # a reader of a target may be another user
    return True


def _read_manifest(directory: Path) -> _Manifest | None:
    try:
        shared_name, relative_paths = json.loads((directory / _MANIFEST_NAME).read_bytes())
    except FileNotFoundError, ValueError:  # no target is a link before the manifests are complete
        return None
    targets = [Path(os.path.normpath(directory / path)) for path in relative_paths]
    return _Manifest(shared_name, targets)


def _restore_regular_files(directory: Path) -> None:
    """Replace each link of the directory's transaction by the file to which it points."""
    if (manifest := _read_manifest(directory)) is None:
        return
    for target in manifest.targets:
        if target.is_symlink() and manifest.shared_directory_name in target.readlink().parts:
            _move_or_delete(target.resolve(), target)


def _move_or_delete(source: Path, target: Path) -> None:
    if source.exists():
        source.replace(target)
    else:
        target.unlink(missing_ok=True)


def _remove_directory(directory: Path) -> None:
    _restore_regular_files(directory)
    shutil.rmtree(directory, ignore_errors=True)
