"""Measure how often a user who always extends the validation sample gets a router that misses.

`python benchmarks/extension.py [CAL_SET_COUNT]` exits with 1 if a miss rate is significantly above
5%. The last column is the control, in which every look is tested at the whole 5%.
"""

import sys
from pathlib import Path

import numpy as np

from cascade.stats.binomial import OutcomeCounts
from cascade.stats.significance import CONFIDENCE

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from helpers.extension_simulation import POPULATIONS, simulate_extensions

DEFAULT_CAL_SET_COUNT = 20
FITS_PER_CAL_SET = 500
LABEL_BUDGET = 100
PROMPT_COUNT = 10_000


def main(cal_set_count: int = DEFAULT_CAL_SET_COUNT) -> int:
    print("| Population | Fits | Mean looks | Misses | Misses with 5% for each look |")
    print("|---" * 5 + "|")
    is_passed = True
    for name, population in POPULATIONS.items():
        outcomes = [
            outcome
            for seed in range(cal_set_count)
            for outcome in simulate_extensions(
                population,
                label_budget=LABEL_BUDGET,
                prompt_count=PROMPT_COUNT,
                fit_count=FITS_PER_CAL_SET,
                seed=seed,
            )
        ]
        look_count, miss_rate, control_rate = np.mean(outcomes, axis=0)
        print(
            f"| {name} | {len(outcomes):,} | {look_count:.1f} | {miss_rate:.1%} "
            f"| {control_rate:.1%} |",
            flush=True,
        )
        miss_count = sum(outcome.is_missed for outcome in outcomes)
        counts = OutcomeCounts(len(outcomes) - miss_count, miss_count)
        is_passed &= not counts.is_significantly_below(CONFIDENCE)
    return 0 if is_passed else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
