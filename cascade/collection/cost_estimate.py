"""Estimate what the calls of a collection will cost."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import inf

import msgspec

from cascade.collection.prompts import Prompt
from cascade.collection.request_body import build_collection_body
from cascade.config.loader import ProjectConfig
from cascade.config.models import TierConfig
from cascade.llm.price_lookup import find_price_quote
from cascade.llm.request_body import get_token_limit
from cascade.schemas.observation import Observation
from cascade.utils.summary import SummaryMixin

ASSUMED_OUTPUT_TOKENS = 300
_BYTES_PER_TOKEN = 4


class TokenEstimator:
    """Predicts the token counts of a call from the logged answers to the same prompts file."""

    def __init__(self) -> None:
        self._input_tokens_by_request: dict[str | None, int] = {}
        self._output_token_sums: Counter[str | None] = Counter()  # by model
        self._answer_counts: Counter[str | None] = Counter()

    def add_row(self, row: Observation) -> None:
        if row.prompt_tokens:
            self._input_tokens_by_request[row.request_id] = row.prompt_tokens
        if row.completion_tokens:
            self._output_token_sums[row.requested_model] += row.completion_tokens
            self._answer_counts[row.requested_model] += 1

    def estimate_input_tokens(self, prompt: Prompt) -> float:
        """Return another model's count for `prompt`, or else an estimate from its size."""
        logged_count = self._input_tokens_by_request.get(prompt.request_id)
        content = prompt.messages, prompt.options
        return logged_count or len(msgspec.json.encode(content)) / _BYTES_PER_TOKEN

    def estimate_output_tokens(self, model: str) -> float | None:
        """Return the mean count of `model`'s answers, or else of all answers, or else None."""
        if self._answer_counts[model]:
            return self._output_token_sums[model] / self._answer_counts[model]
        answer_count = self._answer_counts.total()
        return self._output_token_sums.total() / answer_count if answer_count else None


@dataclass(frozen=True, kw_only=True)
class PlannedCalls:
    """The calls to one tier or candidate.

    Attributes
    ----------
    name, model : str
    call_count : int
    dollars : float or None
        The estimated cost without a prompt cache. None if the model has no known price.
    is_output_assumed : bool
        Whether the log had no answer whose length could be used in `dollars`.
    """

    name: str
    model: str
    call_count: int
    dollars: float | None
    is_output_assumed: bool


def estimate_calls(
    config: ProjectConfig, tier: TierConfig, prompts: Sequence[Prompt], estimator: TokenEstimator
) -> PlannedCalls:
    """Return the number of calls that send `prompts` to `tier`, and their estimated cost."""
    output_tokens = estimator.estimate_output_tokens(tier.model)
    dollars = None
    if quote := find_price_quote(tier):
        dollars = 0.0
        for prompt in prompts:
            token_limit = get_token_limit(build_collection_body(config, tier, prompt)) or inf
            dollars += quote.token_prices.compute_cost(
                estimator.estimate_input_tokens(prompt),
                min(output_tokens or ASSUMED_OUTPUT_TOKENS, token_limit),
            )
    return PlannedCalls(
        name=tier.name,
        model=tier.model,
        call_count=len(prompts),
        dollars=dollars,
        is_output_assumed=output_tokens is None,
    )


@dataclass(frozen=True, repr=False)
class CollectionPlan(SummaryMixin):
    """The calls that `collect` will make. `plan_collection` creates it.

    Attributes
    ----------
    calls : tuple of PlannedCalls
        One element for each tier or candidate that will be called.
    """

    calls: tuple[PlannedCalls, ...]

    @property
    def call_count(self) -> int:
        return sum(calls.call_count for calls in self.calls)

    def format_lines(self) -> Iterator[str]:
        if not self.calls:
            yield "No calls to make: the log has every answer."
            return
        costs = [calls.dollars for calls in self.calls if calls.dollars is not None]
        total = f", for {_format_cost(sum(costs))}" if len(costs) == len(self.calls) else ""
        yield f"{self.call_count:,} calls to make{total}."
        for calls in self.calls:
            cost = "no known price" if calls.dollars is None else _format_cost(calls.dollars)
            yield f"{calls.name} ({calls.model}): {calls.call_count:,} calls, {cost}."
        if any(calls.dollars and calls.is_output_assumed for calls in self.calls):
            yield (
                f"This assumes answers of up to {ASSUMED_OUTPUT_TOKENS} tokens. A model that "
                "reasons may write many more."
            )


def _format_cost(dollars: float) -> str:
    return "less than $0.01" if 0 < dollars < 0.01 else f"about ${dollars:,.2f}"
