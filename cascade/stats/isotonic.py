"""Isotonic regression: a non-decreasing calibration curve from scores to error probabilities."""

from typing import NamedTuple

import numpy as np

from cascade.utils.array_types import FloatArray, IntArray

_TIE_TOLERANCE = 1e-15  # scores closer than this are treated as equal
_MIN_RELATIVE_GAP = 1e-9  # another JSON parser might round closer knots to the same number
_TOTAL_INCREASE = 1e-4  # spread over a curve to make it strictly increasing


class CalibrationCurve(NamedTuple):
    """A piecewise linear function through the knots with scores `x` and probabilities `y`."""

    x: FloatArray
    y: FloatArray

    def __call__(self, scores: FloatArray) -> FloatArray:
        """Evaluate the curve. It is constant beyond the outer knots, and maps NaN to NaN."""
        return np.where(np.isnan(scores), np.nan, np.interp(scores, self.x, self.y))


def fit_isotonic(scores: FloatArray, errors: FloatArray) -> CalibrationCurve:
    """Fit the probability that `errors` is 1 as a non-decreasing function of `scores`.

    A knot's probability often equals a threshold, and that comparison must have the same result
    as in ucci-router. scipy's implementation differs in the last bit, and importing scikit-learn
    takes longer than a fit, so the algorithm is implemented here.
    """
    order = np.argsort(scores)
    scores, errors = scores[order], errors[order]
    group_starts = _find_tie_group_starts(scores)
    row_counts = np.diff(group_starts, append=len(scores))
    error_rates = np.add.reduceat(errors, group_starts) / row_counts
    probabilities = _pool_adjacent_violators(error_rates, row_counts)
    # Only the first and the last point of each constant segment are needed for interpolation.
    is_knot = (np.diff(probabilities, prepend=-1) != 0) | (np.diff(probabilities, append=2) != 0)
    return CalibrationCurve(scores[group_starts][is_knot], probabilities[is_knot])


def _find_tie_group_starts(sorted_scores: FloatArray) -> IntArray:
    """Return the first index of each group of scores that are equal within `_TIE_TOLERANCE`."""
    distinct_starts = np.flatnonzero(np.diff(sorted_scores, prepend=-np.inf))
    if not (np.diff(sorted_scores[distinct_starts]) < _TIE_TOLERANCE).any():
        return distinct_starts  # the usual case, which needs no Python loop
    group_starts = [distinct_starts[0]]
    for start in distinct_starts[1:]:
        if sorted_scores[start] - sorted_scores[group_starts[-1]] >= _TIE_TOLERANCE:
            group_starts.append(start)
    return np.array(group_starts)


def _pool_adjacent_violators(error_rates: FloatArray, row_counts: IntArray) -> FloatArray:
    """Return the non-decreasing least-squares fit to `error_rates`, weighted by `row_counts`."""
    # Consecutive groups without errors always end up in one block. Merging them in advance
    # shortens the Python loop.
    run_starts = np.flatnonzero(error_rates + np.append(1, error_rates[:-1]))
    runs = zip(
        error_rates[run_starts].tolist(),
        np.add.reduceat(row_counts, run_starts).tolist(),
        np.diff(run_starts, append=len(error_rates)).tolist(),
        strict=True,
    )
    # Each block is (error rate, error count, row count, group count). Plain tuples are faster
    # to create than named ones.
    blocks: list[tuple[float, float, int, int]] = []
    for error_rate, row_count, group_count in runs:
        error_count = error_rate * row_count
        while blocks and blocks[-1][0] > error_rate:
            _, previous_error_count, previous_row_count, previous_group_count = blocks.pop()
            error_count += previous_error_count
            row_count += previous_row_count
            group_count += previous_group_count
            error_rate = error_count / row_count
        blocks.append((error_rate, error_count, row_count, group_count))
    return np.repeat([block[0] for block in blocks], [block[3] for block in blocks])


def make_strictly_increasing(
    curve: CalibrationCurve, score_threshold: float
) -> tuple[CalibrationCurve, float]:
    """Return a strictly increasing approximation of `curve` on [0, 1], and a threshold on it.

    The new curve exceeds the returned probability threshold if and only if the score exceeds
    `score_threshold`. A knot is added close to each side of `score_threshold`, which makes the
    curve so steep there that rounding errors cannot change the comparison.
    """
    gap = max(score_threshold * _MIN_RELATIVE_GAP, 1e-300)
    inner_x = curve.x[np.diff(curve.x, prepend=0) > curve.x * _MIN_RELATIVE_GAP]
    is_far_from_threshold = np.abs(inner_x - score_threshold) > 2 * gap
    inner_x = inner_x[is_far_from_threshold & (inner_x < 1 - _MIN_RELATIVE_GAP)]
    threshold_x = (
        max(score_threshold - gap, 0.0),
        score_threshold,
        min(score_threshold + gap, 1.0),
    )
    x = np.array(sorted({0.0, *threshold_x, 1.0, *inner_x.tolist()}))
    y = (curve(x) * (1 - _TOTAL_INCREASE) + np.linspace(0, _TOTAL_INCREASE, len(x))).clip(0, 1)
    return CalibrationCurve(x, y), float(y[np.searchsorted(x, score_threshold)])
