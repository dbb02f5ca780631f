import pytest
from helpers.synthetic_data import fit_rows, make_rows, remove_labels

from cascade.config.fit import DatasetOptions
from cascade.fitting.dataset import UNKNOWN
from cascade.fitting.dataset_builder import build_dataset
from cascade.workbench import PairTable


def test_fit_counts_repeated_prompt_once():
    rows = make_rows(400)
    repeats = [row | {"id": f"{row['id']}-{index}"} for row in rows for index in range(6)]
    assert fit_rows(repeats, max_loss=0.05).validation == fit_rows(rows, max_loss=0.05).validation


@pytest.mark.parametrize(
    ("repeat_fields", "expected_labels"),
    [
        ({}, [0, 1]),
        ({"answer": "other"}, [UNKNOWN, 1]),
    ],
)
def test_earliest_request_takes_labels_of_identical_repeat(repeat_fields, expected_labels):
    (row,) = make_rows(1, answer="a", large_answer="b", small_correct=0, large_correct=1)
    earliest = remove_labels(row) | {"id": "z", "time": "2026-01-01T00:00:00+00:00"}
    repeat = row | {"id": "a", "time": "2026-01-02T00:00:00+00:00"} | repeat_fields
    pairs = PairTable.from_rows([repeat, earliest])
    dataset = build_dataset(pairs, DatasetOptions(stage="local_fast"))
    assert dataset.get_pair(0, 0).id == "z"
    assert dataset.correct[:, 0].tolist() == expected_labels
