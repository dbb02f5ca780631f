"""Read the request headers that select an application or opt out of the gate."""

from collections.abc import Mapping

from cascade.errors import UsageError
from cascade.gate.chat_request import RoutingOptions
from cascade.utils.messages import truncate_repr

APPLICATION_HEADER = "x-cascade-application"
BYPASS_HEADER = "x-cascade-bypass"
_FLAG_BY_VALUE = frozendict({"true": True, "1": True, "false": False, "0": False, "": False})


def parse_routing_headers(headers: Mapping[str, str]) -> RoutingOptions:
    """Return the options that `headers` set. Raise `UsageError` if a value is invalid."""
    application, bypass = None, ""
    for name, value in headers.items():  # Starlette's `get` raises and catches a KeyError
        if name == APPLICATION_HEADER:
            application = value or None
        elif name == BYPASS_HEADER:
            bypass = value.lower()
    if bypass not in _FLAG_BY_VALUE:
        raise UsageError(
            f"The header {BYPASS_HEADER} must be true or false; got {truncate_repr(bypass)}."
        )
    return RoutingOptions(application, _FLAG_BY_VALUE[bypass])
