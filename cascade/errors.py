"""Exceptions that a user can act on. Each message gives the location, the cause and the fix.

CascadeError
    UsageError
    InputError
    TargetUnreachable
    ServerError
        ServerUnreachable
        ServerTimeout
"""

import re

_CONTROL_CHARACTER = r"\r(?!\n)|[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]"


def escape_control_characters(text: str) -> str:
    r"""Return `text` with each character that a terminal would execute written as `\uXXXX`.

    Tabs and line endings are kept. The notation is JSON's, so JSON text keeps its value.
    """
    return re.sub(_CONTROL_CHARACTER, lambda match: f"\\u{ord(match[0]):04x}", text)


class CascadeError(Exception):
    """Base class of Cascade's exceptions.

    Attributes
    ----------
    exit_code : int
        The exit status of a command that fails with this exception.
    """

    exit_code = 3

    def __str__(self) -> str:
        # A message can quote a file or a server, and a traceback prints it to a terminal.
        return escape_control_characters(super().__str__())

    def _render_traceback_(self) -> list[str]:
        """Return the lines that IPython displays instead of a stack trace."""
        return [f"{type(self).__name__}: {self}"]


class UsageError(CascadeError, ValueError):
    """An argument is missing, out of range or in conflict with another."""

    exit_code = 2


class InputError(CascadeError, ValueError):
    """A file cannot be read or written, or contains an invalid value."""


class TargetUnreachable(CascadeError):
    """No router that meets the target and reduces cost can be certified from the data."""

    exit_code = 4


class ServerError(CascadeError):
    """A request to a server failed.

    Parameters
    ----------
    message : str
        Description of the failure.
    status : int, optional
        HTTP status code, if the server responded.
    body : bytes, default=b""
        Body of the error response.
    retryable : bool, default=False
        Whether the same request may succeed if it is sent again.
    fatal : bool, default=False
        Whether other requests would fail for the same reason, such as exhausted credit, an
        invalid API key or a wrong URL.
    retry_after : float, optional
        Delay in seconds that the server requested before a retry.
    """

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        body: bytes = b"",
        retryable: bool = False,
        fatal: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.body = body
        self.retryable = retryable
        self.fatal = fatal
        self.retry_after = retry_after

    @property
    def may_be_billed(self) -> bool:
        """Whether the server may have generated tokens, as opposed to refusing the request."""
        if isinstance(self, ServerUnreachable):
            return False
        status = self.status or 500
        return status == 408 or (status >= 500 and status not in (503, 529))


class ServerUnreachable(ServerError):
    """No connection could be established to a server's `base_url`."""


class ServerTimeout(ServerError):
    """A server did not respond within its `timeout_seconds`."""
