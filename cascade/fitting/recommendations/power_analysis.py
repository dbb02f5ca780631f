"""Estimate how many prompts would certify a larger saving."""

from dataclasses import dataclass
from math import ceil

import numpy as np

from cascade.data.splits import VAL
from cascade.fitting.certification import CertificationAnalysis, OperatingPoint
from cascade.fitting.dataset import UNUSED
from cascade.fitting.fixed_sequence_test import find_last_passed_step
from cascade.stats.significance import Z_ONE_SIDED

_Z_POWER_80 = 0.842  # the estimated sample size certifies with probability 80%
_MIN_SAVING_INCREASE = 0.05
# Expected mean losses to aim for, as proportions of the limit. The nearer the limit, the more
# prompts are needed, so the first proportion that increases the saving enough is used.
_LIMIT_PROPORTIONS = (0.25, 0.5, 0.75)


@dataclass(frozen=True)
class SampleSizeEstimate:
    """A number of distinct labelled prompts, and what they would probably certify."""

    prompt_count: int  # in all splits
    val_prompt_count: int
    operating_point: OperatingPoint


def estimate_sample_size(analysis: CertificationAnalysis) -> SampleSizeEstimate | None:
    """Return a larger sample that would certify a clearly larger saving, or None if none would."""
    val_count = len(analysis.val_indices)
    limit = analysis.options.target.limit
    if not val_count or not analysis.options.target.requires_labels:
        return None
    loss_counts, gain_counts = analysis.expected_counts
    mean_losses = (loss_counts - gain_counts) / val_count
    min_saving = max(analysis.expected.saving, 0) + _MIN_SAVING_INCREASE
    for proportion in _LIMIT_PROPORTIONS:
        step = find_last_passed_step(mean_losses <= proportion * limit)
        operating_point = analysis.get_operating_point(step)
        if operating_point.saving < min_saving:
            continue
        required_count = _estimate_required_val_count(analysis, step)
        if required_count > val_count:
            val_share = float(np.isin(analysis.dataset.split, (VAL, UNUSED)).mean())
            prompt_count = _round_up(required_count / val_share)
            val_prompt_count = _round_up(prompt_count * val_share)
            return SampleSizeEstimate(prompt_count, val_prompt_count, operating_point)
    return None


def _estimate_required_val_count(analysis: CertificationAnalysis, step: int) -> float:
    """Return the validation set size at which every step up to `step` would probably pass.

    This is the normal approximation. The expected mean loss must be below the limit at each step.
    """
    limit = analysis.options.target.limit
    loss_counts, gain_counts = analysis.expected_counts
    loss_rates = loss_counts[: step + 1] / len(analysis.val_indices)
    gain_rates = gain_counts[: step + 1] / len(analysis.val_indices)
    mean_losses = loss_rates - gain_rates
    null_deviations = np.sqrt(2 * gain_rates + limit * (1 - limit))
    expected_deviations = np.sqrt(loss_rates + gain_rates - mean_losses**2)
    required_margins = Z_ONE_SIDED * null_deviations + _Z_POWER_80 * expected_deviations
    # By the rule of three, even a sample without any loss needs 3 / limit prompts.
    return float(max(((required_margins / (limit - mean_losses)) ** 2).max(), 3 / limit))


def _round_up(number: float) -> int:
    """Round up to two significant digits, and at least to a multiple of 10."""
    unit: int = 10 ** max(len(str(int(number))) - 2, 1)
    return ceil(number / unit) * unit
