"""The messages between the checker's pool and its worker processes."""

from typing import Any, NamedTuple


class Case(NamedTuple):
    """The arguments of one call. `row` has `reference` and the user's own columns."""

    prompt: str
    answer: str
    row: dict[str, Any]


class Outcome(NamedTuple):
    """The result of one call: a label, or the reason why there is none.

    `failure` never quotes a prompt or an answer, because router files store it.
    """

    label: int | None = None
    failure: str | None = None
