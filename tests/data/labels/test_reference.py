import pytest

from cascade.comparison.extractor import AnswerExtractor
from cascade.data.labels.reference import compute_reference_labels


@pytest.mark.parametrize(("compare", "expected"), [("exact", [1, 0, 0]), ("case", [1, 1, 0])])
def test_compute_reference_labels_uses_normalizer(compare, expected):
    answers = [" Paris", "PARIS", "Rome"]
    assert compute_reference_labels(answers, "Paris", AnswerExtractor(compare=compare)) == expected


@pytest.mark.parametrize("reference", [None, "", " "])
def test_compute_reference_labels_never_matches_blank_texts(reference):
    assert compute_reference_labels([None, ""], reference, AnswerExtractor(compare="exact")) == [
        0,
        0,
    ]
