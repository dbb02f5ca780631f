"""Compare the CPU time of two functions."""

from collections.abc import Callable, Sequence
from statistics import median
from time import process_time


def measure_microseconds[T](function: Callable[[T], object], inputs: Sequence[T]) -> float:
    """Return the mean CPU time of `function` over `inputs`."""
    start_time = process_time()
    for value in inputs:
        function(value)
    return (process_time() - start_time) / len(inputs) * 1e6


def compare_timings(
    measure_first: Callable[[], float], measure_second: Callable[[], float], round_count: int
) -> tuple[float, float]:
    """Return the median of each measurement. They alternate, so both see the same machine load."""
    rounds = [(measure_first(), measure_second()) for _ in range(round_count)]
    return median(first for first, _ in rounds), median(second for _, second in rounds)
