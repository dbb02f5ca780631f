"""Divide the significance level among tests on nested samples ("looks").

The first look's size fixes the size and the level of every further look, and the levels add up to
`ALPHA`. By the union bound, the best result of all looks is therefore false with probability at
most `ALPHA`, whatever decides how many of them are taken. A size that the user chose after seeing
a result would not be covered by that bound.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import fsum

from cascade.stats.significance import ALPHA

FIRST_LOOK_ALPHA = 0.04
# At its lower level, a further look needs about twice the rows to equal the first one's power.
_SIZE_GROWTH = 3
_MIN_LAST_GROWTH = 1.5  # a look is skipped if all rows are fewer than this multiple of its size
_ALPHA_DECIMALS = 12  # removes floating-point error from stored levels


@dataclass(frozen=True)
class Look:
    """One test on a prefix of the validation set. Field names are keys in the router file.

    Attributes
    ----------
    size : int or None
        The number of validation prompts, in hash order. None means all of them.
    alpha : float
        The significance level of the test.
    label_budget : int or None
        The total number of validation labels for which the look was planned, if any.
    """

    size: int | None
    alpha: float
    label_budget: int | None = None


def create_first_look(size: int | None, label_budget: int | None = None) -> Look:
    """Return the first look. One at all rows takes the whole level, because none can follow it."""
    return Look(size, ALPHA if size is None else FIRST_LOOK_ALPHA, label_budget)


def create_next_look(
    looks: Sequence[Look], row_count: int, label_budget: int | None = None
) -> Look | None:
    """Return the look after `looks`, or None if the last of them covers all `row_count` rows."""
    last_size = looks[-1].size if looks else None
    if last_size is None or last_size >= row_count:
        return None
    size = _SIZE_GROWTH * last_size
    is_last = _MIN_LAST_GROWTH * size > row_count
    return _create_further_look(looks, None if is_last else size, label_budget)


def _create_further_look(looks: Sequence[Look], size: int | None, label_budget: int | None) -> Look:
    """Return a look with half of the level that `looks` leave, or all of it if `size` is None."""
    remaining_alpha = round(ALPHA - fsum(look.alpha for look in looks), _ALPHA_DECIMALS)
    return Look(size, remaining_alpha if size is None else remaining_alpha / 2, label_budget)


def build_looks(records: Iterable[tuple[int | None, int | None]]) -> tuple[Look, ...]:
    """Return the looks of the recorded (size, label budget) pairs, oldest first, with their levels.

    A size that is not larger than the one before it is ignored: it repeats a look.
    """
    looks: list[Look] = []
    for size, label_budget in records:
        if not looks:
            looks.append(create_first_look(size, label_budget))
        elif (last_size := looks[-1].size) is not None and (size is None or size > last_size):
            looks.append(_create_further_look(looks, size, label_budget))
    return tuple(looks)
