"""Convert token counts to dollars, at the configured prices or else at the published ones."""

from collections.abc import Callable

from cascade.config.dollars import ModelConfig
from cascade.dollars.oracle.run_store import RunStore
from cascade.llm.price_lookup import PriceQuote, get_price_quote
from cascade.llm.pricing import TokenPrices, Tokens
lazy from cascade.llm.published_prices import PublishedPrice

_QUOTE_FORMAT = 2  # part of the cache key, so that a quote in another format is not found

type PriceSchedule = Callable[[float], TokenPrices]


def compute_call_cost(model: ModelConfig, tokens: Tokens, timestamp: float) -> float:
    """Return the exact cost of one call at `timestamp`, or raise `UnknownPriceError`."""
    return get_price_quote(model, timestamp).token_prices.compute_cost(*tokens)


def create_price_schedule(model: ModelConfig) -> PriceSchedule:
    """Return a function from a time to the prices of `model`, which is fast for adjacent times."""
    if model.has_configured_price:
        configured_prices = get_price_quote(model).token_prices
        return lambda timestamp: configured_prices
    published_price = PublishedPrice(model)
    start_time = end_time = 0.0
    prices: TokenPrices

    def get_prices(timestamp: float) -> TokenPrices:
        nonlocal start_time, end_time, prices
        if not start_time <= timestamp < end_time:
            start_time, end_time = timestamp, published_price.get_expiry_time(timestamp)
            prices = published_price.get_prices(timestamp)
        return prices

    return get_prices


class CostEstimator:
    """Prices predicted token counts at one `timestamp`.

    Published prices are cached in `run_store`, because importing genai-prices is slow.
    """

    def __init__(self, run_store: RunStore, timestamp: float) -> None:
        self._run_store = run_store
        self._timestamp = timestamp
        self._unsaved_quotes: dict[str, tuple[PriceQuote, float]] = {}  # with the expiry time

    def get_quote(self, model: ModelConfig) -> PriceQuote:
        """Return the current prices of `model`, or raise `UnknownPriceError`."""
        if model.has_configured_price:
            return get_price_quote(model)
        cache_key = f"{_QUOTE_FORMAT} {model.price_as} {model.model} {model.address}"
        if cache_key in self._unsaved_quotes:
            return self._unsaved_quotes[cache_key][0]
        if quote := self._run_store.find_quote(cache_key, self._timestamp):
            return quote
        published_price = PublishedPrice(model)
        quote = PriceQuote(published_price.entry_name, published_price.get_prices(self._timestamp))
        self._unsaved_quotes[cache_key] = quote, published_price.get_expiry_time(self._timestamp)
        return quote

    def save_quotes(self) -> None:
        """Cache the quotes that `get_quote` looked up. A dry run omits this, and writes nothing."""
        for cache_key, (quote, expires_at) in self._unsaved_quotes.items():
            self._run_store.save_quote(cache_key, quote, expires_at)

    def estimate_cost(self, model: ModelConfig, tokens: Tokens) -> float:
        return self.get_quote(model).token_prices.compute_cost(*tokens)
