"""Limit the default sample rate, so that shadow calls spend at most half of the saving."""

from collections.abc import Sequence

from cascade.config.loader import ProjectConfig
from cascade.gate.tiers.chain import GatedTier, Tier
from cascade.gate.trace import RoutingTrace
from cascade.llm.pricing import TokenPrices, Tokens
from cascade.utils.rate_limited_logger import RateLimitedLogger

MAX_SAVING_SHARE = 0.5
_DECAY = 0.999  # the totals cover about the last 1,000 requests
_MIN_REQUESTS_FOR_WARNING = 100
# These stand in for an unknown cost ratio of a small call to a large one, and for unknown counts.
_ASSUMED_COST_RATIO = 0.5
_ASSUMED_TOKENS = Tokens(input=1000, output=100)


class ShadowBudget:
    """Estimates, from recent requests, the saving and the cost of sampling all of them.

    The rate depends on earlier requests only, and changes slowly, so the sample stays random.
    `initial_rate` applies until a request could have had a shadow call.
    """

    def __init__(
        self,
        config: ProjectConfig,
        gated_tiers: Sequence[GatedTier],
        sampled_tiers: Sequence[Tier],
        top_tier: Tier,
        initial_rate: float,
    ) -> None:
        self._table_name = f"[{config.table_prefix}serving]"
        self._top_name = top_tier.client.name
        self._prices = _select_prices(config, gated_tiers, [*sampled_tiers, top_tier])
        self._sampled_names = {tier.client.name for tier in sampled_tiers}
        self._initial_rate = initial_rate
        self._saving = self._sampling_cost = 0.0
        self._top_cost = 0.0
        self._top_call_count = self._request_count = 0
        self._logger = RateLimitedLogger()

    def compute_max_sample_rate(self) -> float:
        if not self._sampling_cost:
            return self._initial_rate
        sample_rate = MAX_SAVING_SHARE * self._saving / self._sampling_cost
        if sample_rate < self._initial_rate and self._request_count >= _MIN_REQUESTS_FOR_WARNING:
            self._logger.log_warning(
                "limited",
                f"Fewer than {self._initial_rate:.0%} of requests are sampled, because the cascade "
                "saves too little to pay for their shadow calls. Fit again, or set sample_rate "
                f"under {self._table_name} to sample at any cost.",
            )
        return max(sample_rate, 0.0)

    def record_request(self, trace: RoutingTrace) -> None:
        """Add an answered request. A call that it did not make has the served answer's counts."""
        prices = self._prices
        served_tokens = Tokens.from_usage(trace.steps[-1].usage) or _ASSUMED_TOKENS
        baseline_cost = prices[self._top_name].compute_cost(*served_tokens)
        if trace.tier == self._top_name:
            self._top_cost += baseline_cost
            self._top_call_count += 1
        elif self._top_call_count:  # a small model that reasons writes more than the large one
            baseline_cost = min(baseline_cost, self._top_cost / self._top_call_count)
        saving, uncalled_names = baseline_cost, set(self._sampled_names)
        for call in trace.steps:
            tokens = Tokens.from_usage(call.usage) or served_tokens
            saving -= prices[call.tier].compute_cost(*tokens)
            uncalled_names.discard(call.tier)
        self._saving = _DECAY * self._saving + saving
        self._sampling_cost *= _DECAY
        for name in uncalled_names:
            self._sampling_cost += prices[name].compute_cost(*served_tokens)
        self._request_count += 1


def _select_prices(
    config: ProjectConfig, gated_tiers: Sequence[GatedTier], tiers: Sequence[Tier]
) -> dict[str, TokenPrices]:
    """Return the prices of `tiers` by label, or costs per call unless all of them have a price."""
    prices = {tier.client.name: tier.client.prices for tier in tiers if tier.client.prices}
    if all(tier.client.prices for tier in tiers):
        return prices
    ratios = {tier.client.name: _get_cost_ratio(config, tier) for tier in gated_tiers}
    ratios[tiers[-1].client.name] = 1.0
    verifier_ratio = ratios[gated_tiers[0].client.name]
    return {
        tier.client.name: TokenPrices(0, 0, 0, 0, ratios.get(tier.client.name, verifier_ratio))
        for tier in tiers
    }


def _get_cost_ratio(config: ProjectConfig, tier: GatedTier) -> float:
    """Return the mean cost of a call to `tier`, relative to a call to the tier above it."""
    if router := tier.policy.router:
        return router.c_small / router.c_large
    small_cost, large_cost = config.fit.get("c_small"), config.fit.get("c_large")
    return small_cost / large_cost if small_cost and large_cost else _ASSUMED_COST_RATIO
