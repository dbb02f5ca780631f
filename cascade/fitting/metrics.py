"""Measure a fitted router. Nothing that is computed here influences the choice of threshold.

The field names of `EvaluationMetrics` and `ValidationMetrics` are stored keys: `fit.test` and
`fit.validation` in a router file, and the output of `cascade fit --json`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cascade.config.targets import MaxLoss, MinAccuracy, Target
from cascade.fitting.cost_model import CostModel
from cascade.fitting.dataset import FitDataset
from cascade.stats.confidence_intervals import (
    Estimate,
    compute_bounded_mean_interval,
    compute_ratio_interval,
    compute_tango_interval,
    compute_wilson_interval,
)
from cascade.utils.array_types import FloatArray, IntArray


@dataclass(frozen=True)
class EvaluationMetrics:
    """Estimates with confidence intervals on a set of prompts, usually the test set.

    An estimate is None if there is no prompt, or no labelled prompt, to compute it from.

    Attributes
    ----------
    n, labelled : int
        The number of prompts, and of those whose answers all have a label.
    kept_share : Estimate or None
        The share of prompts that do not reach the top tier.
    cost, saving : Estimate or None
        The mean cost per prompt, and the saving against always calling the top tier.
    changed : Estimate or None
        The share of served answers that differ from the top tier's.
    loss : Estimate or None
        The accuracy lost against the top tier.
    accuracy, small_accuracy, large_accuracy : Estimate or None
        The accuracy of the served answers, of the cheapest tier and of the top tier.
    """

    n: int
    labelled: int
    kept_share: Estimate | None
    cost: Estimate | None
    saving: Estimate | None
    changed: Estimate | None
    loss: Estimate | None
    accuracy: Estimate | None
    small_accuracy: Estimate | None
    large_accuracy: Estimate | None

    def get_mean_loss(self, target: Target) -> Estimate | None:
        """Return the estimate of the mean loss that `target.limit` bounds."""
        if isinstance(target, MaxLoss):
            return self.loss
        if isinstance(target, MinAccuracy):
            return self.accuracy and self.accuracy.transform_linearly(1, -1)
        return self.cost

    def is_target_violated(self, target: Target) -> bool:
        """Return whether the whole confidence interval of the mean loss is above the limit."""
        mean_loss = self.get_mean_loss(target)
        return mean_loss is not None and mean_loss.low > target.limit


@dataclass(frozen=True)
class ValidationMetrics:
    """Means over the `n` distinct validation prompts. `served_shares` is by tier.

    There is no accuracy, because validation labels are chosen by confidence and not at random.
    """

    n: int
    kept_share: float
    served_shares: list[float]
    cost: float
    saving: float


class RequestMetrics(NamedTuple):
    """Means over requests, so that a prompt counts as often as it is billed."""

    kept_share: float
    saving: float


@dataclass(frozen=True, repr=False)
class RoutedDataset:
    """A dataset together with the tier that serves each of its prompts.

    Attributes
    ----------
    dataset : FitDataset
    serving_tiers : array of shape (prompt,)
    serving_costs : array of shape (tier, prompt)
        The cost of a prompt if that tier serves it.
    cost_model : CostModel
    """

    dataset: FitDataset
    serving_tiers: IntArray
    serving_costs: FloatArray
    cost_model: CostModel

    @property
    def _top_tier(self) -> int:
        return len(self.serving_costs) - 1

    @cached_property
    def costs(self) -> FloatArray:
        """The cost of each prompt."""
        return self.serving_costs[self.serving_tiers, np.arange(len(self.dataset))]

    def _estimate_cost_and_saving(
        self, prompts: IntArray
    ) -> tuple[Estimate, Estimate] | tuple[None, None]:
        if not len(prompts):
            return None, None
        costs, serving_costs = self.costs[prompts], self.serving_costs[:, prompts]
        baseline_costs = self.cost_model.call_costs[-1, prompts]
        minimum, maximum = serving_costs[[0, -1]].mean(axis=1)
        if np.ptp(serving_costs, axis=1).any():
            cost = compute_ratio_interval(costs, np.ones(len(prompts)), (minimum, maximum))
            extremes = minimum / baseline_costs.mean(), maximum / baseline_costs.mean()
            relative_cost = compute_ratio_interval(costs, baseline_costs, extremes)
            return cost, relative_cost.transform_linearly(1, -1)
        estimate = compute_bounded_mean_interval(costs, *serving_costs[[0, -1], 0].tolist())
        assert estimate is not None
        return estimate, estimate.transform_linearly(1, -1 / float(baseline_costs[0]))

    def compute_evaluation_metrics(self, prompts: IntArray) -> EvaluationMetrics:
        dataset = self.dataset
        tiers = self.serving_tiers[prompts]
        labelled_prompts = prompts[
            (dataset.get_labelled_mask() & ~dataset.get_targeted_mask())[prompts]
        ]
        correct = dataset.correct[:, labelled_prompts]
        served_answers = self.serving_tiers[labelled_prompts], np.arange(len(labelled_prompts))
        losses = dataset.compute_accuracy_losses(labelled_prompts)
        cost, saving = self._estimate_cost_and_saving(prompts)
        return EvaluationMetrics(
            n=len(prompts),
            labelled=len(labelled_prompts),
            kept_share=compute_wilson_interval(tiers < self._top_tier),
            cost=cost,
            saving=saving,
            changed=compute_wilson_interval(~dataset.answers_equal[tiers, -1, prompts]),
            loss=compute_tango_interval(losses[served_answers]),
            accuracy=compute_wilson_interval(correct[served_answers]),
            small_accuracy=compute_wilson_interval(correct[0]),
            large_accuracy=compute_wilson_interval(correct[-1]),
        )

    def compute_validation_metrics(self, prompts: IntArray) -> ValidationMetrics:
        tiers = self.serving_tiers[prompts]
        served_counts = np.bincount(tiers, minlength=len(self.serving_costs))
        cost = float(self.costs[prompts].mean())
        return ValidationMetrics(
            n=len(tiers),
            kept_share=float((tiers < self._top_tier).mean()),
            served_shares=(served_counts / len(tiers)).tolist(),
            cost=cost,
            saving=self.cost_model.select_prompts(prompts).compute_saving(cost),
        )

    def compute_request_metrics(self) -> RequestMetrics:
        """Return the means over the requests of all splits."""
        weights = self.dataset.request_counts
        kept_share = float(np.average(self.serving_tiers < self._top_tier, weights=weights))
        relative_cost = (self.costs @ weights) / (self.cost_model.call_costs[-1] @ weights)
        return RequestMetrics(kept_share, 1 - float(relative_cost))
