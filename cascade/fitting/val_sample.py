"""The smallest validation sample that can certify a target."""

from math import ceil, log, log1p

import numpy as np

from cascade.config.targets import Target
from cascade.errors import UsageError
from cascade.fitting.fixed_sequence_test import run_exact_tests
from cascade.stats.significance import ALPHA


def compute_min_val_sample(target: Target, alpha: float = ALPHA) -> int:
    """Return the fewest validation prompts with which a router without any loss is certified.

    The result is 1 if the size makes no difference, or the minimum depends on the costs.
    """
    if not (target.requires_labels and 0 < target.limit < 1):
        return 1
    size = ceil(log(alpha) / log1p(-target.limit))  # no valid test passes with fewer prompts
    while not run_exact_tests(np.zeros(1), np.zeros(1), size, target, target.limit, alpha)[0]:
        size += 1
    return size


def check_val_sample(size: int | None, target: Target) -> None:
    """Raise `UsageError` if a sample of `size` prompts is too small to certify `target`."""
    if size is not None and size < (min_size := compute_min_val_sample(target)):
        raise UsageError(
            f"val_sample must be at least {min_size:,} to certify {target.describe_guarantee()}; "
            f"got {size:,}. With fewer rows, even answers without any loss fail the test. "
            f"{2 * min_size:,} or more leave room for a few losses."
        )
