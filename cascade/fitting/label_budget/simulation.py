"""Simulate labelling and certification on bootstrap samples of the calibration set.

A larger sample narrows the test's margin, but spends the labels at a lower threshold, beyond which
every differing answer counts as a loss. No certificate depends on the accuracy of this module.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cascade.config.fit import FitOptions
from cascade.data.splits import CAL, VAL
from cascade.fitting.candidates import CandidateThresholds
from cascade.fitting.dataset import UNKNOWN, UNUSED, FitDataset, LabelArray
from cascade.fitting.fixed_sequence_test import approximate_exact_tests
from cascade.fitting.forecast import select_steps
from cascade.fitting.review_simulation import ReviewSimulation
from cascade.fitting.threshold_sweep import ThresholdSweep
from cascade.utils.array_types import BoolArray, FloatArray, IntArray

_DRAW_COUNT = 150
_MAX_CAL_PROMPTS = 2000
_BOOTSTRAP_SEED = 0  # fixed, so that the same calibration set always gives the same size


@dataclass(frozen=True)
class BudgetForecast:
    """The mean result of giving `label_budget` labels to a sample of `val_size` prompts.

    `utility`, the mean square root of the saving, ranks the sizes. With few calibration labels,
    the mean saving would favour small samples, which pay only under the most optimistic draws.
    """

    label_budget: int
    val_size: int
    kept_share: float
    saving: float
    utility: float = 0.0


class BudgetSimulation:
    """Forecasts for any sample size and label budget. It reads the calibration set only.

    Each draw takes the outcomes of the calibration set's pending reviews from their posterior,
    resamples its prompts, and reviews them in the order of the labelling queue.
    """

    def __init__(
        self, dataset: FitDataset, options: FitOptions, candidates: CandidateThresholds
    ) -> None:
        self._target = target = options.target
        prompts = dataset.get_split_indices(CAL)[:_MAX_CAL_PROMPTS]
        split = np.full_like(dataset.split, UNUSED)
        split[prompts] = VAL
        sample = replace(dataset, split=split)
        thresholds = candidates.thresholds[select_steps(0, len(candidates.thresholds) - 1)]
        cost_model = candidates.build_cost_model(dataset, options).select_prompts(prompts)
        self._sweep = ThresholdSweep(thresholds, candidates.scores[:, prompts], cost_model)
        review_simulation = ReviewSimulation(sample, self._sweep, candidates.scores, target)
        reviewed_losses = np.array(list(review_simulation.iter_losses(_DRAW_COUNT)))

        # Reference and checker labels cost no review, and are as common on val as on cal.
        if options.accept_labels == "human":
            sample = sample.replace_labels(np.full_like(sample.correct, UNKNOWN))
        worst_losses = sample.compute_losses(target, prompts)
        is_pending = worst_losses != sample.compute_losses(target, prompts, best_case=True)

        first_steps = np.pad(self._sweep.first_serving_steps, ((0, 1), (0, 0)))
        queue_steps = np.where(is_pending, first_steps, len(thresholds)).min(axis=0)
        order = np.argsort(queue_steps, kind="stable")
        # From here on, the prompts are in queue order, without those whose loss is always 0.
        order = order[(is_pending | (worst_losses != 0)).any(axis=0)[order]]
        self._is_queued: BoolArray = queue_steps[order] < len(thresholds)
        self._worst_losses: LabelArray = worst_losses[:, order]
        self._reviewed_losses: LabelArray = reviewed_losses[:, :, order]
        self._is_served = _build_serving_matrix(first_steps[:, order], len(thresholds))

    def forecast_budgets(
        self, val_size: int, alpha: float, label_budgets: tuple[int, ...]
    ) -> list[BudgetForecast]:
        """Return the forecast for each of `label_budgets`, with a test at the level `alpha`."""
        # The last category takes the remaining probability: that of the omitted prompts.
        probabilities = np.append(np.full(len(self._is_queued), 1 / self._sweep.prompt_count), 0)
        random = np.random.default_rng(_BOOTSTRAP_SEED)
        # The number of copies of each prompt, of shape (draw, prompt). They are exact in float32.
        weights = random.multinomial(val_size, probabilities, _DRAW_COUNT)[:, :-1].astype(
            np.float32
        )
        queued_weights = weights * self._is_queued
        preceding_counts = queued_weights.cumsum(axis=1) - queued_weights
        forecasts = []
        for label_budget in label_budgets:
            reviewed = (label_budget - preceding_counts).clip(0, queued_weights)[:, None]
            unreviewed = weights[:, None] - reviewed
            loss_counts, gain_counts = (
                self._sum_by_step(
                    reviewed * (self._reviewed_losses == loss)
                    + unreviewed * (self._worst_losses == loss)
                )
                for loss in (1, -1)
            )
            is_passed = approximate_exact_tests(
                loss_counts, gain_counts, val_size, self._target.limit, alpha
            )
            passed_counts = is_passed.cumprod(axis=1).sum(axis=1)
            # A router that saves no money is not exported.
            savings = np.append(0.0, self._sweep.saving)[passed_counts].clip(0)
            kept_shares = np.append(0.0, self._sweep.kept_share)[passed_counts] * (savings > 0)
            forecasts.append(
                BudgetForecast(
                    label_budget,
                    val_size,
                    float(kept_shares.mean()),
                    float(savings.mean()),
                    float(np.sqrt(savings).mean()),
                )
            )
        return forecasts

    def _sum_by_step(self, counts: NDArray[np.float32]) -> FloatArray:
        """Sum `counts`, of shape (draw, tier, prompt), over the answers that each step serves."""
        return np.asarray(counts.reshape(_DRAW_COUNT, -1) @ self._is_served, dtype=np.float64)


def _build_serving_matrix(first_steps: IntArray, step_count: int) -> NDArray[np.float32]:
    """Return 1 where a step serves an answer, of shape (tier * prompt, step).

    The cheapest tier that has reached its first serving step serves the prompt.
    """
    serving_tiers = (first_steps[:, :, None] <= np.arange(step_count)).argmax(axis=0)
    is_served = serving_tiers == np.arange(len(first_steps))[:, None, None]
    return is_served.reshape(-1, step_count).astype(np.float32)
