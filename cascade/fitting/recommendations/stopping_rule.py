"""Decide from the forecast when to advise against more labels, or against the small tier."""

import numpy as np

from cascade.fitting.certification import CertificationAnalysis
from cascade.fitting.dataset import UNKNOWN
from cascade.fitting.forecast import MIN_REVIEWS, TAIL_PROBABILITY, select_steps
from cascade.stats.significance import Z_TWO_SIDED
from cascade.utils.array_types import IntArray

MIN_SAVING_INCREASE = 0.005  # a smaller increase is not worth more labels
MIN_USEFUL_SAVING = 0.05  # a smaller saving is not worth a larger sample
_STOP_PROBABILITY = 0.005
_RESUME_PROBABILITY = 0.1
_CHECKPOINT_INTERVAL = 10
_MAX_CHECKPOINTS = 5  # bounds the cost of one decision


def should_stop_labelling(analysis: CertificationAnalysis) -> bool:
    """Return whether more validation labels are very unlikely to increase the certified saving.

    A single threshold on the probability of an increase would alternate between verdicts whenever
    the forecast is near it. The rule is therefore evaluated every `_CHECKPOINT_INTERVAL` reviews,
    with hysteresis: stop once the probability is at most `_STOP_PROBABILITY`, which is beyond the
    optimistic end of the forecast, and resume once that end pays again. Between checkpoints, only
    `_RESUME_PROBABILITY` resumes. Checkpoints are recomputed from the labels, so there is no state.
    """
    min_saving = max(analysis.certified.saving, 0) + MIN_SAVING_INCREASE
    if analysis.best_case.saving < min_saving:
        return True
    if analysis.missing_cal_label_count or analysis.simulation.review_count < MIN_REVIEWS:
        return False
    if (analysis.forecast.savings >= min_saving).mean() >= _RESUME_PROBABILITY:
        return False
    reviewed_prompts = _list_reviewed_prompts(analysis)
    checkpoints = range(0, len(reviewed_prompts) + 1, _CHECKPOINT_INTERVAL)[::-1]
    for review_count in checkpoints[:_MAX_CHECKPOINTS]:
        forecast = _remove_labels(analysis, reviewed_prompts[review_count:]).forecast
        probability = (forecast.savings >= min_saving).mean()
        if not _STOP_PROBABILITY < probability <= TAIL_PROBABILITY:
            return bool(probability <= _STOP_PROBABILITY)
    return len(checkpoints) > _MAX_CHECKPOINTS


def _list_reviewed_prompts(analysis: CertificationAnalysis) -> IntArray:
    """Return the reviewed validation prompts, in the order in which they are queued."""
    queued_positions = _remove_labels(analysis, analysis.val_indices).pending_reviews.val_positions
    prompts = analysis.val_indices[queued_positions]
    prompts = prompts[(analysis.dataset.correct[:, prompts] != UNKNOWN).any(axis=0)]
    return prompts[np.sort(np.unique(prompts, return_index=True)[1])]


def _remove_labels(analysis: CertificationAnalysis, prompts: IntArray) -> CertificationAnalysis:
    correct = analysis.dataset.correct.copy()
    correct[:, prompts] = UNKNOWN
    return analysis.replace_dataset(analysis.dataset.replace_labels(correct))


def is_saving_ruled_out(analysis: CertificationAnalysis) -> bool:
    """Return whether no sample, however large, could certify a saving of `MIN_USEFUL_SAVING`.

    That is so if a step up to the first such saving exceeds the limit even at the optimistic end
    of its mean loss, which allows for both the pending reviews and the sampling error.
    """
    useful_steps = np.flatnonzero(analysis.sweep.saving >= MIN_USEFUL_SAVING)
    if not len(useful_steps):
        return True
    losses, gains = analysis.simulation.simulate_counts(select_steps(0, int(useful_steps[0])))
    lower_bounds = losses - gains - Z_TWO_SIDED * np.sqrt(losses + gains)
    max_loss_count = analysis.options.target.limit * len(analysis.val_indices)
    return bool((lower_bounds <= max_loss_count).all(axis=1).mean() <= TAIL_PROBABILITY)
