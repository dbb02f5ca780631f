"""Read text files, replace files atomically, and report failures as `InputError`."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from cascade.errors import InputError
lazy from cascade.io import transaction

type PathLike = str | os.PathLike[str]

PRIVATE_MODE = 0o600  # for files that contain prompts or answers
SHARED_MODE = 0o644
DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT)


def create_file_error(path: PathLike, action: str, error: OSError) -> InputError:
    """Return the error to raise when `action`, such as "read", fails on `path` with `error`."""
    fix = "Check the path and its permissions."
    if error.errno in DISK_FULL_ERRORS:
        fix = "The disk is full: free some space and try again."
    return InputError(f"{path}: cannot {action} it ({error.strerror or error}). {fix}")


@contextmanager
def translate_file_errors(path: PathLike, action: str) -> Iterator[None]:
    """Convert an `OSError` to an `InputError` that names `path` and `action`, such as "read"."""
    try:
        yield
    except OSError as error:
        raise create_file_error(path, action, error) from error


def read_text(path: PathLike) -> str:
    """Return the content of a UTF-8 file, without its byte order mark."""
    with translate_file_errors(path, "read"):
        content = Path(path).read_bytes()
    return decode_text(content, path)


def decode_text(content: bytes, source: PathLike, first_line_number: int = 1) -> str:
    """Decode UTF-8 `content`. `source` and `first_line_number` locate it in an error message."""
    try:
        return content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = first_line_number + content.count(b"\n", 0, error.start)
        raise InputError(
            f"{source}, line {line_number}: the text is not UTF-8. "
            'Save the file as UTF-8 (in Excel, "CSV UTF-8" or .xlsx).'
        ) from error


def require_distinct_output(output_path: PathLike, *input_paths: PathLike | None) -> None:
    """Raise `InputError` if writing `output_path` would overwrite one of `input_paths`."""
    resolved_inputs = {Path(path).resolve() for path in input_paths if path is not None}
    if Path(output_path).resolve() in resolved_inputs:
        raise InputError(
            f"{output_path}: the output path is also an input file. Specify another output path."
        )


@contextmanager
def replace_file(path: PathLike, mode: int = PRIVATE_MODE) -> Iterator[BinaryIO]:
    """Yield a stream whose content atomically replaces `path` unless an exception is raised."""
    with replace_files([(Path(path), mode)]) as (stream,):
        yield stream


@contextmanager
def replace_files(
    targets: Sequence[tuple[Path, int]], *, deleted_paths: Sequence[Path] = ()
) -> Iterator[list[BinaryIO]]:
    """Yield one stream per (path, mode). Replace all the files on exit, or none after an error.

    The replacements and the deletion of `deleted_paths` are one atomic step. An error in writing
    to a stream is reported for the last target.
    """
    with translate_file_errors(targets[-1][0], "write"), ExitStack() as stack:
        directories: dict[Path, Path] = {}

        def stage_target(path: Path) -> Path:
            with translate_file_errors(path, "write"):
                target = transaction.resolve_target(path)
                if target.is_dir():
                    raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
                directories[target] = stack.enter_context(
                    transaction.create_staging_directory(target)
                )
            return directories[target] / transaction.NEW_NAME

        for path in deleted_paths:
            stage_target(path)
        streams: list[BinaryIO] = []
        for path, mode in targets:
            new_path = stage_target(path)
            streams.append(stack.enter_context(new_path.open("wb")))
            new_path.chmod(mode)
        yield streams
        for stream in streams:
            stream.flush()
            os.fsync(stream.fileno())
            stream.close()
        transaction.commit_files(directories)
