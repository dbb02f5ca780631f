"""Answer most LLM requests with a small model, and prove what that costs in accuracy."""

lazy from cascade.errors import CascadeError, InputError, TargetUnreachable
lazy from cascade.llm.completion import uncertainty
lazy from cascade.router.model import Router

__version__ = "0.1.0"
__all__ = ["CascadeError", "InputError", "Router", "TargetUnreachable", "uncertainty"]
