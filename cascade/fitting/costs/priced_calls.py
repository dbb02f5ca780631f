"""Price each call of a dataset from its token counts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from cascade.config.fit import FitOptions
from cascade.config.fit_prices import VERIFIER_ROLE
from cascade.data.splits import CAL, VAL
from cascade.fitting.call_records import CallRecords, read_tier_calls
from cascade.fitting.cost_model import CostModel
from cascade.fitting.costs.call_plan import CallPlan
from cascade.fitting.costs.price_selection import select_prices
from cascade.fitting.dataset import UNUSED, FitDataset
from cascade.llm.pricing import TokenPrices
from cascade.utils.array_types import FloatArray
from cascade.utils.diagnostics import Diagnostic
lazy from cascade.fitting.costs import diagnostics

# The proportions of most providers' price lists. They weight a cost per call.
RELATIVE_PRICES = TokenPrices(input=1.0, output=4.0, cached=0.25, cache_write=1.25)


class PricedCalls:
    """The cost of each prompt at each tier, in dollars or in the unit of `options.c_large`.

    A prompt that recurs has the mean cost of its requests. A call without token counts has the
    mean counts of its model. A cost per call is the mean within each split, so that no cost on
    the calibration set depends on another split.

    Attributes
    ----------
    is_in_dollars : bool
    price_by_role : dict of str to TokenPrices
        The prices that are known, whether or not they apply.

    Raises
    ------
    UsageError
        If a tier has neither a price nor a cost per call.
    """

    def __init__(self, dataset: FitDataset, options: FitOptions) -> None:
        self._dataset, self._options = dataset, options
        self._roles = options.roles
        self._records = dict(zip(self._roles, read_tier_calls(dataset.tier_pairs), strict=True))
        model_by_role = dict(zip(self._roles, dataset.models, strict=True))
        if options.verifier and dataset.verifier_calls:
            model_by_role[VERIFIER_ROLE], self._records[VERIFIER_ROLE] = dataset.verifier_calls
        self._is_counted = {role: calls.get_counted_mask() for role, calls in self._records.items()}
        counted_share = min(self._is_counted[role].mean() for role in self._roles)
        self.price_by_role, self.is_in_dollars, self._lacks_counts = select_prices(
            options, model_by_role, counted_share
        )

    @cached_property
    def call_costs(self) -> FloatArray:
        """The cost of one whole call, of shape (tier, prompt)."""
        return np.array([self.compute_tier_costs(tier) for tier in range(len(self._roles))])

    @cached_property
    def verifier_costs(self) -> FloatArray:
        """The cost of a call to the verifier, of shape (prompt,). The fit must have a verifier."""
        small_role = self._roles[0]
        role = VERIFIER_ROLE if self._is_counted[VERIFIER_ROLE].any() else small_role
        prices = self.price_by_role.get(VERIFIER_ROLE)
        if self.is_in_dollars:
            costs = self._price_requests(role, prices or self.price_by_role[small_role])
            return self._average_repeats(costs)
        ratios: float | FloatArray = 1.0
        if self._is_counted[small_role].any():
            small_prices = self.price_by_role.get(small_role)
            if not self._has_verifier_price:
                prices = small_prices = RELATIVE_PRICES
            assert prices and small_prices
            small_means = self._average_splits(self._price_requests(small_role, small_prices))
            ratios = self._average_repeats(self._price_requests(role, prices)) / small_means
        return np.broadcast_to(self._options.costs[0] * ratios, len(self._dataset))

    @cached_property
    def mean_costs(self) -> tuple[float, ...]:
        """The mean cost of a whole call to each tier, over all requests."""
        if not self.is_in_dollars:
            return self._options.costs
        means = np.average(self.call_costs, axis=1, weights=self._dataset.request_counts)
        return tuple(means.tolist())

    def compute_tier_costs(self, tier: int, token_cap: int | None = None) -> FloatArray:
        """Return the cost of each prompt at `tier` if calls end at `token_cap` output tokens."""
        role = self._roles[tier]
        if self.is_in_dollars:
            costs = self._price_requests(role, self.price_by_role[role], token_cap)
            return self._average_repeats(costs)
        mean_cost = self._options.costs[tier]
        if not self._is_weighted(role):
            return np.full(len(self._dataset), mean_cost)
        weights = self._average_repeats(self._price_requests(role, RELATIVE_PRICES, token_cap))
        mean_weights = self._average_splits(self._price_requests(role, RELATIVE_PRICES))
        return mean_cost * weights / mean_weights

    def build_cost_model(self, plans: Sequence[CallPlan] = ()) -> CostModel:
        """Return the costs of all prompts with one plan per gated tier, or else whole calls."""
        costs = self.call_costs.copy()
        for tier, plan in enumerate(plans):
            if plan.token_cap is not None:
                costs[tier] = self.compute_tier_costs(tier, plan.token_cap)
            if plan.has_verifier:
                costs[tier] += self.verifier_costs
            if plan.is_skipped is not None:
                costs[tier, plan.is_skipped] = 0
        return CostModel(costs)

    def get_effective_prices(self, role: str) -> TokenPrices:
        """Return the prices that give the cost of any call in the unit of this fit.

        `role` is one of `options.roles`, or "verifier". The monitor prices live calls with them.
        """
        if self.is_in_dollars:
            return self.price_by_role.get(role) or self.price_by_role[self._roles[0]]
        if role == VERIFIER_ROLE:
            mean_cost = float(np.average(self.verifier_costs, weights=self._dataset.request_counts))
        else:
            mean_cost = self._options.costs[self._roles.index(role)]
        if not self._is_counted[role].any():
            return TokenPrices(0.0, 0.0, 0.0, 0.0, per_call=mean_cost)
        prices = RELATIVE_PRICES
        scale = mean_cost / float(self._price_requests(role, prices).mean())
        values = prices.input, prices.output, prices.cached, prices.cache_write
        return TokenPrices(*(scale * value for value in values))  # type: ignore[arg-type]

    def record_prices(self) -> FitOptions:
        """Return the options with the prices that apply, so that they give these costs for good."""
        if self.is_in_dollars or self._options.verifier:
            return replace(self._options, prices=self.price_by_role or None)  # type: ignore[arg-type]
        return self._options if self._lacks_counts else replace(self._options, prices=None)

    def iter_diagnostics(self) -> Iterator[Diagnostic]:
        """Yield where the costs come from, and which calls have no token counts."""
        if self.is_in_dollars:
            mean_costs = tuple(zip(self._roles, self.mean_costs, strict=True))
            yield diagnostics.CostsFromPrices(mean_costs, self._options.has_call_costs)
        elif self._lacks_counts:
            yield diagnostics.PricesWithoutCounts()
        elif any(map(self._is_weighted, self._roles)):
            yield diagnostics.CostsWeightedByTokens(RELATIVE_PRICES.output)
        if self._options.budget is not None and not self._is_counted[self._roles[-1]].any():
            yield diagnostics.BudgetWithoutCounts()
        if any(is_counted.any() for is_counted in self._is_counted.values()):
            for role, is_counted in self._is_counted.items():
                if uncounted := int((~is_counted).sum()):
                    yield diagnostics.UncountedCalls(role, uncounted, len(is_counted))
        if VERIFIER_ROLE in self._records and not self._has_verifier_price:
            yield diagnostics.VerifierWithoutPrice()

    @property
    def _has_verifier_price(self) -> bool:
        """Whether the verifier's cost is known in the unit of this fit."""
        small_prices = self.price_by_role.get(self._roles[0])
        has_unit = self.is_in_dollars or bool(small_prices and small_prices.output)
        return has_unit and VERIFIER_ROLE in self.price_by_role

    def _is_weighted(self, role: str) -> bool:
        """Return whether the calls to `role` differ in their token counts."""
        is_counted = self._is_counted[role]
        counts = self._records[role][:-1]
        return bool(is_counted.any() and any(np.ptp(values[is_counted]) for values in counts))

    def _price_requests(
        self, role: str, prices: TokenPrices, token_cap: int | None = None
    ) -> FloatArray:
        """Return the cost of each request's call to `role`, of which at least one is counted."""
        calls: CallRecords = self._records[role]
        output_tokens = calls.output_tokens
        if token_cap is not None:
            output_tokens = np.minimum(output_tokens, token_cap)
        costs: FloatArray = prices.compute_cost(
            calls.input_tokens, output_tokens, calls.cached_tokens, calls.cache_write_tokens
        )
        is_counted = self._is_counted[role]
        if not is_counted.all():
            is_sample = is_counted & (self._dataset.split == CAL)[self._dataset.prompt_by_request]
            costs[~is_counted] = costs[is_sample if is_sample.any() else is_counted].mean()
        return costs

    def _average_repeats(self, request_costs: FloatArray) -> FloatArray:
        dataset = self._dataset
        return np.bincount(dataset.prompt_by_request, request_costs) / dataset.request_counts

    def _average_splits(self, request_costs: FloatArray) -> FloatArray:
        """Return, for each prompt, the mean of `request_costs` over the requests of its split."""
        dataset = self._dataset
        splits = np.where(dataset.split == UNUSED, VAL, dataset.split)
        request_splits = splits[dataset.prompt_by_request]
        sums, counts = np.bincount(request_splits, request_costs), np.bincount(request_splits)
        return sums[splits] / counts[splits]
