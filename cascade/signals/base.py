"""The interface of a signal, and the default signal, which is u itself."""

from typing import ClassVar, Protocol

from msgspec import Struct

from cascade.signals.call_policy import DEFAULT_CALL_POLICY, CallPolicy
from cascade.signals.inputs import SignalInput, U
lazy from cascade.schemas.observation import Observation
lazy from cascade.schemas.pair import Pair


class Signal(Protocol):
    """A function from an answer to a score between 0 and 1.

    A higher score means that the answer is more likely to be wrong. An answer that lacks one of
    `required_inputs` has the score None, and always escalates.
    """

    name: ClassVar[str]  # the value of the `signal` option that selects it

    @property
    def call_policy(self) -> CallPolicy:
        """The calls that the score requires. A pre-routed or capped answer has no score."""

    @property
    def required_inputs(self) -> tuple[str, ...]:
        """Those of `OPTIONAL_INPUTS` without which an answer has no score."""

    @property
    def read_inputs(self) -> tuple[str, ...]:
        """Those of `OPTIONAL_INPUTS` that can affect the score."""

    def compute_score(self, signal_input: SignalInput) -> float | None:
        """Return the score of an answer."""

    def compute_row_score(self, row: Pair | Observation) -> float | None:
        """Return the score of a stored answer, decoding only the fields that the signal reads."""


class UncertaintySignal(Struct, frozen=True):
    """The signal whose score is u."""

    name: ClassVar[str] = "u"
    call_policy: ClassVar[CallPolicy] = DEFAULT_CALL_POLICY
    required_inputs: ClassVar[tuple[str, ...]] = (U,)
    read_inputs: ClassVar[tuple[str, ...]] = (U,)

    def compute_score(self, signal_input: SignalInput) -> float | None:
        return signal_input.u

    def compute_row_score(self, row: Pair | Observation) -> float | None:
        return row.u
