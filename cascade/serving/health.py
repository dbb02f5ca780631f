"""Build the document of `GET /health`."""

from typing import Any

from cascade.gate.async_gate import Gate
from cascade.gate.health import TierHealth
from cascade.gate.trace import Reason


def build_health_document(gate: Gate) -> dict[str, Any]:
    """Return the state of all applications and workers. The top level describes the default one."""
    applications = {name: _describe_tiers(gate.get_health(name)) for name in gate.application_names}
    default = next(iter(applications.values()), None) or _describe_tiers(gate.get_health())
    state = gate.worker_state
    worker_count = state.ready_flags.total if state.directory else 1
    checked = list(applications.values()) or [default]
    # If the applications own all traffic, the default one has nothing to be fitted on.
    if applications and set(default["routers"].values()) == {Reason.ROUTER_MISSING}:
        checked = checked[1:] or checked
    is_healthy = worker_count == state.worker_count and all(
        each["status"] == "ok" for each in checked
    )
    document = default | {
        "status": _format_status(is_healthy),
        "dry_run": gate.dry_run,
        "workers": worker_count,
    }
    return document | {"applications": applications} if applications else document


def _describe_tiers(tiers: dict[str, TierHealth]) -> dict[str, Any]:
    return {
        "status": _format_status(all(tier.is_healthy for tier in tiers.values())),
        "routers": {name: tier.forced_reason or "active" for name, tier in tiers.items()},
        "router_ids": {name: tier.router_id for name, tier in tiers.items()},
    }


def _format_status(is_healthy: bool) -> str:
    return "ok" if is_healthy else "degraded"
