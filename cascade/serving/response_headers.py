"""Build the `x-cascade-*` headers of a response."""

from functools import lru_cache
from urllib.parse import quote

from cascade.gate.trace import RoutingTrace

_MAX_HEADER_CHARACTERS = 200


def build_trace_headers(trace: RoutingTrace) -> dict[str, str]:
    """Return the `x-cascade-*` headers that tell the client how its request was routed."""
    headers = {
        "x-cascade-request-id": trace.request_id,
        "x-cascade-tier": trace.tier,
        "x-cascade-reason": trace.reason,
    }
    if trace.application is not None:
        headers["x-cascade-application"] = trace.application
    if trace.router_id is not None:
        headers["x-cascade-router"] = _escape_router_id(trace.router_id)
    if trace.escalations:
        escalations = [f"{tier}={reason}" for tier, reason in trace.escalations.items()]
        headers["x-cascade-escalations"] = ", ".join(escalations)
    if trace.replaced_temperature is not None:
        headers["x-cascade-temperature"] = escape_header_value(trace.replaced_temperature)
    if trace.option is not None:
        headers["x-cascade-option"] = escape_header_value(trace.option)
    return headers


def escape_header_value(text: str) -> str:
    """Truncate and percent-encode untrusted `text`, so that it cannot inject a header."""
    return quote(text[:_MAX_HEADER_CHARACTERS], safe="/:@")


@lru_cache(maxsize=4)  # every response has this header
def _escape_router_id(router_id: str) -> str:
    return ",".join(map(escape_header_value, router_id.split(",")))
