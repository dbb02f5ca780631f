"""Detect labels that would mislead a fit: a biased sample, or references that rarely match."""

import numpy as np

from cascade.config.fit import DatasetOptions
from cascade.data.splits import SPLITS
from cascade.errors import InputError
from cascade.fitting.dataset import UNKNOWN, FitDataset
from cascade.fitting.preprocessing.baseline import compute_reference_match_rate
from cascade.stats.ks_test import compute_ks_p_value
from cascade.utils.messages import truncate_repr

_BIAS_P_VALUE = 1e-6  # so small that a random sample is practically never rejected
_MIN_MATCH_RATE = 0.2


def require_random_labels(dataset: FitDataset, split: int) -> None:
    """Raise `InputError` if the labelled and unlabelled rows of `split` clearly differ in u."""
    is_eligible = ~dataset.answer_missing.any(axis=0) & ~dataset.get_targeted_mask()
    for tier, u in enumerate(dataset.u):
        is_reviewable = (dataset.split == split) & ~np.isnan(u) & is_eligible
        is_labelled = dataset.correct[tier] != UNKNOWN
        labelled_u, unlabelled_u = u[is_reviewable & is_labelled], u[is_reviewable & ~is_labelled]
        if compute_ks_p_value(labelled_u, unlabelled_u) < _BIAS_P_VALUE:
            raise InputError(
                f"{dataset.source}: the {len(labelled_u):,} labelled {SPLITS[split]} rows are not "
                f"a random sample: their median u is {np.median(labelled_u):.3g}, against "
                f"{np.median(unlabelled_u):.3g} for the {len(unlabelled_u):,} others. Label the "
                "others too, or clear these labels and let 02_label choose the rows."
            )


def require_extracted_values(dataset: FitDataset, options: DatasetOptions) -> None:
    """Raise `InputError` if `extract` fails on every complete answer of the smaller models."""
    is_failed = dataset.extraction_failed[:-1]
    if options.extract and is_failed.any() and (is_failed | dataset.answer_defective[:-1]).all():
        tier, prompt = np.argwhere(is_failed)[0].tolist()
        location = dataset.tier_pairs[tier].format_location(dataset.representative_indices[prompt])
        raise InputError(
            f"{location}: extract = {str(options.extract)!r} fails on every small answer, such as "
            f"{truncate_repr(dataset.get_pair(tier, prompt).answer)}. Correct `extract`."
        )


def require_matching_references(dataset: FitDataset) -> None:
    """Raise `InputError` if the large model fails nearly all reference labels.

    The references are then written in another format than the answers, and say nothing about them.
    """
    match_rate = compute_reference_match_rate(dataset)
    if match_rate is not None and match_rate < _MIN_MATCH_RATE:
        raise InputError(
            f"{dataset.source}: the large model matches only {match_rate:.0%} of the reference "
            "answers. Write `reference` in the format of the models' answers, set `extract` or a "
            "less strict `compare`, or use human labels."
        )
