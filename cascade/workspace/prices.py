"""Find the `prices` option of a fit in the tables of the config's tiers and candidates."""

from collections.abc import Mapping
from typing import Any

from cascade.config.fit_prices import TIER_ROLES, VERIFIER_ROLE
from cascade.config.loader import ProjectConfig
from cascade.config.models import ServerConfig
from cascade.config.stages import BOTH_STAGES
from cascade.llm.model_names import is_same_model
lazy from cascade.llm.price_lookup import find_price_quote
lazy from cascade.llm.pricing import TokenPrices


def find_tier_prices(config: ProjectConfig, options: Mapping[str, Any]) -> dict[str, TokenPrices]:
    """Return the configured or published prices of the models that `options` selects, by role."""
    server_by_role: dict[str, ServerConfig]
    if options["stage"] == BOTH_STAGES:
        tiers = config.tiers if len(config.tiers) == len(TIER_ROLES) else []
        server_by_role = dict(zip(TIER_ROLES, tiers, strict=False))
    else:
        stages = [tier.stage for tier in config.tiers]
        start = stages.index(options["stage"]) if options["stage"] in stages else len(stages)
        server_by_role = dict(zip(TIER_ROLES[::2], config.tiers[start:], strict=False))
    if verifier := config.candidates.get(options.get("verifier", "")):
        server_by_role[VERIFIER_ROLE] = verifier
    return find_role_prices(
        {
            role: server
            for role, server in server_by_role.items()
            if is_same_model(options.get(f"{role}_model", server.model), server.model)
        }
    )


def find_role_prices(server_by_role: Mapping[str, ServerConfig]) -> dict[str, TokenPrices]:
    """Return the configured or published prices of those models that have any, by role."""
    quotes = {role: find_price_quote(server) for role, server in server_by_role.items()}
    return {role: quote.token_prices for role, quote in quotes.items() if quote}
