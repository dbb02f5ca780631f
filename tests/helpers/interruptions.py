"""Kill a forked process, or fail an operation, at each point where a file changes."""

import errno
import itertools
import os
import sys
import warnings

# Audit events that precede a change to the filesystem. "open" counts only for writing.
_EVENTS = {"open", "os.rename", "os.link", "os.symlink", "os.remove", "os.rmdir", "os.mkdir"}
_INTERRUPTED, _FAILED = 70, 71


def run_interrupted(operation, step, *, disk_full=False):
    """Run `operation` in a child that dies before its change number `step`, with no cleanup.

    With `disk_full`, that change raises ENOSPC instead. Return False if it had fewer changes.
    """
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child_id = os.fork()
    if child_id:
        exit_code = os.waitstatus_to_exitcode(os.waitpid(child_id, 0)[1])
        assert exit_code in (0, _INTERRUPTED)
        return exit_code == _INTERRUPTED
    steps = itertools.count()

    def interrupt(event, arguments):
        if event not in _EVENTS or (event == "open" and not arguments[2] & os.O_WRONLY):
            return
        if next(steps) == step:
            if disk_full:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            os._exit(_INTERRUPTED)

    try:
        os.fsync = lambda _: None  # a killed process loses no written data
        sys.addaudithook(interrupt)
        operation()
        os._exit(_INTERRUPTED if next(steps) > step else 0)
    finally:
        os._exit(_FAILED)


def list_temporary_files(directory):
    """Return the staging directories and the symbolic links below `directory`."""
    paths = directory.rglob("*")
    return [path for path in paths if path.name.startswith(".cascade-") or path.is_symlink()]
