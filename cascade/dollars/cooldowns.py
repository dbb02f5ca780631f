"""Keep a candidate whose server hangs from delaying every request by its timeout."""

from collections.abc import Iterator
from time import monotonic

from cascade.dollars.candidates import Candidate

COOLDOWN_SECONDS = 30.0


class Cooldowns:
    """The candidates that recently failed slowly. Those that fail at once need no cooldown."""

    def __init__(self) -> None:
        self._end_time_by_name: dict[str, float] = {}

    def start_cooldown(self, candidate: Candidate) -> None:
        self._end_time_by_name[candidate.name] = monotonic() + COOLDOWN_SECONDS

    def end_cooldown(self, candidate: Candidate) -> None:
        self._end_time_by_name.pop(candidate.name, None)

    def order_candidates(self, candidates: list[Candidate]) -> Iterator[Candidate]:
        """Yield `candidates`, with those in a cooldown last.

        When a cooldown has expired, one request tries the candidate, and the cooldown restarts for
        the others.
        """
        postponed = []
        for candidate in candidates:
            if (end_time := self._end_time_by_name.get(candidate.name)) is None:
                yield candidate
            elif monotonic() < end_time:
                postponed.append(candidate)
            else:
                self.start_cooldown(candidate)
                yield candidate
        yield from postponed
