"""Replay a UCCI reader, which decides on u alone and checks nothing else about an answer."""

from dataclasses import replace

import numpy as np

from cascade.fitting.dataset import FitDataset


def replay_ucci_reader(dataset: FitDataset) -> FitDataset:
    """Return a copy in which every answer that has a u can be kept.

    A defective or invalid answer then reaches the client, so it is wrong and equals no other. No
    answer that the gate would escalate counts as a gain, so a `max_loss` also holds in the gate.
    """
    indices = dataset.representative_indices
    u = np.array([rows.columns.u[indices] for rows in dataset.tier_pairs])
    is_unusable = np.zeros_like(dataset.answer_defective)
    is_unusable[:-1] = dataset.answer_defective[:-1] | dataset.answer_invalid
    answers_equal = dataset.answers_equal & ~is_unusable & ~is_unusable[:, None]
    answers_equal |= np.eye(len(is_unusable), dtype=bool)[:, :, None]
    is_outside_scope = ~dataset.is_eligible & ~is_unusable[:-1]
    return replace(
        dataset,
        u=u,
        is_eligible=np.ones_like(dataset.is_eligible),
        is_validated=False,
        correct=np.where(is_unusable & (dataset.correct == 1), np.int8(0), dataset.correct),
        answers_equal=answers_equal,
        answer_empty=dataset.answer_empty | is_unusable,
        is_top_presumed_correct=dataset.is_top_presumed_correct | is_outside_scope.any(axis=0),
        diagnostics=(),
    )
