import numpy as np
import pytest
from helpers.synthetic_data import fit_rows, make_rows

from cascade.config.fit import DatasetOptions
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.preprocessing.diagnostics import DefectiveLargeAnswers
from cascade.workbench import PairTable


def compute_losses(rows, **options):
    """Return the worst-case and the best-case loss of keeping the first row's small answer."""
    dataset = build_dataset(
        PairTable.from_rows(rows), DatasetOptions(stage="local_fast", **options)
    )
    prompts = dataset.prompt_by_request[:1]
    return [
        dataset.compute_accuracy_losses(prompts, best_case=best_case)[0, 0]
        for best_case in (False, True)
    ]


@pytest.mark.parametrize("small_correct", [0, 1])
@pytest.mark.parametrize(
    "fields",
    [
        {"large_finish_reason": "length"},
        {"large_finish_reason": "length", "large_answer": "a"},
        {"large_finish_reason": "content_filter"},
        {"large_answer": ""},
        {"large_answer": None},
    ],
)
def test_defective_large_answer_counts_as_correct(fields, small_correct):
    labels = {"small_correct": small_correct, "large_correct": 0}
    rows = make_rows(1, **{"answer": "a", "large_answer": "b"} | labels | fields)
    assert compute_losses(rows) == [1 - small_correct] * 2


def test_fit_gains_nothing_from_truncated_large_answers():
    rows = make_rows(large_correct=1, large_answer="right", large_max_tokens=2048)
    truncation = {"large_answer": "", "large_correct": 0, "large_finish_reason": "length"}
    truncated_rows = [row | truncation if index % 10 < 3 else row for index, row in enumerate(rows)]
    result = fit_rows(truncated_rows, max_loss=0.05)
    assert result.validation == fit_rows(rows, max_loss=0.05).validation
    assert DefectiveLargeAnswers(600, True, 2048) in result.diagnostics


def make_reference_rows(answers, match_rate):
    """Return one row with `answers` to the reference "Paris", and 20 that set the match rate."""
    triples = [(*answers, "Paris")]
    triples += [("x", "Rome" if index < 20 * match_rate else "y", "Rome") for index in range(20)]
    return [
        row
        | {"answer": small, "large_answer": large, "reference": reference}
        | {"small_correct": int(small == reference), "large_correct": int(large == reference)}
        for row, (small, large, reference) in zip(
            make_rows(21, label_source="reference"), triples, strict=True
        )
    ]


@pytest.mark.parametrize(
    ("answers", "match_rate", "expected_loss"),
    [
        (("Paris", "It is paris."), 0.9, 0),
        (("Lyon", "It is Paris."), 0.9, 1),
        (("Paris!", "It is Paris."), 0.9, 0),
        (("Paris", "Parisian"), 0.9, -1),
        (("Lyon", "The capital"), 0.9, 0),
        (("Lyon", "The capital"), 0.3, 1),
        (("Paris", "Rome"), 0.3, -1),
    ],
)
def test_reference_mismatch_in_format_never_favours_small_model(answers, match_rate, expected_loss):
    losses = compute_losses(make_reference_rows(answers, match_rate), accept_labels="reference")
    np.testing.assert_array_equal(losses, expected_loss)
