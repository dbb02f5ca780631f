"""Compute where the money goes on the test set: in total, and by cost band."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cascade.data.splits import TEST
from cascade.evaluation.segments import Segment, build_segment
from cascade.fitting.result import FitResult
from cascade.stats.confidence_intervals import Estimate, compute_ratio_interval

_BAND_COUNT = 4


class CostComparison(NamedTuple):
    """The mean cost of a test prompt with the router, and with the top tier alone."""

    router: Estimate
    large_model: Estimate


@dataclass(frozen=True)
class CostBand:
    """The test prompts whose call to the top tier costs from `min_cost` to `max_cost`."""

    min_cost: float
    max_cost: float
    baseline_share: float  # of the cost of sending every test prompt to the top tier
    segment: Segment


def compare_costs(result: FitResult) -> CostComparison | None:
    """Return None if there is no test prompt."""
    if result.test.cost is None:
        return None
    costs = result.cost_model.call_costs[-1, result.dataset.split == TEST]
    return CostComparison(result.test.cost, compute_ratio_interval(costs, np.ones(len(costs))))


def compute_cost_bands(result: FitResult) -> list[CostBand]:
    """Return the quartiles of the top tier's cost, cheapest first; none if it is constant."""
    prompts = result.dataset.get_split_indices(TEST)
    costs = result.cost_model.call_costs[-1, prompts]
    if not (len(costs) and np.ptp(costs)):
        return []
    edges = np.quantile(costs, np.arange(1, _BAND_COUNT) / _BAND_COUNT)
    # With an edge at the highest cost, that cost would share a band with lower ones.
    edges[edges == costs.max()] = costs[costs < costs.max()].max()
    band_indices = np.searchsorted(edges, costs)
    return [
        CostBand(
            min_cost=float(costs[mask].min()),
            max_cost=float(costs[mask].max()),
            baseline_share=float(costs[mask].sum() / costs.sum()),
            segment=build_segment(result, str(number), prompts[mask]),
        )
        for number, mask in enumerate(band_indices == np.unique(band_indices)[:, None], 1)
    ]
