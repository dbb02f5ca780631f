"""Get exclusive access to an observation log, for a collection or an import."""

from contextlib import AbstractContextManager
from pathlib import Path

import filelock

from cascade.config.loader import ProjectConfig
from cascade.errors import InputError
from cascade.io.files import translate_file_errors
from cascade.io.jsonl import create_file_lock
from cascade.schemas.demo import is_demo_file
from cascade.workspace.demo import DEMOS

_LOCK_SUFFIX = ".collect.lock"


def acquire_log_lock(log_path: Path, config: ProjectConfig) -> AbstractContextManager[object]:
    """Lock `log_path` for a whole run, because two runs would log the same prompts twice.

    Raise `InputError` if another process has the lock, or if the log is the demo's.
    """
    _reject_demo_path(log_path, config)
    try:
        with translate_file_errors(log_path, "write"):
            log_path.parent.mkdir(parents=True, exist_ok=True)
            return create_file_lock(log_path, _LOCK_SUFFIX).acquire(blocking=False)
    except InputError as error:
        # filelock.Timeout is an OSError, so translate_file_errors has wrapped it.
        if isinstance(error.__cause__, filelock.Timeout):
            raise InputError(
                f"Cannot acquire {log_path}{_LOCK_SUFFIX}: another process is collecting into "
                f"{log_path}. Wait until it finishes, or set `out` to another file."
            ) from None
        raise


def _reject_demo_path(log_path: Path, config: ProjectConfig) -> None:
    """Raise `InputError` if `log_path` is one of the demo's paths, or holds the demo's rows."""
    demo_paths = {
        config.resolve_path(path).resolve()
        for demo in DEMOS.values()
        for path in demo.paths.values()
    }
    if log_path.resolve() in demo_paths or is_demo_file(log_path):
        raise InputError(
            f"{log_path} is a file of the demo, whose data must not be mixed with yours. "
            "Set `out`, or [router] ucci_observations, to another file."
        )
