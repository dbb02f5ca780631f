"""Dollar routing: send each task to the capable model with the lowest expected cost.

`cascade route` runs once per task, so its start-up time matters. The modules that it imports
prefer msgspec structs, which are faster to define than dataclasses and named tuples, and they
import HTTP clients and genai-prices lazily.
"""

lazy from cascade.dollars.execution import execute_task
lazy from cascade.dollars.history import History, read_history
lazy from cascade.dollars.reconciliation import reconcile_runs
lazy from cascade.dollars.router import DollarRouter
lazy from cascade.dollars.runs import Call, Run
lazy from cascade.dollars.savings import Savings
lazy from cascade.dollars.selection import Decision
lazy from cascade.llm.pricing import Tokens

__all__ = [
    "Call",
    "Decision",
    "DollarRouter",
    "History",
    "Run",
    "Savings",
    "Tokens",
    "execute_task",
    "read_history",
    "reconcile_runs",
]
