"""The gate's public API: embed it in an application, or run it as an OpenAI-compatible proxy."""

lazy from cascade.gate.async_gate import Gate
lazy from cascade.gate.blocking_gate import BlockingGate
lazy from cascade.gate.trace import GateResult, Reason, RoutingTrace, TierCall
lazy from cascade.serving.app import create_app

__all__ = ["BlockingGate", "Gate", "GateResult", "Reason", "RoutingTrace", "TierCall", "create_app"]
