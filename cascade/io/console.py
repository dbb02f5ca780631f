"""Guard standard output and standard error, through which all of a command's text passes."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO, cast

from cascade.errors import escape_control_characters
lazy from cascade.io.files import create_file_error


class _GuardedStream:
    """A text stream that escapes control characters, and reports write errors as `InputError`.

    `name_in_errors` is None for standard error, whose failures cannot be reported anywhere. They
    are ignored, so that a full log disk does not stop a server.
    """

    def __init__(self, stream: TextIO, name_in_errors: str | None) -> None:
        self._stream = stream
        self._name_in_errors = name_in_errors

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        # A progress bar starts each write with a carriage return.
        prefix = "\r" if text.startswith("\r") and not self._name_in_errors else ""
        self.write_verbatim(prefix + escape_control_characters(text.removeprefix(prefix)))
        return len(text)

    def write_verbatim(self, text: str) -> None:
        with self._translate_errors():
            self._stream.write(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def flush(self) -> None:
        with self._translate_errors():
            self._stream.flush()

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except BrokenPipeError:
            raise
        except OSError as error:
            if self._name_in_errors:
                raise create_file_error(self._name_in_errors, "write", error) from error


@contextmanager
def guard_console() -> Iterator[None]:
    """Escape control characters in all that is printed or logged, and translate write errors."""
    stdout = cast(TextIO, _GuardedStream(sys.stdout, "standard output"))
    stderr = cast(TextIO, _GuardedStream(sys.stderr, None))
    with redirect_stdout(stdout), redirect_stderr(stderr):
        yield


def print_data(text: str) -> None:
    """Print `text` unchanged to a file or a pipe. On a terminal it is escaped like all output."""
    if isinstance(sys.stdout, _GuardedStream) and not sys.stdout.isatty():
        sys.stdout.write_verbatim(f"{text}\n")
    else:
        print(text)
