"""Certify a threshold: test the candidates in their fixed order, and stop at the first failure.

The order is chosen without the validation set. A false certificate therefore requires that the
first candidate that misses the target passes its test, which has probability at most `alpha`. No
correction for the number of candidates is needed.
"""

import numpy as np

from cascade.config.targets import MaxLoss, Target
from cascade.fitting.dataset import LabelArray
from cascade.fitting.threshold_sweep import ThresholdSweep
from cascade.stats.exact_test import (
    approximate_max_loss_counts,
    compute_max_error_count,
    compute_max_loss_counts,
)
from cascade.stats.significance import ALPHA
from cascade.utils.array_types import BoolArray, FloatArray

NO_STEP = -1


def find_certified_step(
    sweep: ThresholdSweep,
    losses: LabelArray,
    request_loss_bounds: FloatArray | None,
    target: Target,
    limit: float,
    alpha: float = ALPHA,
) -> int:
    """Return the last step before the first failed test, or `NO_STEP` if step 0 fails.

    Parameters
    ----------
    sweep : ThresholdSweep
        The candidates, applied to the validation prompts.
    losses : array of shape (tier, prompt)
        The loss, in {-1, 0, 1}, if that tier serves that prompt.
    request_loss_bounds : array of shape (step,) or None
        The test counts each distinct prompt once. If prompts recur, a step must also keep this
        bound on the mean loss per request within the limit.
    target : Target
        Its type selects the test.
    limit : float
        The largest acceptable mean loss.
    alpha : float
        The significance level.
    """
    loss_counts, gain_counts = sweep.sum_by_step(losses > 0), sweep.sum_by_step(losses < 0)
    is_passed = run_exact_tests(loss_counts, gain_counts, sweep.prompt_count, target, limit, alpha)
    if request_loss_bounds is not None:
        is_passed &= request_loss_bounds <= limit
    return find_last_passed_step(is_passed)


def run_exact_tests(
    loss_counts: FloatArray,
    gain_counts: FloatArray,
    prompt_count: int,
    target: Target,
    limit: float,
    alpha: float = ALPHA,
) -> BoolArray:
    """Return, for each step, whether the mean loss is significantly below `limit`.

    `loss_counts` and `gain_counts` are the numbers of prompts with loss +1 and -1 at each step.
    """
    if prompt_count == 0:
        return np.zeros(len(loss_counts), dtype=bool)
    if not isinstance(target, MaxLoss):  # the loss is 0 or 1, so the test is binomial
        return loss_counts.round() <= compute_max_error_count(prompt_count, limit, alpha)
    max_losses_by_gain_count = compute_max_loss_counts(prompt_count, limit, alpha)
    return loss_counts.round() <= max_losses_by_gain_count[gain_counts.round().astype(int)]


def approximate_exact_tests(
    loss_counts: FloatArray, gain_counts: FloatArray, prompt_count: int, limit: float, alpha: float
) -> BoolArray:
    """Return about what `run_exact_tests` does, for planning. It must not certify anything."""
    max_losses_by_gain_count = approximate_max_loss_counts(prompt_count, limit, alpha)
    return loss_counts <= max_losses_by_gain_count[gain_counts.astype(int)]


def find_last_passed_step(is_passed: BoolArray) -> int:
    """Return the index before the first False in `is_passed`; `NO_STEP` if that is at index 0."""
    return int(np.argmin(np.append(is_passed, False))) - 1
