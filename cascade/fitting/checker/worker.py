"""A worker process of the checker. Its only argument is the file descriptor of its connection."""

import math
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from numbers import Real
from pathlib import Path
from traceback import extract_tb
from typing import Any

from cascade.comparison.user_functions import import_function
from cascade.errors import InputError
from cascade.fitting.checker.protocol import Case, Outcome

_DEFAULT_TIMEOUT_SECONDS = 10
_MAX_TIMEOUT_SECONDS = 86_400
_ALARM_MARGIN_SECONDS = 5


def serve_cases(connection: Connection) -> None:
    """Send the checker's timeout, or why it cannot be loaded; then the outcome of each case."""
    name, sys.path[:] = connection.recv()
    try:
        function = import_function(name, "checker")
        timeout_seconds = _get_timeout(function, name)
    except InputError as error:
        connection.send(str(error))
        return
    connection.send(timeout_seconds)
    while True:
        case = connection.recv()
        # The pool enforces the timeout. The alarm ends a hanging call if the pool was killed.
        signal.alarm(math.ceil(timeout_seconds) + _ALARM_MARGIN_SECONDS)
        outcome = _call_checker(function, case)
        signal.alarm(0)
        connection.send(outcome)


def _get_timeout(function: Callable[..., Any], name: str) -> float:
    value = getattr(function, "timeout_seconds", _DEFAULT_TIMEOUT_SECONDS)
    if not (isinstance(value, Real) and 0 < float(value) <= _MAX_TIMEOUT_SECONDS):
        raise InputError(
            f"checker = {str(name)!r}: timeout_seconds must be a number above 0 and at most "
            f"{_MAX_TIMEOUT_SECONDS:,}; got {value!r}."
        )
    return float(value)


def _call_checker(function: Callable[..., Any], case: Case) -> Outcome:
    try:
        result = function(*case)
        if result is None:
            return Outcome(failure="returned None")
        if result in (0, 1):
            return Outcome(int(result))
        return Outcome(failure=f"returned a {type(result).__name__} other than True or False")
    except BaseException as error:  # checked code may also raise SystemExit
        # Frame 0 is this function's, and frame 1 is the checker's own.
        frames = extract_tb(error.__traceback__)[1:2]
        locations = [f"at {Path(frame.filename).name}, line {frame.lineno}" for frame in frames]
        location = locations[0] if locations else "when called as function(prompt, answer, row)"
        return Outcome(failure=f"raised {type(error).__name__} {location}")


if __name__ == "__main__":
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)
    with suppress(EOFError, ConnectionError):  # the pool has exited
        serve_cases(Connection(descriptor))
