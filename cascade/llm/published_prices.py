"""Look up prices in genai-prices by exact provider and model ID.

Prefix and pattern matches are rejected, because they also match other models.
"""

from datetime import UTC, datetime
from decimal import Decimal

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import (
    ClauseEquals,
    ClauseOr,
    MatchLogic,
    ModelInfo,
    ModelPrice,
    Provider,
    TieredPrices,
    TimeOfDateConstraint,
)

from cascade.config.models import ServerConfig
from cascade.llm.model_names import normalize_model_name
from cascade.llm.pricing import TokenPrices, UnknownPriceError

_TIME_OF_DAY_TTL_SECONDS = 15 * 60
_DAILY_TTL_SECONDS = 24 * 60 * 60


class PublishedPrice:
    """The entry of `model` in genai-prices. Raises `UnknownPriceError` if there is none."""

    def __init__(self, model: ServerConfig) -> None:
        self._model_name = model.model
        provider, self._entry = _find_entry(model)
        self.entry_name = f"{provider.id}/{self._entry.id}"

    def get_prices(self, timestamp: float) -> TokenPrices:
        """Return the prices that apply at `timestamp`."""
        prices = self._entry.get_prices(datetime.fromtimestamp(timestamp, UTC))
        if not (prices.input_mtok and prices.output_mtok):
            cause = f"genai-prices lists {self.entry_name} at $0"
            raise UnknownPriceError(self._model_name, cause)
        return _convert_prices(prices, min_input_tokens=0)

    def get_expiry_time(self, timestamp: float) -> float:
        """Return the end of the UTC day, or of the quarter hour if prices vary by time of day."""
        prices = self._entry.prices
        varies_by_time_of_day = isinstance(prices, list) and any(
            isinstance(price.constraint, TimeOfDateConstraint) for price in prices
        )
        period_seconds = _TIME_OF_DAY_TTL_SECONDS if varies_by_time_of_day else _DAILY_TTL_SECONDS
        return (timestamp // period_seconds + 1) * period_seconds


def _convert_prices(prices: ModelPrice, min_input_tokens: int) -> TokenPrices:
    """Return the prices of the calls with at least `min_input_tokens` input tokens."""
    listed_prices = (
        prices.input_mtok,
        prices.output_mtok,
        prices.input_mtok if prices.cache_read_mtok is None else prices.cache_read_mtok,
        prices.input_mtok if prices.cache_write_mtok is None else prices.cache_write_mtok,
    )
    input_price, output_price, cached_price, cache_write_price = (
        _select_tier_price(price, min_input_tokens) for price in listed_prices
    )
    starts = [
        tier.start
        for price in listed_prices
        if isinstance(price, TieredPrices)
        for tier in price.tiers
        if tier.start >= min_input_tokens
    ]
    return TokenPrices(
        input=input_price,
        output=output_price,
        cached=cached_price,
        cache_write=cache_write_price,
        per_call=_select_tier_price(prices.requests_kcount, min_input_tokens) / 1000,
        long_context_start=min(starts, default=0),
        long_context=_convert_prices(prices, min(starts) + 1) if starts else None,
    )


def _select_tier_price(price: Decimal | TieredPrices | None, input_tokens: int) -> float:
    if not isinstance(price, TieredPrices):
        return float(price or 0)
    reached_prices = [tier.price for tier in price.tiers if input_tokens > tier.start]
    return float(reached_prices[-1] if reached_prices else price.base)


def _find_entry(model: ServerConfig) -> tuple[Provider, ModelInfo]:
    snapshot = get_snapshot()
    name = (model.price_as or model.model).lower()
    provider_id = url = None
    if model.base_url and not model.price_as:
        url = model.address
        try:
            snapshot.find_provider(None, None, url)
        except LookupError:
            cause = f"{url} is not a provider that publishes prices"
            raise UnknownPriceError(model.model, cause) from None
    elif "/" in name:
        provider_id, name = name.split("/", 1)
    try:
        provider, entry = snapshot.find_provider_model(name, None, provider_id, url)
    except LookupError:
        raise UnknownPriceError(model.model, f"genai-prices does not list {name}") from None
    exact_names = [entry.id, *_list_exact_names(entry.match)]
    if normalize_model_name(name) not in map(normalize_model_name, exact_names):
        cause = f"genai-prices lists only a model with a similar name, {provider.id}/{entry.id}"
        raise UnknownPriceError(model.model, cause)
    return provider, entry


def _list_exact_names(match: MatchLogic) -> list[str]:
    """Return the names in the equality clauses of `match`, ignoring prefixes and patterns."""
    if isinstance(match, ClauseOr):
        return [name for clause in match.or_ for name in _list_exact_names(clause)]
    return [match.equals] if isinstance(match, ClauseEquals) else []
