"""Predict the token counts of a task on one candidate."""

from math import ceil
from typing import Literal, NamedTuple

from cascade.dollars.oracle.aggregates import RunAggregate
from cascade.llm.pricing import Tokens

_CHARACTERS_PER_TOKEN = 4
_MIN_RUNS_FOR_REGRESSION = 5


class TokenEstimate(NamedTuple):
    tokens: Tokens
    source: Literal["measured", "measured total, prior split", "prior from other models", "prior"]


def estimate_tokens(
    task_length: int,
    candidate_aggregate: RunAggregate,
    category_aggregate: RunAggregate,
    prior_output_tokens: int,
) -> TokenEstimate:
    """Predict from the candidate's runs, or else all runs in the category, or else the prior.

    The category comes before the prior so that an unmeasured candidate cannot appear cheaper than
    a measured one only because the prior is too low.
    """
    if candidate_aggregate.measured_count:
        return TokenEstimate(
            _predict_tokens(task_length, candidate_aggregate),
            "measured total, prior split" if candidate_aggregate.split_count else "measured",
        )
    if category_aggregate.measured_count:
        tokens = _predict_tokens(task_length, category_aggregate)
        return TokenEstimate(tokens, "prior from other models")
    input_tokens = ceil(task_length / _CHARACTERS_PER_TOKEN)
    return TokenEstimate(Tokens(input_tokens, prior_output_tokens), "prior")


def _predict_tokens(task_length: int, aggregate: RunAggregate) -> Tokens:
    """Return the mean counts, with the input adjusted by least squares on `task_length`."""
    run_count = aggregate.measured_count
    mean_length = aggregate.length_sum / run_count
    sum_of_squares = aggregate.squared_length_sum - aggregate.length_sum * mean_length
    slope = 0.0
    if run_count >= _MIN_RUNS_FOR_REGRESSION and sum_of_squares >= 1:
        sum_of_products = (
            aggregate.length_input_product_sum - aggregate.input_token_sum * mean_length
        )
        # A slope above one token per character is noise, which a long task would amplify.
        slope = min(1.0, max(0.0, sum_of_products / sum_of_squares))
    mean_input_tokens = aggregate.input_token_sum / run_count
    input_tokens = max(0, round(mean_input_tokens + slope * (task_length - mean_length)))
    return Tokens(
        input=input_tokens,
        output=round(aggregate.output_token_sum / run_count),
        cached=min(input_tokens, round(aggregate.cached_token_sum / run_count)),
    )
