"""Decide whether a fit's costs come from prices or from costs per call, and find the prices."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

from msgspec.structs import replace

from cascade.config.fit import FitOptions
from cascade.config.fit_prices import VERIFIER_ROLE
from cascade.config.models import ServerConfig
from cascade.errors import UsageError
from cascade.llm.price_lookup import find_price_quote
from cascade.llm.pricing import TokenPrices

# With fewer counted calls, the user's own mean cost is the better estimate.
_MIN_COUNTED_SHARE = 0.5
_PRICE_KEYS = ("input", "output", "cached", "cache_write")


class PriceSelection(NamedTuple):
    """The known prices by role, and whether they determine the cost of every tier."""

    price_by_role: dict[str, TokenPrices]
    is_in_dollars: bool
    lacks_counts: bool = False


def select_prices(
    options: FitOptions, model_by_role: Mapping[str, str | None], counted_share: float
) -> PriceSelection:
    """Return the prices of a fit. Raise `UsageError` if it has neither prices nor costs per call.

    `counted_share` is the lowest share of calls with token counts among the tiers.
    """
    prices = {
        role: _convert_prices(values)
        for role, values in (options.prices or {}).items()
        if role in model_by_role
    }
    if options.has_call_costs:
        # A budget is in the unit of the costs per call that accompany it.
        are_priced = prices.keys() >= set(options.roles) and options.budget is None
        has_counts = counted_share >= _MIN_COUNTED_SHARE
        is_in_dollars = are_priced and has_counts and _is_paid(prices[options.roles[-1]])
        return PriceSelection(prices, is_in_dollars, are_priced and not has_counts)

    for role, model in model_by_role.items():
        if role not in prices and model and (published := _find_published_prices(model)):
            prices[role] = published
    if unpriced := [role for role in model_by_role if role not in (*prices, VERIFIER_ROLE)]:
        model = model_by_role[unpriced[0]] or "unnamed"
        cause = f"the {unpriced[0]} model ({model}) has no published price"
        fix = "Set price_input and price_output in its tier's table"
    elif not counted_share:
        cause = "the pairs have no token counts"
        fix = "Run `cascade pair` again to add the counts that the log has"
    elif not _is_paid(prices[options.roles[-1]]):
        cause, fix = "the large model's prices are 0", "Correct them"
    else:
        return PriceSelection(prices, is_in_dollars=True)
    names = " and ".join(f"c_{role}" for role in options.roles)
    raise UsageError(
        f"The cost of a call is unknown, because {cause}. {fix}, or set {names}, the mean cost of "
        "a call in any one unit, as arguments or under [fit]."
    )


def _convert_prices(values: Mapping[str, Any]) -> TokenPrices:
    prices = TokenPrices.from_optional(*map(values.get, _PRICE_KEYS))
    assert prices is not None
    long_context = values.get("long_context")
    return replace(
        prices, **{**values, "long_context": long_context and _convert_prices(long_context)}
    )


def _is_paid(prices: TokenPrices) -> bool:
    return bool(prices.input or prices.output or prices.per_call)


@cache
def _find_published_prices(model: str) -> TokenPrices | None:
    quote = find_price_quote(ServerConfig(model=model))
    return quote.token_prices if quote else None
