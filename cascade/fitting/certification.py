"""What the current labels certify, and what further reviews could certify."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from math import ceil
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from cascade.config.fit import FitOptions
from cascade.config.targets import Budget
from cascade.data.splits import VAL
from cascade.fitting.costs.budget import BudgetTest
from cascade.fitting.costs.priced_calls import PricedCalls
from cascade.fitting.dataset import FitDataset, LabelArray
from cascade.fitting.fixed_sequence_test import NO_STEP, find_certified_step, find_last_passed_step
from cascade.fitting.forecast import (
    StepForecast,
    apply_request_bound,
    combine_forecasts,
    forecast_steps,
)
from cascade.fitting.label_budget import apply_looks
from cascade.fitting.review_simulation import LossCounts, ReviewSimulation
from cascade.fitting.threshold_sweep import ThresholdSweep
from cascade.fitting.traffic.request_bound import RequestLossBound
from cascade.stats.confidence_intervals import compute_tango_upper_bound
from cascade.stats.significance import ALPHA, Z_ONE_SIDED
from cascade.utils.array_types import BoolArray, FloatArray, IntArray

MIN_CAL_LABELS = 50  # for the calibration curve
_MIN_SCORED_LABELS = 10
_SAVING_TOLERANCE = 1e-12
_LIMIT_RESOLUTION = 1000  # a certifiable limit is a multiple of 1 / _LIMIT_RESOLUTION
_LIMIT_STRIDE_GROWTH = 1.4


@dataclass(frozen=True)
class OperatingPoint:
    """The outcome of one step of the threshold sweep on the validation set."""

    step: int  # NO_STEP if no candidate passes
    kept_share: float
    saving: float  # against always calling the large model; negative if the cascade costs more

    @property
    def has_positive_saving(self) -> bool:
        return self.step != NO_STEP and self.saving > _SAVING_TOLERANCE


@dataclass(frozen=True)
class Forecast:
    """What would be certified if every pending validation answer were reviewed.

    Attributes
    ----------
    low, high : OperatingPoint
        The ends of a 95% prediction interval.
    expected : OperatingPoint
        The median.
    savings : array of shape (draw,)
        The certified saving in each simulated outcome, rounded up to the simulated steps.
    """

    low: OperatingPoint
    expected: OperatingPoint
    high: OperatingPoint
    savings: FloatArray


class PendingReviews(NamedTuple):
    """Parallel arrays with one element per answer whose review could lower a loss."""

    tiers: IntArray
    val_positions: IntArray  # indices into `CertificationAnalysis.val_indices`
    first_steps: IntArray  # the first step whose test depends on the answer; ascending


class CertificationAnalysis:
    """The fixed-sequence test of `sweep` under the labels of `dataset`.

    An unlabelled answer counts as its worst case, so a review can only extend what is certified.
    Results are cached: create a new analysis for a dataset with other labels. If the dataset has
    several looks, each is tested at its own level, and the best result counts.

    Parameters
    ----------
    dataset : FitDataset
    sweep : ThresholdSweep
        The candidate thresholds, applied to the validation prompts of `dataset`.
    options : FitOptions
    scores : array of shape (gated tier, prompt)
        The scores to which the thresholds apply, for the prompts of all splits.
    """

    def __init__(
        self,
        dataset: FitDataset,
        sweep: ThresholdSweep,
        options: FitOptions,
        scores: FloatArray,
    ) -> None:
        self.dataset = dataset
        self.sweep = sweep
        self.options = options
        self.scores = scores
        self.val_indices = dataset.get_split_indices(VAL)
        self.alpha = dataset.looks[-1].alpha if dataset.looks else ALPHA
        self._target = options.target
        self._worst_losses = dataset.compute_losses(self._target, self.val_indices)

    @property
    def z_score(self) -> float:
        """The standard normal quantile at 1 - `alpha`."""
        return Z_ONE_SIDED if self.alpha == ALPHA else -NormalDist().inv_cdf(self.alpha)

    @cached_property
    def _previous_look(self) -> CertificationAnalysis | None:
        """The analysis without the last look. Its prompts are a prefix of `val_indices`."""
        if len(self.dataset.looks) < 2:
            return None
        dataset = apply_looks(self.dataset, self.dataset.looks[:-1])
        scores = self.scores[:, dataset.split == VAL]
        cost_model = self.sweep.cost_model.select_prompts(slice(scores.shape[1]))
        sweep = ThresholdSweep(self.sweep.thresholds, scores, cost_model)
        return CertificationAnalysis(dataset, sweep, self.options, self.scores)

    @cached_property
    def _best_losses(self) -> LabelArray:
        return self.dataset.compute_losses(self._target, self.val_indices, best_case=True)

    @cached_property
    def _is_pending(self) -> BoolArray:
        """Whether a review could lower each loss, of shape (tier, validation prompt)."""
        return np.asarray(self._worst_losses != self._best_losses)

    def get_operating_point(self, step: int) -> OperatingPoint:
        if step == NO_STEP:
            return OperatingPoint(NO_STEP, 0.0, 0.0)
        return OperatingPoint(
            step, float(self.sweep.kept_share[step]), float(self.sweep.saving[step])
        )

    @cached_property
    def _request_bound(self) -> RequestLossBound | None:
        """None if all prompts recur equally often, so that the exact test covers requests too."""
        if not (self._target.requires_labels and np.ptp(self.dataset.request_counts)):
            return None
        return RequestLossBound(self.dataset, self.sweep, self.scores, self._target, self.z_score)

    @cached_property
    def _budget_test(self) -> BudgetTest:
        cost_model = PricedCalls(self.dataset, self.options).build_cost_model()
        return BudgetTest(self.dataset, self.sweep, self.scores, cost_model, self.options.costs)

    @cached_property
    def pending_frequent_prompts(self) -> IntArray:
        """The frequent prompts outside the validation sample whose labels could certify more."""
        if self._request_bound is None or not self.can_improve_with_labels:
            return np.empty(0, dtype=np.int64)
        return self._request_bound.list_pending_prompts(self.best_case.step)

    def _certify_losses(
        self, losses: LabelArray, limit: float, *, best_case: bool = False
    ) -> OperatingPoint:
        """Return what `losses`, of shape (tier, validation prompt), certify at `limit`.

        `best_case` applies to the unlabelled frequent prompts outside the validation sample.
        """
        step = self._test_last_look(losses, limit, best_case)
        if previous := self._previous_look:
            prefix = losses[:, : len(previous.val_indices)]
            step = max(step, previous._certify_losses(prefix, limit, best_case=best_case).step)
        return self.get_operating_point(step)

    def _test_last_look(self, losses: LabelArray, limit: float, best_case: bool) -> int:
        if isinstance(self._target, Budget):
            budget = replace(self._target, value=limit)
            return find_last_passed_step(self._budget_test.run(budget, self.alpha, self.z_score))
        bound = self._request_bound
        bounds = None if bound is None else bound.compute_bounds(losses, best_case=best_case)
        return find_certified_step(self.sweep, losses, bounds, self._target, limit, self.alpha)

    @cached_property
    def certified(self) -> OperatingPoint:
        """What the current labels certify."""
        return self._certify_losses(self._worst_losses, self._target.limit)

    @cached_property
    def best_case(self) -> OperatingPoint:
        """What would be certified if every pending review favoured the smaller model."""
        return self._certify_losses(self._best_losses, self._target.limit, best_case=True)

    @cached_property
    def simulation(self) -> ReviewSimulation:
        return ReviewSimulation(self.dataset, self.sweep, self.scores, self._target)

    @cached_property
    def _step_forecast(self) -> StepForecast:
        def find_step(losses: LabelArray, best_case: bool) -> int:
            return self._test_last_look(losses, self._target.limit, best_case)

        min_step = find_step(self._worst_losses, False)
        steps = forecast_steps(
            self.simulation,
            self._target,
            val_count=len(self.val_indices),
            min_step=min_step,
            max_step=find_step(self._best_losses, True),
            alpha=self.alpha,
        )
        if self._request_bound is not None and steps.high > min_step:
            steps = apply_request_bound(steps, self.simulation, find_step)
        previous = self._previous_look
        return combine_forecasts(steps, previous._step_forecast) if previous else steps

    @cached_property
    def forecast(self) -> Forecast:
        """What would be certified after all pending reviews, with an interval."""
        steps = self._step_forecast
        return Forecast(
            low=self.get_operating_point(steps.low),
            expected=self.get_operating_point(steps.expected),
            high=self.get_operating_point(steps.high),
            savings=np.append(self.sweep.saving, 0.0)[steps.max_steps],  # `NO_STEP` selects the 0
        )

    @property
    def expected(self) -> OperatingPoint:
        """The median of the forecast."""
        return self.forecast.expected

    @property
    def expected_counts(self) -> LossCounts:
        """The expected numbers of losses and gains at each step after all reviews."""
        return self.simulation.expected_counts

    def replace_dataset(self, dataset: FitDataset) -> CertificationAnalysis:
        """Return the analysis of the same candidates for `dataset`, which has other labels."""
        return CertificationAnalysis(dataset, self.sweep, self.options, self.scores)

    @property
    def can_improve_with_labels(self) -> bool:
        return self.best_case.step != NO_STEP and (
            self.certified.step == NO_STEP or self.best_case.saving > self.certified.saving
        )

    @cached_property
    def is_label_counted(self) -> BoolArray:
        """Which answers count towards `MIN_CAL_LABELS`, of shape (gated tier, prompt).

        A pre-router or a token cap, which any label can change, does not affect this.
        """
        if self.options.is_plain_u:
            return ~np.isnan(self.scores)
        return self.dataset.is_eligible

    @cached_property
    def missing_cal_label_count(self) -> int:
        """The number of calibration prompts to label before the calibration curve can be fitted."""
        counted, scored = (
            int(self.dataset.get_calibration_mask(scores).sum(axis=1).min())
            for scores in (np.where(self.is_label_counted, 0.0, np.nan), self.scores)
        )
        return max(0, MIN_CAL_LABELS - counted, _MIN_SCORED_LABELS - scored)

    @cached_property
    def pending_reviews(self) -> PendingReviews:
        """The answers to review, in the order in which the tests depend on them."""
        # The top tier serves every prompt that is not kept, so its answers matter from step 0.
        top_tier_steps = np.zeros(len(self.val_indices), dtype=int)
        first_steps = np.vstack([self.sweep.first_serving_steps, top_tier_steps])
        tiers, positions = np.nonzero(self._is_pending & (first_steps < len(self.sweep)))
        steps = first_steps[tiers, positions]
        order = np.argsort(steps, kind="stable")
        return PendingReviews(tiers[order], positions[order], steps[order])

    def count_pending_reviews(self, step: int) -> int:
        """Return the number of prompts to review until no test up to `step` depends on one."""
        reviews = self.pending_reviews
        count = len(set(reviews.val_positions[reviews.first_steps <= step].tolist()))
        bound = self._request_bound
        return count if bound is None else count + len(bound.list_pending_prompts(step))

    def compute_best_case(self, review_count: int) -> OperatingPoint:
        """Return the most that the first `review_count` pending reviews could certify."""
        tiers = self.pending_reviews.tiers[:review_count]
        positions = self.pending_reviews.val_positions[:review_count]
        losses = self._worst_losses.copy()
        losses[tiers, positions] = self._best_losses[tiers, positions]
        return self._certify_losses(losses, self._target.limit, best_case=True)

    def find_certifiable_limit(self) -> float | None:
        """Return about the tightest limit at which the current labels certify a positive saving.

        The result is at least the target's own limit, and None if no limit is enough.
        """
        saving_steps = np.flatnonzero(self.sweep.cost < self.sweep.cost_model.baseline_cost)
        if not len(saving_steps) or not len(self.val_indices):
            return None
        if isinstance(self._target, Budget):
            limits = np.geomspace(self._target.limit, self.sweep.cost_model.baseline_cost, 100)
            return self._find_first_certified(float(f"{limit:.3g}") for limit in limits)
        # Every step up to the first one that saves must pass. The exact test is slow to set up
        # for each limit, so the search starts at an approximate bound for the worst of them.
        step_count = saving_steps[0] + 1
        loss_counts = self.sweep.sum_by_step(self._worst_losses > 0)[:step_count]
        gain_counts = self.sweep.sum_by_step(self._worst_losses < 0)[:step_count]
        worst_step = int(np.argmax(loss_counts - gain_counts))
        upper_bound = compute_tango_upper_bound(
            loss_counts[worst_step], gain_counts[worst_step], len(self.val_indices), self.z_score
        )
        return self._find_first_certified(_iter_limits(max(upper_bound, self._target.limit)))

    def _find_first_certified(self, limits: Iterable[float]) -> float | None:
        for limit in limits:
            if self._certify_losses(self._worst_losses, limit).has_positive_saving:
                return limit
        return None


def _iter_limits(min_limit: float) -> Iterator[float]:
    """Yield round proportions from `min_limit` up to 1, with a growing stride."""
    numerator, stride = max(ceil(_LIMIT_RESOLUTION * min_limit), 1), 1.0
    while numerator < _LIMIT_RESOLUTION:
        yield numerator / _LIMIT_RESOLUTION
        numerator += int(stride)
        stride *= _LIMIT_STRIDE_GROWTH
