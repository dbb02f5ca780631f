"""Run version 0.1.0 on draws of a workload. Its package must come first on `PYTHONPATH`.

Standard input is a JSON object with `rows`, `draws`, `options` and `label_budget`. Standard output
has, for each setting, the indices of the rows that each draw's router keeps.
"""

import json
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from cascade.workbench.assembly import build_sample
from cascade.workbench.certify import NONE
from cascade.workbench.options import FitOptions
from cascade.workbench.outlook import MIN_CAL_LABELS, Outlook
from cascade.workbench.plan import make_plan
from cascade.workbench.sample import UNKNOWN
from cascade.workbench.signal_inputs import signal_inputs
from cascade.workbench.splits import CAL

from cascade.workbench import read_pairs

VAL_SAMPLES = (300, 600, 1000, None)


def load_pairs(rows: list[dict[str, Any]]) -> Any:
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "pairs.jsonl")
        path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))
        return read_pairs(path)


def iter_keep_masks(
    pairs: Any, population: list[Any], options: FitOptions, label_budget: int
) -> Iterator[tuple[str, np.ndarray]]:
    """Yield each setting's name and keep mask. Labels are revealed in its queue's order."""
    plans = {}
    for val_sample in VAL_SAMPLES:
        sample = build_sample(pairs, replace(options, val_sample=val_sample))
        true_labels = sample.correct.copy()
        for signal_name in ("u", "learned"):
            cal_indices = sample.indices(CAL)[:MIN_CAL_LABELS]
            sample.correct[:] = UNKNOWN
            sample.correct[:, cal_indices] = true_labels[:, cal_indices]
            if signal_name not in plans:  # a plan depends on cal alone
                plan = make_plan(sample, replace(options, signal=signal_name))
                signal = plan.signals[0]
                scores = [
                    signal.score(signal_inputs(row)) if signal else row.u for row in population
                ]
                plans[signal_name] = plan, np.array(scores, dtype=float)
            plan, scores = plans[signal_name]
            sweep = plan.ladder(sample, options.costs)
            analysis = Outlook(sample, sweep, options)
            indices = analysis.val[analysis.reviews[1][:label_budget]]
            sample.correct[:, indices] = true_labels[:, indices]
            step = Outlook(sample, sweep, options).now.step
            threshold = -1.0 if step == NONE else plan.cuts[step][0]
            yield f"{signal_name}, val_sample {val_sample or 'all'}", scores <= threshold


def main() -> None:
    job = json.load(sys.stdin)
    options = FitOptions(**job["options"], accept_labels="reference")
    population = list(load_pairs(job["rows"]))
    has_answer = np.array([bool((row.answer or "").strip()) for row in population])
    kept_indices = defaultdict(list)
    for draw in job["draws"]:
        pairs = load_pairs([job["rows"][index] | fields for index, fields in draw])
        for setting, mask in iter_keep_masks(pairs, population, options, job["label_budget"]):
            kept_indices[setting].append(np.flatnonzero(mask & has_answer).tolist())
    json.dump(kept_indices, sys.stdout)


if __name__ == "__main__":
    main()
