"""Forecast the step that the fixed-sequence test certifies once all reviews are done."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cascade.config.targets import Target
from cascade.fitting.dataset import LabelArray
from cascade.fitting.fixed_sequence_test import run_exact_tests
from cascade.fitting.review_simulation import ReviewSimulation
from cascade.stats.significance import ALPHA
from cascade.utils.array_types import IntArray

MIN_REVIEWS = 10  # with fewer reviewed answers, a forecast mostly reflects its prior
TAIL_PROBABILITY = ALPHA / 2
_MAX_SIMULATED_STEPS = 64
_LOW_DRAW_COUNT = round(1 / TAIL_PROBABILITY) - 1  # so that the minimum estimates that quantile
_MEDIAN_DRAW_COUNT = 15


class StepForecast(NamedTuple):
    """The ends of a 95% prediction interval, the median, and an upper bound for each draw."""

    low: int
    expected: int
    high: int
    max_steps: IntArray


def forecast_steps(
    simulation: ReviewSimulation,
    target: Target,
    *,
    val_count: int,
    min_step: int,
    max_step: int,
    alpha: float = ALPHA,
) -> StepForecast:
    """Run the exact tests on simulated reviews.

    `min_step` is certified already, and no outcome of the reviews certifies more than `max_step`.
    """
    if max_step <= min_step:
        return StepForecast(min_step, min_step, min_step, np.array([min_step]))
    steps = select_steps(min_step + 1, max_step)
    losses, gains = simulation.simulate_counts(steps)
    is_passed = run_exact_tests(losses, gains, val_count, target, target.limit, alpha)
    passed_counts = np.sort(is_passed.cumprod(axis=1).sum(axis=1))
    # An outcome's first failure lies between its last passed and its first failed simulated step.
    min_steps = np.append(min_step, steps)[passed_counts]
    max_steps = np.append(steps - 1, max_step)[passed_counts]
    tail_count, median = int(TAIL_PROBABILITY * len(passed_counts)), len(passed_counts) // 2
    return StepForecast(
        low=int(min_steps[tail_count]),
        expected=int(min_steps[median] + max_steps[median]) // 2,
        high=int(max_steps[-1 - tail_count]),
        max_steps=max_steps,
    )


def apply_request_bound(
    forecast: StepForecast,
    simulation: ReviewSimulation,
    find_step: Callable[[LabelArray, bool], int],
) -> StepForecast:
    """Lower `forecast` for the bound per request, which the simulated counts omit.

    `find_step(losses, best_case)` returns the step that all conditions certify. It is slow, so
    there are few draws. They could put `high` too low, and so advise stopping wrongly, so `high`
    is left as it is.
    """
    low_steps = [find_step(losses, False) for losses in simulation.iter_losses(_LOW_DRAW_COUNT)]
    steps = [find_step(losses, True) for losses in simulation.iter_losses(_MEDIAN_DRAW_COUNT)]
    low = min(forecast.low, *low_steps)
    expected = max(low, min(forecast.expected, int(np.median(steps))))
    return forecast._replace(low=low, expected=expected)


def combine_forecasts(first: StepForecast, second: StepForecast) -> StepForecast:
    """Return the forecast of the better of two looks, whose outcomes rise and fall together."""
    return StepForecast(
        low=max(first.low, second.low),
        expected=max(first.expected, second.expected),
        high=max(first.high, second.high),
        max_steps=np.maximum(first.max_steps, second.max_steps),
    )


def select_steps(first_step: int, last_step: int) -> IntArray:
    """Return evenly spaced steps to simulate, including `first_step` and `last_step`."""
    return np.unique(np.linspace(first_step, last_step, _MAX_SIMULATED_STEPS).astype(np.int64))
