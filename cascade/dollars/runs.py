"""A run: one routed task, with its predicted and actual token counts, cost and outcome."""

from typing import Literal, NamedTuple

from msgspec import Struct, field

from cascade.llm.pricing import Tokens

SECONDS_PER_DAY = 86_400

# "measured": the server or the user reported the input and output counts.
# "split": only the total was reported, and it was divided in the predicted ratio.
# "estimated": the server marked its own counts as estimates.
type TokenSource = Literal["measured", "split", "estimated"]


class Call(NamedTuple):
    """One request to a model.

    Parameters
    ----------
    model : str
        The name of the model that answered, as its server reports it.
    tokens : Tokens or None
        The token counts, or None if they are unknown.
    """

    # The database stores this tuple as a JSON array, so the order of the fields is fixed.
    model: str
    tokens: Tokens | None


class BilledCall(NamedTuple):
    """A call with its cost. None means that a value is unknown."""

    # The database stores this tuple as a JSON array, so the order of the fields is fixed.
    candidate: str  # the call was made for this candidate
    model: str
    tokens: Tokens | None
    cost: float | None


class Run(Struct, kw_only=True, gc=False):
    """A row of the `runs` table. None means that a value is unknown.

    A field's encoded name is its SQL column, so renaming a field requires `field(name=...)`.
    """

    id: int = 0  # 0 until the run is stored
    created_at: float = field(name="created")
    category: str
    task_length: int = field(name="task_characters")
    chosen_candidate: str = field(name="chosen")
    basis: str
    predicted_input_tokens: int = field(name="predicted_input")
    predicted_output_tokens: int = field(name="predicted_output")
    predicted_cost: float
    status: Literal["open", "finished", "error"] = "open"
    gateway_url: str | None = field(name="gateway", default=None)
    session_id: str | None = field(name="session", default=None)
    finished_at: float | None = field(name="finished", default=None)
    model: str  # the run is attributed to it: `chosen_candidate`, unless another model answered
    # The last candidate that was tried, if `chosen_candidate` failed.
    fallback_candidate: str | None = field(name="fallback", default=None)
    calls: list[Call] = []  # those that led to the served answer, which is the last one's
    extra_calls: list[BilledCall] = []  # of failed candidates, verifiers, shadows and probes
    is_model_set_by_user: bool = field(name="named_by_hand", default=False)
    token_source: TokenSource = "measured"
    is_escalated: bool | None = field(name="escalated", default=None)  # None unless a cascade ran
    # The sum of the priced calls is `cost` if the served answer is priced, or else `partial_cost`.
    cost: float | None = None
    partial_cost: float | None = None
    unpriced_call_count: int | None = field(name="unpriced_calls", default=None)
    baseline: str | None = None
    baseline_cost: float | None = None
    success: bool | None = None
    error: str | None = None

    @property
    def last_candidate(self) -> str:
        """The candidate that `calls` were made for."""
        return self.fallback_candidate or self.chosen_candidate

    @property
    def known_cost(self) -> float | None:
        """The cost of the priced calls, or None if there are none."""
        return self.partial_cost if self.cost is None else self.cost

    @property
    def tokens(self) -> Tokens | None:
        """The token counts of the last call, whose answer was served."""
        return self.calls[-1].tokens if self.calls else None

    @property
    def measured_tokens(self) -> Tokens | None:
        """`tokens`, or None if the server only estimated them."""
        return None if self.token_source == "estimated" else self.tokens

    @property
    def predicted_tokens(self) -> Tokens:
        return Tokens(self.predicted_input_tokens, self.predicted_output_tokens)
