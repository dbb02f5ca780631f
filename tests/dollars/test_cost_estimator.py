from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from helpers.dollars import TASK, UNUSED_URL, format_model_table

from cascade.config.dollars import ModelConfig
from cascade.dollars import Call, Tokens
from cascade.dollars.cost_estimator import compute_call_cost
from cascade.llm.pricing import UnknownPriceError

REQUEST_TIME = datetime(2026, 9, 1, 12, tzinfo=UTC)


def compute_published_cost(model, provider, tokens, request_time=REQUEST_TIME):
    usage = Usage(
        input_tokens=tokens.input, output_tokens=tokens.output, cache_read_tokens=tokens.cached
    )
    price = calc_price(usage, model, provider_id=provider, genai_request_timestamp=request_time)
    return float(price.total_price)


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "claude-haiku-4-5"},
        {"model": "anthropic/claude-haiku-4.5"},
        {"model": "claude-haiku-4-5-20251001", "base_url": "https://api.anthropic.com/v1"},
        {"model": "alias", "base_url": UNUSED_URL, "price_as": "anthropic/claude-haiku-4-5"},
        {"model": "own", "price_input": 1, "price_output": 5, "price_cached": 0.1},
    ],
)
def test_call_cost_prices_input_output_and_cache_separately(fields):
    tokens = Tokens(10_000, 100, 9000)
    cost = compute_call_cost(ModelConfig(**fields), tokens, REQUEST_TIME.timestamp())
    assert cost == pytest.approx(0.0019 + 0.0005)


@pytest.mark.parametrize(
    "fields",
    [
        {"model": "llama3:8b"},
        {"model": "ollama/llama3"},
        {"model": "deepseek-r1:7b"},
        {"model": "claude-opus-4-5-distill-qwen:7b"},
        {"model": "gpt-4o", "base_url": UNUSED_URL},
        {"model": "openai/gpt-4o", "base_url": UNUSED_URL},
        {"model": "text-embedding-3-small"},
        {"model": "gpt-4o", "price_input": 1},
    ],
)
def test_call_cost_raises_without_exact_price(fields):
    with pytest.raises(UnknownPriceError, match="price_input and price_output"):
        compute_call_cost(ModelConfig(**fields), Tokens(10, 10), REQUEST_TIME.timestamp())


def test_route_with_unknown_price_stores_nothing(cli):
    cli.write_config(format_model_table("llama3:8b", None) + format_model_table("large", 5, 2))
    assert "llama3:8b: no price" in cli.run_command("route", TASK, exit_code=3)
    assert not cli.oracle_path.exists()


def test_route_accepts_zero_price(cli):
    cli.write_config(format_model_table("llama3:8b", 0))
    assert cli.run_json("route", TASK)["estimated_cost"] == 0


@pytest.mark.parametrize("tokens", [Tokens(9000, 70, 4000), Tokens(200_001, 10)])
def test_estimate_and_cost_match_genai_prices_in_each_price_tier(cli, tokens):
    model_table = format_model_table("claude-sonnet-4-5", None)
    router = cli.create_router(model_table, clock=REQUEST_TIME.timestamp)
    run = router.finish(router.route(TASK).number, [Call("claude-sonnet-4-5-20250929", tokens)])
    expected = pytest.approx(compute_published_cost("claude-sonnet-4-5", "anthropic", tokens))
    assert (run.model, run.cost) == ("claude-sonnet-4-5", expected)
    assert router.route(TASK).chosen.cost == expected


def test_cached_quote_expires_when_price_varies_by_time_of_day(cli):
    now = datetime(2025, 6, 1, 16, 20, tzinfo=UTC)
    model_table = format_model_table("deepseek/deepseek-chat", None)
    router = cli.create_router(model_table, clock=lambda: now.timestamp())
    costs = set()
    for minute in (20, 31):
        now = now.replace(minute=minute)
        chosen = router.route(TASK).chosen
        tokens = chosen.token_estimate.tokens
        expected = compute_published_cost("deepseek-chat", "deepseek", tokens, now)
        assert chosen.cost == pytest.approx(expected)
        costs.add(chosen.cost)
    assert len(costs) == 2
