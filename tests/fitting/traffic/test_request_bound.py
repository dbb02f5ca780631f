import numpy as np
import pytest
from helpers.synthetic_data import build_analysis, fit_rows, make_rows, remove_labels

from cascade.fitting.dataset import UNKNOWN


def make_frequent_rows(split, **fields):
    """Return 300 requests with one prompt, whose differing small answer has u = 0.2."""
    row = make_rows(1, 1, u=0.2, split=split, answer="a", large_answer="b", large_correct=1)[0]
    return [row | fields | {"id": f"frequent {index}"} for index in range(300)]


@pytest.mark.parametrize("split", ["cal", "val", "test"])
def test_fit_stops_before_frequent_loss_in_any_split(split):
    result = fit_rows(make_rows() + make_frequent_rows(split, small_correct=0), c_large=100)
    assert 0.15 < result.decision_rules[0].score_threshold < 0.2


def test_analysis_offers_unlabelled_frequent_prompt():
    frequent_rows = make_frequent_rows("test", small_correct=1)
    analysis = build_analysis(make_rows() + list(map(remove_labels, frequent_rows)))
    assert analysis.pending_frequent_prompts.tolist() == [analysis.dataset.prompt_by_request[-1]]
    labelled = build_analysis(make_rows() + frequent_rows)
    assert analysis.certified.step < labelled.certified.step <= analysis.best_case.step


def test_label_of_frequent_prompt_stays_out_of_test_figures():
    rows = [remove_labels(row) if row["split"] == "test" else row for row in make_rows()]
    assert fit_rows(rows + make_frequent_rows("test", small_correct=1)).test.labelled == 0


def test_label_never_lowers_certified_step():
    random = np.random.default_rng(0)
    rows = make_rows(600)
    repeats = [
        rows[index] | {"id": f"again {n}"} for n, index in enumerate(random.zipf(1.3, 300) % 600)
    ]
    analysis = build_analysis(rows + repeats, max_loss=0.05)
    dataset, steps = analysis.dataset, []
    hidden_prompts = random.permutation(len(dataset))
    for hidden_count in range(len(dataset), -1, -10):
        correct = dataset.correct.copy()
        correct[:, hidden_prompts[:hidden_count]] = UNKNOWN
        steps.append(analysis.replace_dataset(dataset.replace_labels(correct)).certified.step)
    assert steps == sorted(steps)
    assert steps[0] < steps[-1]
