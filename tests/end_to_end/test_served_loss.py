"""The loss that the gate serves, after a real collection, pairing and fit on simulated models.

benchmarks/served_loss.py measures the share of fits that miss the limit, on many more seeds.
"""

import numpy as np
from helpers.simulated_traffic import MAX_LOSS, simulate_deployment

DEPLOYMENT_COUNT = 8
# At a miss rate of 5%, more than 2 misses in 8 deployments have a probability of 0.6%.
MAX_MISS_COUNT = 2


def test_served_loss_within_limit_under_truncation_recurrence_and_changes(tmp_path_factory):
    kept_shares, *losses_by_traffic = np.array(
        [
            simulate_deployment(seed, tmp_path_factory.mktemp("deployment"))
            for seed in range(DEPLOYMENT_COUNT)
        ]
    ).T
    assert kept_shares.mean() > 0.2
    for losses in losses_by_traffic:
        assert (losses > MAX_LOSS).sum() <= MAX_MISS_COUNT
