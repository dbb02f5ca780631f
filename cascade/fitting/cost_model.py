"""The cost of serving requests with a cascade."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from cascade.utils.array_types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True, eq=False, repr=False)
class CostModel:
    """Sequential costs: a request pays for every tier up to the one that serves it.

    A dropped tier is never called and costs nothing. Savings are relative to the baseline, which
    sends the same prompts to the top tier alone.

    Attributes
    ----------
    call_costs : array of shape (tier, prompt)
        What a prompt pays on reaching each tier, including that tier's verifier.
    """

    call_costs: FloatArray

    @classmethod
    def from_constants(cls, costs: Sequence[float], prompt_count: int) -> Self:
        """Return a model in which every call to a tier has that tier's element of `costs`."""
        return cls(np.broadcast_to(np.array(costs, float)[:, None], (len(costs), prompt_count)))

    def select_prompts(self, prompts: IntArray | BoolArray | slice) -> Self:
        return type(self)(self.call_costs[:, prompts])

    @cached_property
    def baseline_cost(self) -> float:
        """The mean cost of a call to the top tier; NaN if there is no prompt."""
        top_costs = self.call_costs[-1]
        if not len(top_costs):
            return np.nan
        return float(top_costs.mean() if np.ptp(top_costs) else top_costs[0])  # exact if constant

    def compute_relative_cost[Cost: (float, FloatArray)](self, cost: Cost) -> Cost:
        """Return the mean cost `cost` as a proportion of the baseline cost."""
        return cost / self.baseline_cost

    def compute_saving[Cost: (float, FloatArray)](self, cost: Cost) -> Cost:
        """Return the proportion of the baseline cost that is saved; negative if `cost` is more."""
        return 1 - self.compute_relative_cost(cost)

    def compute_serving_costs(self, is_dropped: Sequence[bool] | None = None) -> FloatArray:
        """Return the cost of a prompt by the tier that serves it, of shape (tier, prompt).

        `is_dropped` is by gated tier. By default, no tier is dropped.
        """
        is_called = True if is_dropped is None else ~np.array([*is_dropped, False])[:, None]
        return np.cumsum(self.call_costs * is_called, axis=0, dtype=np.float64)
