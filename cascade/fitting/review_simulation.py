"""Simulate the outcomes of the validation reviews that are still pending.

Confident answers lose far less often than uncertain ones, so the rates of losses and gains are
estimated by score. The labelling queue selects answers by score alone, so at a given score the
reviewed answers are a random sample. No certificate depends on this module.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from cascade.config.targets import Target
from cascade.data.splits import CAL, VAL
from cascade.fitting.dataset import UNKNOWN, FitDataset, LabelArray
from cascade.fitting.threshold_sweep import ThresholdSweep
from cascade.stats.rate_posterior import RatePrior, sample_rates
from cascade.utils.array_types import BoolArray, FloatArray, IntArray

DRAW_COUNT = 1000
_BIN_COUNT = 20
_MAX_BINNING_PROMPTS = 2000
_LOSS_PRIOR = RatePrior(level=-1.0, slope=2.0)
_GAIN_PRIOR = RatePrior(level=-2.0, slope=0.0)
# Fixed seeds, so that the same labels always give the same forecast.
_RATE_SEED, _OUTCOME_SEED = 0, 1


class LossCounts(NamedTuple):
    """The numbers of validation prompts with loss +1 and with loss -1."""

    losses: FloatArray
    gains: FloatArray


class _Reviews(NamedTuple):
    """Parallel arrays with one element per reviewed answer."""

    tiers: IntArray
    bins: IntArray
    losses: IntArray


class ReviewSimulation:
    """The distribution of the loss and gain counts once every validation answer is reviewed.

    Parameters
    ----------
    dataset : FitDataset
    sweep : ThresholdSweep
        Applied to the validation prompts. Where reviews are pending, its thresholds never fall.
    scores : array of shape (gated tier, prompt)
    target : Target
    """

    def __init__(
        self, dataset: FitDataset, sweep: ThresholdSweep, scores: FloatArray, target: Target
    ) -> None:
        self._dataset = dataset
        self._sweep = sweep
        self._scores = scores
        self._target = target
        self._val_indices = dataset.get_split_indices(VAL)
        worst_losses = dataset.compute_losses(target, self._val_indices)
        best_losses = dataset.compute_losses(target, self._val_indices, best_case=True)
        # All have shape (tier, validation prompt).
        self._worst_losses = worst_losses
        self._is_pending = worst_losses != best_losses
        self._may_lose = self._is_pending & (worst_losses > 0)
        self._may_gain = self._is_pending & (best_losses < 0)
        self._known_counts = LossCounts(
            sweep.sum_by_step(best_losses > 0), sweep.sum_by_step(worst_losses < 0)
        )

    @property
    def review_count(self) -> int:
        """The number of reviewed answers from which the rates are estimated."""
        return len(self._reviews.tiers)

    def _get_bins(self, tiers: IntArray, prompts: IntArray) -> IntArray:
        """Return the score quantile bin of each answer. The top tier uses the score below it."""
        bins = np.empty(len(prompts), dtype=np.int64)
        for tier, scores in enumerate(self._scores):
            # The prompts are in hash order, so the first ones are a random sample.
            val_scores = scores[self._val_indices]
            scored = val_scores[~np.isnan(val_scores)]
            sample = np.sort(np.append(scored[:_MAX_BINNING_PROMPTS], np.inf))
            edges = sample[np.arange(1, _BIN_COUNT) * len(sample) // _BIN_COUNT]
            uses_scores = np.minimum(tiers, len(self._scores) - 1) == tier
            bins[uses_scores] = np.searchsorted(edges, scores[prompts[uses_scores]])
        return bins

    @cached_property
    def _reviews(self) -> _Reviews:
        """The calibration and validation answers whose loss is known only because of a label."""
        dataset = self._dataset
        has_label = (dataset.correct != UNKNOWN).any(axis=0)
        prompts = np.flatnonzero(((dataset.split == CAL) | (dataset.split == VAL)) & has_label)

        def get_pending_mask(labelled: FitDataset) -> BoolArray:
            best_losses = labelled.compute_losses(self._target, prompts, best_case=True)
            return np.asarray(labelled.compute_losses(self._target, prompts) != best_losses)

        unlabelled = dataset.replace_labels(np.full_like(dataset.correct, UNKNOWN))
        is_reviewed = get_pending_mask(unlabelled) & ~get_pending_mask(dataset)
        is_reviewed[:-1] &= ~np.isnan(self._scores[:, prompts])  # such an answer is never served
        tiers, positions = np.nonzero(is_reviewed)
        losses = dataset.compute_losses(self._target, prompts)[is_reviewed].astype(np.int64)
        return _Reviews(tiers, self._get_bins(tiers, prompts[positions]), losses)

    @cached_property
    def _rates(self) -> FloatArray:
        """Posterior draws of shape (2, draw, tier, bin): P(loss), and P(gain | no loss)."""
        random = np.random.default_rng(_RATE_SEED)
        reviews = self._reviews
        rates = np.zeros((2, DRAW_COUNT, len(self._is_pending), _BIN_COUNT))
        outcomes = (
            (self._may_lose, reviews.losses > 0, reviews.losses <= 1, _LOSS_PRIOR),
            (self._may_gain, reviews.losses < 0, reviews.losses <= 0, _GAIN_PRIOR),
        )
        for outcome, (is_possible, is_event, is_trial, prior) in enumerate(outcomes):
            for tier in np.flatnonzero(is_possible.any(axis=1)):
                event_counts, trial_counts = (
                    np.bincount(reviews.bins[mask & (reviews.tiers == tier)], minlength=_BIN_COUNT)
                    for mask in (is_event, is_trial)
                )
                rates[outcome, :, tier] = sample_rates(
                    event_counts, trial_counts, prior, draw_count=DRAW_COUNT, random=random
                )
        return rates

    @cached_property
    def _pending_answers(self) -> tuple[IntArray, IntArray, IntArray]:
        """The tier, the validation position and the bin of each pending answer."""
        tiers, positions = np.nonzero(self._is_pending)
        return tiers, positions, self._get_bins(tiers, self._val_indices[positions])

    @cached_property
    def expected_counts(self) -> LossCounts:
        """The mean counts at each step of the sweep."""
        if not self._is_pending.any():
            return self._known_counts
        tiers, _, bins = self._pending_answers
        loss_rates, gain_rates = np.zeros((2, *self._is_pending.shape))
        mean_rates = self._rates.mean(axis=1)[:, tiers, bins]
        loss_rates[self._is_pending], gain_rates[self._is_pending] = mean_rates
        loss_rates *= self._may_lose
        gain_rates *= self._may_gain * (1 - loss_rates)
        return LossCounts(
            self._known_counts.losses + self._sweep.sum_by_step(loss_rates),
            self._known_counts.gains + self._sweep.sum_by_step(gain_rates),
        )

    def simulate_counts(self, steps: IntArray) -> LossCounts:
        """Return draws of the counts at the ascending `steps`, each of shape (draw, step)."""
        tiers, positions, bins = self._pending_answers
        # A tier serves a prompt from its first serving step until a cheaper tier takes it over.
        first_steps = np.pad(self._sweep.first_serving_steps, ((0, 1), (0, 0)))
        takeover_steps = np.minimum.accumulate(
            np.pad(first_steps[:-1], ((1, 0), (0, 0)), constant_values=len(self._sweep))
        )
        starts = np.searchsorted(steps, first_steps[tiers, positions])
        ends = np.searchsorted(steps, takeover_steps[tiers, positions])

        # Answers that agree in all of these are interchangeable, so a group takes one draw.
        outcomes = self._may_lose[tiers, positions], self._may_gain[tiers, positions]
        columns = (tiers, bins, starts, ends, *outcomes)
        shape = (len(first_steps), _BIN_COUNT, len(steps) + 1, len(steps) + 1, 2, 2)
        keys = np.ravel_multi_index(columns, shape)[starts < ends]
        group_keys, sizes = np.unique(keys, return_counts=True)
        tiers, bins, starts, ends, may_lose, may_gain = np.unravel_index(group_keys, shape)

        random = np.random.default_rng(_OUTCOME_SEED)
        loss_rates, gain_rates = self._rates[:, :, tiers, bins]
        losses = random.binomial(sizes * may_lose, loss_rates)
        gains = random.binomial((sizes - losses) * may_gain, gain_rates)
        indices = np.arange(len(steps))
        is_served = ((starts[:, None] <= indices) & (indices < ends[:, None])).astype(np.float64)
        return LossCounts(
            self._known_counts.losses[steps] + losses @ is_served,
            self._known_counts.gains[steps] + gains @ is_served,
        )

    def iter_losses(self, draw_count: int) -> Iterator[LabelArray]:
        """Yield draws of every answer's loss, each of shape (tier, validation prompt).

        This is much slower per draw than `simulate_counts`.
        """
        tiers, positions, bins = self._pending_answers
        may_lose, may_gain = self._may_lose[tiers, positions], self._may_gain[tiers, positions]
        random = np.random.default_rng(_OUTCOME_SEED)
        for draw in np.linspace(0, DRAW_COUNT - 1, draw_count).astype(int):
            is_loss, is_gain = random.random((2, len(tiers))) < self._rates[:, draw, tiers, bins]
            losses = self._worst_losses.copy()
            losses[tiers, positions] = np.where(is_loss & may_lose, 1, -1 * (is_gain & may_gain))
            yield losses
