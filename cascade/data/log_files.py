"""Expand the paths and glob patterns of observation logs, and find their rotated files."""

import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from cascade.errors import InputError, UsageError
from cascade.io.files import PathLike

type LogPaths = PathLike | Iterable[PathLike]

# What a rotation appends to a log's name: ".1", "-20270101" or ".2027-01-01_12", and then ".gz".
_ROTATION_SUFFIX = r"([.-]\d[\d_T-]*)?(\.gz)?"
_AUXILIARY_SUFFIXES = (".lock", ".torn")


def find_log_files(paths: LogPaths) -> list[Path]:
    """Return each file that `paths` names or matches once, with its rotated files before it.

    A path without a file or a rotated file is returned as it is, so that its reader reports it.
    Raises `InputError` if a glob pattern matches no file.
    """
    arguments = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    # A shell expands `live.jsonl*` to the lock file too.
    patterns = [path for path in map(Path, arguments) if path.suffix not in _AUXILIARY_SUFFIXES]
    if not patterns:
        raise UsageError(f"observations must name at least one log; got {arguments!r}.")
    files_by_resolved_path: dict[Path, Path] = {}
    for pattern in patterns:
        for path in expand_pattern(pattern):
            for file in list_rotation_set(path):
                files_by_resolved_path.setdefault(file.resolve(), file)
    # While a file is being compressed, its .gz copy is incomplete.
    return [
        file
        for file in files_by_resolved_path.values()
        if not (_is_rotated_archive(file) and file.with_suffix("").exists())
    ]


def expand_pattern(pattern: Path) -> list[Path]:
    """Return the files that a glob pattern matches. Any other path is returned as it is."""
    if pattern.exists() or glob.escape(str(pattern)) == str(pattern):
        return [pattern]
    matches = map(Path, sorted(glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
    files = [path for path in matches if path.is_file() and path.suffix not in _AUXILIARY_SUFFIXES]
    if not files:
        raise InputError(f"{pattern}: no file matches this pattern. Check the path of the log.")
    return files


def list_rotation_set(path: Path) -> list[Path]:
    """Return the rotated files of the log `path`, oldest first, and then the log itself."""
    name_pattern = re.compile(re.escape(path.name) + _ROTATION_SUFFIX)
    rotated_files = [
        file
        for file in path.parent.glob(f"{glob.escape(path.name)}?*")
        if name_pattern.fullmatch(file.name) and file.is_file()
    ]
    rotated_files.sort(key=lambda file: (file.stat().st_mtime_ns, file.name))
    return rotated_files if rotated_files and not path.exists() else [*rotated_files, path]


def _is_rotated_archive(path: Path) -> bool:
    return re.search(r"[.-]\d[\d_T-]*\.gz$", path.name) is not None
