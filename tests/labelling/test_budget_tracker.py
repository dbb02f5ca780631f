import shutil
from math import fsum

import pytest
from helpers.files import REPOSITORY_ROOT, read_rows
from helpers.labelling import FIT_OPTIONS, label_prompt, label_queue, make_sum_rows, open_bench
from helpers.review_sheets import fill_verdicts, save_sheet

from cascade.errors import InputError, UsageError
from cascade.fitting.certification import MIN_CAL_LABELS
from cascade.stats.looks import Look
from cascade.stats.significance import ALPHA
from cascade.workbench import fit
from cascade.workbench.labelling import export_sheet, import_sheet

ROWS = make_sum_rows(2400, free_form=True)
OPTIONS = {"max_loss": 0.05}
LABEL_BUDGET = 40


def open_calibrated_bench(directory, **options):
    bench = open_bench(ROWS, directory, **OPTIONS | options)
    for prompt_index in bench.list_queue(MIN_CAL_LABELS):
        label_prompt(bench, prompt_index)
    return bench


@pytest.fixture
def bench(tmp_path):
    """A session whose budget is used up."""
    bench = open_calibrated_bench(tmp_path, label_budget=LABEL_BUDGET)
    label_queue(bench)
    return bench


def test_queue_ends_at_label_budget(bench):
    assert bench.budget.used_count == LABEL_BUDGET
    assert "is used up" in bench.list_recommendations()[0]


def test_look_is_recorded_before_first_validation_verdict(bench):
    event = read_rows(bench.labels_path)[MIN_CAL_LABELS]
    expected = ("sample", LABEL_BUDGET, len(bench.analysis.val_indices))
    assert (event["action"], event["label_budget"], event["val_sample"]) == expected


def test_fit_uses_recorded_looks_without_option(bench):
    result = fit(bench.pairs, labels=bench.labels_path, **FIT_OPTIONS | OPTIONS)
    assert result.dataset.looks == bench.dataset.looks != ()
    assert result.kept_share == bench.analysis.certified.kept_share


def test_raising_budget_keeps_verdicts_and_certified_step(bench, tmp_path):
    step = bench.analysis.certified.step
    reopened = open_bench(ROWS, tmp_path, label_budget=LABEL_BUDGET + 5, **OPTIONS)
    assert len(label_queue(reopened)) == 5
    assert reopened.analysis.certified.step >= step


def test_raising_budget_extends_exhausted_sample(bench):
    bench.record_label_budget(LABEL_BUDGET + 1)
    while bench.analysis.can_improve_with_labels:
        label_prompt(bench, int(bench.analysis.val_indices[bench.analysis.pending_reviews[1][0]]))
    bench.record_label_budget(LABEL_BUDGET + 2)
    first, second = looks = bench.dataset.looks
    assert second.size is None or second.size > first.size
    assert fsum(look.alpha for look in looks) <= ALPHA


def test_looks_of_version_2_fixture_are_read(tmp_path):
    shutil.copy(REPOSITORY_ROOT / "tests/fixtures/labels-v2.jsonl", tmp_path / "labels.jsonl")
    expected = Look(300, 0.04, 100), Look(None, 0.01, 250)
    assert open_bench(ROWS, tmp_path).dataset.looks == expected


def test_lower_budget_changes_nothing(bench, tmp_path):
    reopened = open_bench(ROWS, tmp_path, label_budget=5, **OPTIONS)
    assert reopened.dataset.looks == bench.dataset.looks


def test_val_sample_after_budget_is_rejected(bench, tmp_path):
    with pytest.raises(UsageError, match="labelled with a label budget"):
        open_bench(ROWS, tmp_path, val_sample=300, **OPTIONS)


def test_budget_after_verdicts_on_all_rows_keeps_all_rows(tmp_path):
    bench = open_calibrated_bench(tmp_path)
    val_indices = bench.analysis.val_indices
    label_prompt(bench, int(val_indices[0]))
    analysis = open_bench(ROWS, tmp_path, label_budget=LABEL_BUDGET, **OPTIONS).analysis
    assert (len(analysis.val_indices), analysis.alpha) == (len(val_indices), ALPHA)


def test_sheets_follow_same_plan_as_session(bench, tmp_path):
    (directory := tmp_path / "sheets").mkdir()
    sheet_bench = open_bench(ROWS, directory, label_budget=LABEL_BUDGET, **OPTIONS)
    for row_count in (MIN_CAL_LABELS, LABEL_BUDGET):
        path = directory / f"{row_count}.csv"
        assert export_sheet(sheet_bench, path) == row_count
        save_sheet(path, fill_verdicts(path))
        import_sheet(sheet_bench.pairs, path, sheet_bench.labels_path, reviewer="script-a")
    with pytest.raises(InputError, match="is used up"):
        export_sheet(sheet_bench, directory / "more.csv")
    assert sheet_bench.dataset.looks == bench.dataset.looks
