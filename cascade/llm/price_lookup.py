"""Find a model's prices: those in its table in the config, or else the published ones."""

from contextlib import suppress
from time import time

from msgspec import Struct

from cascade.config.models import ServerConfig
from cascade.llm.pricing import TokenPrices, UnknownPriceError
lazy from cascade.llm.published_prices import PublishedPrice

CONFIG_SOURCE = "config"


class PriceQuote(Struct, frozen=True):
    """A model's prices, and where they come from."""

    source: str  # CONFIG_SOURCE, or the "provider/model" in genai-prices
    token_prices: TokenPrices


def get_price_quote(server: ServerConfig, timestamp: float | None = None) -> PriceQuote:
    """Return the prices of `server`'s model at `timestamp` (default: now).

    Published prices apply only if `base_url` is empty or is a provider's, or if `price_as` is set.
    Raise `UnknownPriceError` if there are none.
    """
    if not server.has_configured_price:
        published_price = PublishedPrice(server)
        prices = published_price.get_prices(time() if timestamp is None else timestamp)
        return PriceQuote(published_price.entry_name, prices)
    configured_prices = TokenPrices.from_optional(
        server.price_input, server.price_output, server.price_cached, server.price_cache_write
    )
    if configured_prices is None:
        raise UnknownPriceError(server.model, "only one of price_input and price_output is set")
    return PriceQuote(CONFIG_SOURCE, configured_prices)


def find_price_quote(server: ServerConfig) -> PriceQuote | None:
    """Return `get_price_quote(server)`, or None if the price is unknown.

    For a model that is known only by name, pass `ServerConfig(model=name)`.
    """
    if server.is_loopback and not (server.has_configured_price or server.price_as):
        return None  # This avoids importing genai-prices, which takes 0.2 seconds.
    with suppress(UnknownPriceError):
        return get_price_quote(server)
    return None
