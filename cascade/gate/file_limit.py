"""Recognize errors that the process's own limit on open files caused."""

import errno


def is_file_limit_error(error: BaseException | None) -> bool:
    """Return whether `error`, or an error that led to it, is EMFILE or ENFILE."""
    while error is not None:
        if isinstance(error, OSError) and error.errno in (errno.EMFILE, errno.ENFILE):
            return True
        if isinstance(error, BaseExceptionGroup):
            return any(map(is_file_limit_error, error.exceptions))
        error = error.__cause__ or error.__context__
    return False
