"""Let the code that sends a request see each billed call that the gate makes for it."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import NamedTuple

from cascade.config.models import ServerConfig
from cascade.gate.metrics import Purpose
from cascade.llm.pricing import TokenUsage

# The tier labels of a model that dollar routing selected, and of any candidate as a verifier.
AUTO_TIER_NAME = "auto"
VERIFIER_TIER_NAME = "verifier"


class CallRecord(NamedTuple):
    """One call that the metrics count in the dollars or as unpriced."""

    tier: str  # the label in the metrics: a tier's name, "verifier" or "auto"
    server: ServerConfig
    model: str  # the name that the server reported, or else the configured one
    purpose: Purpose
    usage: TokenUsage  # without counts if they are unknown


# The tasks of shadow calls and probes inherit the value that the request's task has set.
call_observer = ContextVar[Callable[[CallRecord], None] | None]("call_observer", default=None)
