"""A progress bar for operations that may or may not take long."""

import sys
from time import monotonic
from typing import Never, Self

lazy from tqdm import tqdm

DELAY_SECONDS = 1.5
_MIN_ABBREVIATED_TOTAL = 100_000  # from this total on, counts are displayed as "100k"


class DelayedProgressBar:
    """A tqdm bar on stderr that appears after `DELAY_SECONDS`.

    Unlike tqdm's own `delay` option, this spares a short operation the import of tqdm.
    """

    def __init__(self, description: str, total: int | None, unit: str) -> None:
        self._description = description
        self._total = total
        self._unit = unit
        self._start_time = monotonic()
        self._completed_count = 0
        self._bar: tqdm[Never] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def add_progress(self, count: int = 1) -> None:
        """Record that `count` more units are complete."""
        self._completed_count += count
        if self._bar is not None:
            self._bar.update(count)
        elif monotonic() - self._start_time > DELAY_SECONDS:
            self._bar = tqdm(
                desc=self._description,
                total=self._total,
                unit=self._unit,
                initial=self._completed_count,
                unit_scale=(self._total or 0) >= _MIN_ABBREVIATED_TOTAL,
                mininterval=0.2 if sys.stderr.isatty() else 2,
                smoothing=0.05,
            )
