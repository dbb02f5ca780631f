"""Read the looks at the validation set that a label file records."""

from dataclasses import replace

import numpy as np

from cascade.config.fit import FitOptions
from cascade.data.labels.event_log import ACTIONS_WITH_LABELS
from cascade.data.labels.resolution import ResolvedLabels
from cascade.data.splits import VAL
from cascade.fitting.dataset import UNUSED, FitDataset
from cascade.stats.looks import Look, build_looks


def read_recorded_looks(
    resolved_labels: ResolvedLabels, dataset: FitDataset, options: FitOptions
) -> tuple[Look, ...]:
    """Return the looks that labelling has started. The last has the largest recorded budget.

    `options` is the result of `ResolvedLabels.apply_val_sample`. Validation verdicts without a
    record of their sample were given on all rows, so they are one look at all rows.
    """
    if options.val_sample is not None:
        return ()
    records = [
        (event.val_sample or None, event.label_budget)
        for event in resolved_labels.list_look_events(options)
    ]
    sizes = resolved_labels.list_val_sample_sizes(options)
    if None in sizes or (not (sizes or records) and count_val_verdicts(resolved_labels, dataset)):
        records.insert(0, (None, None))
    if not records:
        return ()
    *earlier_looks, last_look = build_looks(records)
    label_budget = max((budget for _, budget in records if budget is not None), default=None)
    return (*earlier_looks, replace(last_look, label_budget=label_budget))


def count_val_verdicts(resolved_labels: ResolvedLabels, dataset: FitDataset) -> int:
    """Return the number of validation prompts that have a verdict in the label file."""
    pair_ids = {
        pair.id for event, pair in resolved_labels.events if event.action in ACTIONS_WITH_LABELS
    }
    indices = np.concatenate([rows.find_indices(pair_ids) for rows in dataset.tier_pairs])
    prompts = np.unique(dataset.prompt_by_request[indices])
    return int(np.isin(dataset.split[prompts], (VAL, UNUSED)).sum())
