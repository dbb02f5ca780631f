"""Reveal a workload's labels in the order of the labelling queue, without a label file."""

import numpy as np

from cascade.data.splits import CAL
from cascade.fitting.certification import MIN_CAL_LABELS, CertificationAnalysis
from cascade.fitting.dataset import UNKNOWN, FitDataset


def keep_first_cal_labels(dataset: FitDataset) -> FitDataset:
    labels = np.full_like(dataset.correct, UNKNOWN)
    cal_indices = dataset.get_split_indices(CAL)[:MIN_CAL_LABELS]
    labels[:, cal_indices] = dataset.correct[:, cal_indices]
    return dataset.replace_labels(labels)


def reveal_labels(
    analysis: CertificationAnalysis, true_labels: np.ndarray, budget: int
) -> FitDataset:
    """Return the dataset after the first `budget` pending reviews."""
    reviews = analysis.pending_reviews
    prompt_indices = analysis.val_indices[reviews.val_positions[:budget]]
    labels = analysis.dataset.correct.copy()
    for tiers in (reviews.tiers[:budget], -1):  # the reviewed tier, and the top tier
        labels[tiers, prompt_indices] = true_labels[tiers, prompt_indices]
    return analysis.dataset.replace_labels(labels).propagate_labels()
