"""What to do after each status of `monitor`."""

from dataclasses import dataclass

import numpy as np

from cascade.monitoring.disagreement import Disagreement
from cascade.monitoring.losses import LiveLosses
from cascade.monitoring.sample import LiveSample
from cascade.stats.sequential_test import is_mean_above_limit, is_mean_below_limit
from cascade.utils.array_types import FloatArray
from cascade.utils.diagnostics import Diagnostic

MAX_PROJECTED_COUNT = 100_000
_PROJECTION_STEPS = np.unique(np.geomspace(10, MAX_PROJECTED_COUNT, 50).round().astype(int))


@dataclass(frozen=True)
class FitAgain(Diagnostic):
    since: str | None  # None if the log has no times

    def format_message(self) -> str:
        refit = (
            "pair the live log into a new pairs file, label it, and run `cascade fit`."
            if self.since is None
            else f"run `cascade pair` on the live log. Then label and fit with "
            f"since={self.since!r}, which leaves out the traffic before the change."
        )
        return (
            "Restart with `cascade serve --dry-run` now: the top tier then answers, and every "
            f"request is sampled. After a few thousand requests, {refit}"
        )


@dataclass(frozen=True)
class CertifyAccuracy(Diagnostic):
    def format_message(self) -> str:
        return (
            "A budget limits only the cost. To limit the errors, pair the live log into a new "
            "pairs file, label it, and fit with max_loss."
        )


@dataclass(frozen=True)
class LabelPairs(Diagnostic):
    def format_message(self) -> str:
        return (
            "Label them in 06_monitor, or export them with the `sheet` flag of `cascade monitor`."
        )


@dataclass(frozen=True)
class EnableShadows(Diagnostic):
    def format_message(self) -> str:
        return (
            "Under [router], name the log in ucci_observations, and set ucci_shadow_strong = true "
            "(for a cloud tier, shadow_cloud = true under [serving]). Keep any sample_rate above "
            "0, and serve some requests."
        )


@dataclass(frozen=True)
class WaitForRequests(Diagnostic):
    sampled_count: int
    request_count: int  # including those that are not sampled

    def format_message(self) -> str:
        if self.sampled_count > MAX_PROJECTED_COUNT:
            return (
                f"The loss is so near its limit that {MAX_PROJECTED_COUNT:,} more sampled requests "
                "would not decide. Keep running the monitor to detect a rise."
            )
        return (
            f"At the present rates, run it again after about {self.sampled_count:,} more sampled "
            f"requests, which takes about {self.request_count:,} more requests."
        )


def estimate_change_time(
    sample: LiveSample, losses: LiveLosses, disagreement: Disagreement | None
) -> str | None:
    """Return the time from which the loss has exceeded its limit."""
    start_index = _find_excess_start(losses.best - losses.limit)
    if disagreement and disagreement.has_risen:
        # The labels may cover only the latest requests, whereas the alarm sees all of them.
        excesses = sample.may_lose_accuracy - disagreement.fitted_upper_bound * sample.is_comparable
        start_index = min(start_index, _find_excess_start(excesses))
    return sample.pairs[int(sample.pair_indices[start_index, 0])].time


def _find_excess_start(excesses: FloatArray) -> int:
    """Return the start index of the suffix of `excesses` with the largest standardized sum."""
    standardized_sums = np.cumsum(excesses[::-1]) / np.sqrt(np.arange(1, len(excesses) + 1))
    return len(excesses) - 1 - int(np.argmax(standardized_sums))


def project_request_count(losses: LiveLosses, request_count: int) -> WaitForRequests:
    """Estimate how many more requests change the status, if their losses repeat the past ones."""
    neutral_losses, limit, sampled_count = losses.neutral, losses.limit, len(losses.worst)
    for added_count in _PROJECTION_STEPS.tolist():
        # A stride that is an irrational share of the sample draws evenly from all of it.
        draws = (np.arange(added_count) * (5**0.5 - 1) / 2 % 1 * sampled_count).astype(int)
        indices = np.append(np.arange(sampled_count), draws)
        if is_mean_below_limit(neutral_losses[indices], limit) or (
            losses.worst.mean() > limit and is_mean_above_limit(losses.worst[indices], limit)
        ):
            break
    else:
        added_count = MAX_PROJECTED_COUNT + 1
    return WaitForRequests(added_count, round(added_count * request_count / sampled_count))
