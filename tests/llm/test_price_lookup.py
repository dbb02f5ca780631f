import random
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from genai_prices import Usage, calc_price
from genai_prices.data_snapshot import get_snapshot

from cascade.config.models import ServerConfig
from cascade.llm.price_lookup import find_price_quote, get_price_quote
from cascade.llm.pricing import Tokens, UnknownPriceError


def test_published_prices_give_the_cost_that_genai_prices_computes():
    generator = random.Random(0)
    now = datetime.now(UTC)
    checked_count = 0
    for provider in get_snapshot().providers:
        for model in provider.models[
            :: 1 if provider.id in ("openai", "anthropic", "google") else 9
        ]:
            with suppress(UnknownPriceError):
                server = ServerConfig(model=f"{provider.id}/{model.id}")
                prices = get_price_quote(server, now.timestamp()).token_prices
                for input_count in (900, prices.long_context_start or 1000, 300_000):
                    tokens = Tokens(input_count, *generator.sample(range(400), 3))
                    usage = Usage(
                        input_tokens=tokens.input,
                        output_tokens=tokens.output,
                        cache_read_tokens=tokens.cached,
                        cache_write_tokens=tokens.cache_write,
                    )
                    expected = calc_price(
                        usage, model.id, provider_id=provider.id, genai_request_timestamp=now
                    )
                    assert prices.compute_cost(*tokens) == pytest.approx(
                        float(expected.total_price)
                    )
                checked_count += 1
    assert checked_count > 100


@pytest.mark.parametrize("base_url", ["http://127.0.0.1:8081/v1", "https://llm.example/v1"])
def test_find_price_quote_on_own_server_needs_price_as(base_url):
    assert find_price_quote(ServerConfig(base_url=base_url, model="gpt-4o")) is None
    quote = find_price_quote(ServerConfig(base_url=base_url, model="x", price_as="openai/gpt-4o"))
    assert quote.source == "openai/gpt-4o"
