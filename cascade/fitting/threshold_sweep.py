"""Apply a sequence of candidate thresholds to a set of prompts, all steps at once."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cascade.fitting.cost_model import CostModel
from cascade.utils.array_types import FloatArray, IntArray

MAX_CANDIDATES = 2000
DROPPED = -1.0  # the threshold of a tier that is never called


class ThresholdSweep:
    """The outcome of each step of a threshold sequence, for one or two gated tiers.

    At each step, a tier keeps the prompts that reach it and whose score is at most its threshold.
    The scores are binned once, so a sum over all steps takes one pass over the prompts.

    Parameters
    ----------
    thresholds : array of shape (step, gated tier)
    scores : array of shape (gated tier, prompt)
        A prompt whose score is NaN is never kept.
    cost_model : CostModel, optional
        The costs of the same prompts. The default is a cost of 1 for every call.
    """

    def __init__(
        self, thresholds: FloatArray, scores: FloatArray, cost_model: CostModel | None = None
    ) -> None:
        self.thresholds = thresholds
        self.prompt_count = scores.shape[1]
        self.cost_model = cost_model or CostModel.from_constants(
            [1.0] * (len(scores) + 1), self.prompt_count
        )
        # A tier's grid is its sorted distinct thresholds. It keeps a prompt at a step if the
        # prompt's bin is at most the step's bin. NaN sorts last, into a bin beyond every step's.
        self._step_bins: list[IntArray] = []
        self._prompt_bins: list[IntArray] = []
        self._bin_counts: list[int] = []
        for tier_thresholds, tier_scores in zip(thresholds.T, scores, strict=True):
            grid, step_bins = np.unique(tier_thresholds, return_inverse=True)
            self._step_bins.append(step_bins)
            self._prompt_bins.append(np.searchsorted(grid, tier_scores))
            self._bin_counts.append(len(grid) + 1)

    def __len__(self) -> int:
        return len(self.thresholds)

    def sum_by_step(self, values: NDArray[Any]) -> FloatArray:
        """Return, for each step, the sum over prompts of `values[serving tier, prompt]`."""
        # Start from the top tier's sum, and add the difference for each prompt that is kept.
        differences = np.subtract(values[:-1], values[-1], dtype=np.float64)
        first_tier_sums = np.bincount(self._prompt_bins[0], differences[0], self._bin_counts[0])
        totals: FloatArray = values[-1].sum() + first_tier_sums.cumsum()[self._step_bins[0]]
        if len(self._prompt_bins) == 2:
            row_count, column_count = self._bin_counts
            flat_bins = self._prompt_bins[0] * column_count + self._prompt_bins[1]
            histogram = np.bincount(flat_bins, differences[1], row_count * column_count)
            cumulative = histogram.reshape(self._bin_counts).cumsum(axis=0).cumsum(axis=1)
            # The second tier serves the prompts that it keeps and that the first tier does not.
            totals += (cumulative[-1] - cumulative)[self._step_bins[0], self._step_bins[1]]
        return totals

    @cached_property
    def served_shares(self) -> FloatArray:
        """The share of prompts that each tier serves, of shape (tier, step)."""
        tier_count = len(self._prompt_bins) + 1
        indicators = np.broadcast_to(
            np.eye(tier_count)[:, :, None], (tier_count, tier_count, self.prompt_count)
        )
        served_counts = np.array([self.sum_by_step(indicator) for indicator in indicators])
        return served_counts / max(self.prompt_count, 1)

    @cached_property
    def kept_share(self) -> FloatArray:
        """By step, the share of prompts that do not reach the top tier."""
        return self.served_shares[:-1].sum(axis=0)

    @cached_property
    def cost(self) -> FloatArray:
        """By step, the mean cost per prompt."""
        call_costs = self.cost_model.call_costs
        tiers = np.arange(len(call_costs))
        # A prompt pays for a tier if that tier or a later one serves it.
        totals = np.array(
            [self.sum_by_step(np.outer(tiers >= tier, call_costs[tier])) for tier in tiers]
        )
        totals[:-1][self.thresholds.T == DROPPED] = 0
        return np.asarray(totals.sum(axis=0) / max(self.prompt_count, 1))

    @cached_property
    def saving(self) -> FloatArray:
        """By step, the saving against always calling the top tier."""
        return (
            self.cost_model.compute_saving(self.cost) if self.prompt_count else np.zeros(len(self))
        )

    @cached_property
    def first_serving_steps(self) -> IntArray:
        """The first step at which a tier serves a prompt, of shape (gated tier, prompt).

        It is `len(self)` if the tier serves the prompt at no step.
        """
        highest_bins = np.maximum.accumulate(self._step_bins[0])
        first_tier_steps = np.searchsorted(highest_bins, self._prompt_bins[0])
        if len(self._prompt_bins) == 1:
            return first_tier_steps[None]
        step_by_bins = np.full(self._bin_counts, len(self))
        for step in reversed(range(len(self))):
            step_by_bins[self._step_bins[0][step] + 1 :, : self._step_bins[1][step] + 1] = step
        second_tier_steps = step_by_bins[self._prompt_bins[0], self._prompt_bins[1]]
        return np.array([first_tier_steps, second_tier_steps])
