"""Simulate the monitor's false alarms and detection delay. All data and labels are simulated.

Each run fits a router on 2,000 requests and then draws sampled live requests. The tests reject if
they would at any time, so the rates are those of a monitor that runs after every request.
"""

from bisect import bisect_left
from collections.abc import Callable
from types import SimpleNamespace

import numpy as np

from cascade.data.pair_table import PairTable
from cascade.errors import TargetUnreachable
from cascade.fitting.pipeline import fit
from cascade.monitoring.disagreement import is_rate_above_bound, measure_disagreement
from cascade.stats.sequential_test import is_mean_above_limit

RUN_COUNT = 100
FIT_COUNT, LIVE_COUNT, HISTORY_COUNT, CHANGED_COUNT = 2000, 20_000, 2050, 2000
MAX_LOSS = 0.02


def draw_prompts(random: np.random.Generator, count: int) -> np.ndarray:
    """Return rows of u, whether the small model is correct, and whether the large one is."""
    u = random.random(count)
    return np.column_stack([u, random.random(count) >= u**2, random.random(count) < 0.95])


def draw_requests(
    random: np.random.Generator, count: int, recurring_prompts: np.ndarray, recurring_share: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return prompt IDs and their rows. `recurring_share` of them follow a Zipf law."""
    ids, rows = np.arange(count) + len(recurring_prompts), draw_prompts(random, count)
    is_recurring = random.random(count) < recurring_share
    weights = 1 / np.arange(1, len(recurring_prompts) + 1)
    ids[is_recurring] = random.choice(len(weights), is_recurring.sum(), p=weights / weights.sum())
    rows[is_recurring] = recurring_prompts[ids[is_recurring]]
    return ids, rows


def find_delay(is_detected: Callable[[np.ndarray], bool], values: np.ndarray) -> int | None:
    """Return the number of values after `HISTORY_COUNT` that the detection takes."""
    counts = range(HISTORY_COUNT, len(values) + 1)
    delay = bisect_left(counts, True, key=lambda count: is_detected(values[:count]))
    return delay if delay < len(counts) else None


def simulate_deployments(recurring_share: float) -> None:
    false_alarms, false_refits, fitted_rates = [], [], []
    delays: dict[tuple[str, float], list[int | None]] = {}
    for seed in range(RUN_COUNT):
        random = np.random.default_rng(seed)
        recurring_prompts = draw_prompts(random, 40)
        ids, rows = draw_requests(random, FIT_COUNT, recurring_prompts, recurring_share)
        pairs = PairTable.from_rows(
            {
                "id": str(index),
                "prompt": f"{seed} {prompt_id}",
                "u": u,
                "answer": "right" if small else "wrong",
                "large_answer": "right" if large else "also wrong",
                "small_correct": int(small),
                "large_correct": int(large),
                "label_source": "reference",
            }
            for index, (prompt_id, (u, small, large)) in enumerate(
                zip(ids, rows.tolist(), strict=True)
            )
        )
        try:
            result = fit(
                pairs,
                stage="local_fast",
                max_loss=MAX_LOSS,
                c_small=1,
                c_large=10,
                accept_labels="reference",
            )
        except TargetUnreachable:
            continue
        u, small, large = draw_requests(random, LIVE_COUNT, recurring_prompts, recurring_share)[1].T
        is_kept = result.decision_rules[0].get_keep_mask(u)
        is_differing = is_kept & (small * large == 0)
        sample = SimpleNamespace(
            is_comparable=is_kept, is_differing=is_differing, may_lose_accuracy=is_differing
        )
        disagreement = measure_disagreement(result.profile.disagreement, sample)
        losses = (large - small) * is_kept
        false_alarms.append(disagreement.has_risen)
        fitted_rates.append(disagreement.fitted_rate)
        if losses.mean() <= MAX_LOSS:
            false_refits.append(is_mean_above_limit(losses, MAX_LOSS))
        if seed % 4:
            continue
        count = HISTORY_COUNT + CHANGED_COUNT
        for wrong_share in (0.2, 0.62, 1.0):
            is_broken = (random.random(count) < wrong_share) & (np.arange(count) >= HISTORY_COUNT)
            outcomes = np.where(is_kept[:count], is_differing[:count] | is_broken, -1)
            bound = disagreement.fitted_upper_bound
            delays.setdefault(("alarm", wrong_share), []).append(
                find_delay(
                    lambda each, bound=bound: is_rate_above_bound(each[each >= 0] == 1, bound),
                    outcomes,
                )
            )
            changed_losses = (large[:count] - small[:count] * ~is_broken) * is_kept[:count]
            delays.setdefault(("refit", wrong_share), []).append(
                find_delay(lambda each: is_mean_above_limit(each, MAX_LOSS), changed_losses)
            )
    print(f"{recurring_share:.0%} recurring; disagreement at the fit {np.mean(fitted_rates):.0%}")
    print(f"  false alarms: {sum(false_alarms)} of {len(false_alarms)}")
    print(f"  false refits: {sum(false_refits)} of {len(false_refits)}")
    for (name, wrong_share), values in delays.items():
        detected = [value for value in values if value is not None]
        print(
            f"  {name}, {wrong_share:.0%} of kept answers turn wrong: {len(detected)} of "
            f"{len(values)} detected, median delay {np.median(detected):.0f} sampled requests"
        )


if __name__ == "__main__":
    for share in (0, 0.25):
        simulate_deployments(share)
