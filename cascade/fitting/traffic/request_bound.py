"""Bound the mean loss per request when some prompts recur.

The exact test counts each validation prompt once. Traffic counts a prompt as often as it recurs,
whatever its split, so one frequent prompt can exceed the limit by itself. This bound is a second
condition on each step: it can only stop the sequence earlier.
"""

import numpy as np

from cascade.config.targets import Target
from cascade.data.splits import VAL
from cascade.fitting.dataset import FitDataset, LabelArray
from cascade.fitting.threshold_sweep import ThresholdSweep
from cascade.stats.significance import Z_ONE_SIDED
from cascade.utils.array_types import FloatArray, IntArray


class RequestLossBound:
    """An upper confidence bound on the mean loss per request, at each step of a sweep.

    Each frequent prompt counts with its own loss and request count. The other validation prompts
    are a random sample of all other prompts, and are scaled up to them.

    Parameters
    ----------
    dataset : FitDataset
    sweep : ThresholdSweep
        The candidate thresholds, applied to the validation prompts of `dataset`.
    scores : array of shape (gated tier, prompt)
    target : Target
    z_score : float
        The standard normal quantile of the confidence level.
    """

    def __init__(
        self,
        dataset: FitDataset,
        sweep: ThresholdSweep,
        scores: FloatArray,
        target: Target,
        z_score: float = Z_ONE_SIDED,
    ) -> None:
        self._z_score = z_score
        counts, is_frequent = dataset.request_counts, dataset.is_frequent
        is_val = dataset.split == VAL
        self._val_sweep = sweep
        self._request_count = counts.sum()
        val_counts = counts[is_val]
        sampled_count = int(counts[is_val & ~is_frequent].sum())
        scale = max(int(counts[~is_frequent].sum()) / max(sampled_count, 1), 1)
        self._val_weights = val_counts * np.where(is_frequent[is_val], 1.0, scale)
        # A frequent prompt's count is Poisson. Any other prompt is one draw with a fixed weight.
        self._val_variances = np.where(is_frequent[is_val], val_counts, self._val_weights**2)

        # The frequent prompts outside the validation sample.
        self._prompts = np.flatnonzero(is_frequent & ~is_val)
        self._counts = counts[self._prompts]
        self._sweep = ThresholdSweep(sweep.thresholds, scores[:, self._prompts])
        self._worst_losses = dataset.compute_losses(target, self._prompts)
        self._best_losses = dataset.compute_losses(target, self._prompts, best_case=True)

    def compute_bounds(self, val_losses: LabelArray, *, best_case: bool = False) -> FloatArray:
        """Return the bound at each step, given losses of shape (tier, validation prompt).

        `best_case` applies to the unlabelled frequent prompts outside the validation sample.
        """
        losses = self._best_losses if best_case else self._worst_losses
        total = self._val_sweep.sum_by_step(val_losses * self._val_weights)
        total += self._sweep.sum_by_step(losses * self._counts)
        variance = self._val_sweep.sum_by_step(np.abs(val_losses) * self._val_variances)
        variance += self._sweep.sum_by_step(np.abs(losses) * self._counts)
        # With this floor, a gain never adds more to the margin than it takes off the total, so a
        # label can only lower the bound.
        max_weight = np.max(self._val_variances / self._val_weights, initial=1)
        variance += (self._z_score * max_weight / 2) ** 2
        return np.asarray((total + self._z_score * np.sqrt(variance)) / self._request_count)

    def list_pending_prompts(self, step: int) -> IntArray:
        """Return the frequent prompts outside the validation sample that need a label for `step`.

        The most frequent one comes first.
        """
        first_steps = np.pad(self._sweep.first_serving_steps, ((0, 1), (0, 0)))
        is_pending = ((self._worst_losses != self._best_losses) & (first_steps <= step)).any(axis=0)
        return self._prompts[is_pending][np.argsort(-self._counts[is_pending], kind="stable")]
