import msgspec
import numpy as np
import pytest

from cascade.llm.pricing import TokenPrices, Tokens, TokenUsage

PRICES = TokenPrices.from_optional(2, 10, 0.5)


def compute_usage_cost(**usage):
    return PRICES.compute_cost(*Tokens.from_usage(msgspec.convert(usage, TokenUsage)))


@pytest.mark.parametrize("completion_tokens", [None, 10, 900])
def test_usage_bills_reasoning_that_only_the_total_includes(completion_tokens):
    cost = compute_usage_cost(
        prompt_tokens=100, completion_tokens=completion_tokens, total_tokens=1000
    )
    assert cost == pytest.approx(0.0092)


def test_usage_ignores_a_total_below_the_sum():
    cost = compute_usage_cost(prompt_tokens=100, completion_tokens=900, total_tokens=100)
    assert cost == pytest.approx(0.0092)


@pytest.mark.parametrize(
    "cache_counts",
    [
        {"prompt_tokens_details": {"cached_tokens": 200, "cache_write_tokens": 400}},
        {"prompt_tokens_details": {"cached_tokens": 200, "cache_creation_tokens": 400}},
        {"cache_read_input_tokens": 200, "cache_creation_input_tokens": 400},
    ],
)
def test_usage_prices_cache_reads_and_writes(cache_counts):
    cost = compute_usage_cost(prompt_tokens=1000, completion_tokens=0, **cache_counts)
    assert cost == pytest.approx((400 * 2 + 200 * 0.5 + 400 * 2.5) / 1e6)


def test_compute_cost_on_arrays_applies_the_long_context_price_by_call():
    prices = TokenPrices(1, 2, 1, 1, long_context_start=100, long_context=TokenPrices(3, 4, 3, 3))
    costs = prices.compute_cost(np.array([100, 101, np.nan]), np.array([10, 10, 10]))
    np.testing.assert_allclose(costs * 1e6, [120, 343, np.nan])
