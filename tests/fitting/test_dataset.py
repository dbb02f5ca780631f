import numpy as np
import pytest
from helpers.synthetic_data import fit_rows, make_rows

from cascade.config.fit import DatasetOptions
from cascade.config.targets import Budget, MaxLoss, MinAccuracy
from cascade.fitting.dataset import UNKNOWN
from cascade.fitting.dataset_builder import build_dataset
from cascade.workbench import PairTable


def build_single_prompt_dataset(**fields):
    rows = make_rows(1, **{"answer": "a", "large_answer": "b"} | fields)
    return build_dataset(PairTable.from_rows(rows), DatasetOptions(stage="local_fast"))


@pytest.mark.parametrize(
    ("target", "labels", "expected_worst", "expected_best"),
    [
        (MaxLoss(0.1), (0, 1), [1, 0], [1, 0]),
        (MaxLoss(0.1), (1, 0), [-1, 0], [-1, 0]),
        (MaxLoss(0.1), (1, None), [0, 0], [-1, 0]),
        (MaxLoss(0.1), (None, None), [1, 0], [-1, 0]),
        (MinAccuracy(0.9), (1, 0), [0, 1], [0, 1]),
        (MinAccuracy(0.9), (None, None), [1, 1], [0, 0]),
        (Budget(5), (None, None), [0, 1], [0, 1]),
    ],
)
def test_compute_losses_bounds_unlabelled_answers(target, labels, expected_worst, expected_best):
    dataset = build_single_prompt_dataset(small_correct=labels[0], large_correct=labels[1])
    prompts = np.array([0])
    assert dataset.compute_losses(target, prompts)[:, 0].tolist() == expected_worst
    assert dataset.compute_losses(target, prompts, best_case=True)[:, 0].tolist() == expected_best


def test_propagate_labels_returns_copy():
    dataset = build_single_prompt_dataset(large_answer="a")
    partly_labelled = dataset.replace_labels(np.array([[UNKNOWN], [1]], dtype=np.int8))
    assert partly_labelled.propagate_labels().correct.tolist() == [[1], [1]]
    assert partly_labelled.correct.tolist() == [[UNKNOWN], [1]]


def test_fit_counts_empty_answer_as_incorrect():
    rows = make_rows(small_correct=1, large_correct=1)
    rows = [row | {"answer": "" if row["u"] > 0.5 else "a", "large_answer": "b"} for row in rows]
    assert fit_rows(rows).kept_share == pytest.approx(0.51, abs=0.04)
