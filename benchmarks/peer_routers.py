"""Routers without a certificate, as other tools build them, on the rows of one draw.

A tuned threshold is the highest at which the observed loss is within the target. It has as many
labels as a fit, and spends them on a random sample of the answers that differ.
"""

from functools import cache

import numpy as np
from populations import Draw
from priced_workloads import (
    MAX_LOSS,
    ModelPair,
    Outcome,
    compute_call_costs,
    compute_losses,
    load_priced_rows,
    measure_outcome,
    read_answer_values,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from cascade.comparison.extractor import AnswerExtractor

HAND_SET_CONFIDENCE = 0.9
_LABEL_COUNT = 150  # a fit's 50 on cal and 100 on val


@cache
def _find_differences(pair: ModelPair) -> np.ndarray:
    extractor = AnswerExtractor(pair.workload.extract)
    rows = load_priced_rows(pair)
    return np.array([not extractor.is_equal(row["answer"], row["large_answer"]) for row in rows])


@cache
def _count_prompt_words(pair: ModelPair) -> np.ndarray:
    return CountVectorizer().fit_transform(row["prompt"] for row in load_priced_rows(pair))


def _read_confidences(pair: ModelPair) -> np.ndarray:
    """Return the mean token probability or else the stated confidence; NaN without an answer."""
    key = "confidence" if pair.workload.uses_logprobs else "verbal_confidence"
    has_answer = ["Answer: " in row["answer"] for row in load_priced_rows(pair)]
    return np.where(has_answer, read_answer_values(pair.small, key), np.nan)


def _tune_threshold(pair: ModelPair, draw: Draw, scores: np.ndarray) -> np.ndarray:
    """Return which questions the tuned threshold on `scores` keeps."""
    sample = draw.val_indices[_find_differences(pair)[draw.val_indices].cumsum() <= _LABEL_COUNT]
    thresholds = np.unique(scores[sample])
    loss_counts = (scores[sample] <= thresholds[:, None]) @ compute_losses(pair)[sample]
    is_allowed = (loss_counts <= MAX_LOSS * len(sample)) & ~np.isnan(thresholds)
    return scores <= thresholds[is_allowed].max(initial=-np.inf)


def run_prompt_router(pair: ModelPair, draw: Draw) -> Outcome:
    """Predict a differing answer from the prompt's words, and call only one of the models."""
    words, cal = _count_prompt_words(pair), draw.cal_indices
    model = LogisticRegression().fit(words[cal], _find_differences(pair)[cal])
    is_kept = _tune_threshold(pair, draw, model.decision_function(words))
    return measure_outcome(pair, draw, is_kept, compute_call_costs(pair.small) * is_kept)


def run_hand_set_threshold(pair: ModelPair, draw: Draw) -> Outcome:
    is_kept = _read_confidences(pair) >= HAND_SET_CONFIDENCE
    return measure_outcome(pair, draw, is_kept, compute_call_costs(pair.small))


def run_tuned_threshold(pair: ModelPair, draw: Draw) -> Outcome:
    is_kept = _tune_threshold(pair, draw, -_read_confidences(pair))
    return measure_outcome(pair, draw, is_kept, compute_call_costs(pair.small))
