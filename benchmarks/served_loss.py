"""How often the loss that the gate serves exceeds `max_loss`, over simulated deployments."""

import argparse
import logging
import sys
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from helpers.simulated_traffic import MAX_LOSS, simulate_deployment


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=200)
    draw_count = parser.parse_args().draws
    logging.getLogger("cascade").setLevel(logging.ERROR)
    results = []
    for seed in range(draw_count):
        with tempfile.TemporaryDirectory() as directory, redirect_stdout(None):
            results.append(simulate_deployment(seed, Path(directory)))
    kept_shares, *losses_by_traffic = np.array(results).T
    print(f"{(kept_shares > 0).sum()} of {draw_count} fits certified a router.")
    print(f"Mean share kept: {kept_shares.mean():.3f}")
    for name, losses in zip(("Unchanged", "Mixed"), losses_by_traffic, strict=True):
        miss_rate = (losses > MAX_LOSS).mean()
        print(f"{name} traffic: mean loss {losses.mean():.4f}, above {MAX_LOSS} in {miss_rate:.1%}")


if __name__ == "__main__":
    main()
