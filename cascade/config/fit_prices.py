"""The `prices` option of a fit: the token prices of each model, by its role in the cascade."""

import math
from collections.abc import Mapping
from typing import Any

lazy import msgspec

from cascade.errors import UsageError

TIER_ROLES = ("small", "middle", "large")
VERIFIER_ROLE = "verifier"
_ROLES = (*TIER_ROLES, VERIFIER_ROLE)
_LONG_CONTEXT_KEY = "long_context"
_NUMBER_KEYS = ("input", "output", "cached", "cache_write", "per_call", "long_context_start")

# The values have the JSON form of `TokenPrices`, in which the cache prices may be omitted.
type PriceTable = Mapping[str, Mapping[str, Any]]


def parse_prices(value: Any) -> PriceTable:
    """Return an immutable copy of `value`, or raise `UsageError` if it is invalid.

    A model's prices are a mapping or a `TokenPrices`.
    """
    if not isinstance(value, Mapping) or value.keys() - _ROLES:
        raise UsageError(
            f"prices must be a mapping whose keys are among {', '.join(_ROLES)}; got {value!r}."
        )
    return frozendict({role: _parse_model_prices(role, prices) for role, prices in value.items()})


def _parse_model_prices(role: str, value: Any) -> Mapping[str, Any]:
    if isinstance(value, msgspec.Struct):
        value = msgspec.to_builtins(value)
    prices = dict(value) if isinstance(value, Mapping) else {}
    long_context = prices.pop(_LONG_CONTEXT_KEY, None)
    are_numbers = all(
        key in _NUMBER_KEYS and type(price) in (int, float) and 0 <= price < math.inf
        for key, price in prices.items()
    )
    if not (are_numbers and prices.keys() >= {"input", "output"}):
        raise UsageError(
            f"prices must have input and output, and may have cached and cache_write, in dollars "
            f"per million tokens, for {role!r}; got {value!r}."
        )
    if long_context is not None:
        prices[_LONG_CONTEXT_KEY] = _parse_model_prices(role, long_context)
    return frozendict(prices)
