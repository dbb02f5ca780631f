"""How the gate calls a gated tier, as far as that changes a request's cost or latency."""

from dataclasses import dataclass

from cascade.utils.array_types import BoolArray


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CallPlan:
    """The calls of one gated tier. The default is one whole call for every prompt.

    A prompt that is skipped or exceeds the cap escalates, so its score must be NaN.

    Attributes
    ----------
    is_skipped : array of shape (prompt,), optional
        The prompts that the pre-router sends past this tier and its verifier.
    token_cap : int, optional
        The number of output tokens after which the tier's call ends.
    has_verifier : bool
        Whether the verifier is called at the same time as this tier.
    """

    is_skipped: BoolArray | None = None
    token_cap: int | None = None
    has_verifier: bool = False
