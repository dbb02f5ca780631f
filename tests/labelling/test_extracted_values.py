"""Labelling with `extract` and `compare`: what is asked, and for which fit a verdict counts."""

import pytest
from helpers.files import read_rows
from helpers.labelling import (
    FIT_OPTIONS,
    THREE_TIER_OPTIONS,
    is_correct_sum,
    label_prompt,
    label_queue,
    make_sum_rows,
    open_bench,
)
from helpers.review_sheets import fill_verdicts, read_sheet_rows, save_sheet

from cascade.data.labels.diagnostics import OtherExtractionVerdicts, WholeAnswerVerdicts
from cascade.errors import TargetUnreachable
from cascade.workbench import PairTable, fit
from cascade.workbench.labelling import (
    ReviewBench,
    export_sheet,
    import_sheet,
    measure_agreement,
    with_labels,
)

EXTRACT = "last_number"
ROWS = make_sum_rows(900, free_form=True)


@pytest.fixture
def bench(tmp_path):
    return open_bench(ROWS, tmp_path, extract=EXTRACT)


def list_labelled_pairs(bench, **options):
    pairs = with_labels(bench.pairs, bench.labels_path, **options)
    return [pair for pair in pairs if pair.label_source]


def label_single_pair(directory, answer, large_answer, **options):
    """Mark each displayed answer as correct. Return the session and their number."""
    row = {"id": "1", "prompt": "Which?", "answer": answer, "large_answer": large_answer}
    pairs = list(PairTable.from_rows([row]))
    bench = ReviewBench(pairs, labels=directory / "labels.jsonl", reviewer="script", **options)
    answer_indices = bench.list_answer_indices(0)
    bench.record_event(0, "verdict", dict.fromkeys(answer_indices, True))
    return bench, len(answer_indices)


@pytest.mark.parametrize(("tier_count", "options"), [(2, {}), (3, THREE_TIER_OPTIONS)])
def test_queue_asks_once_for_each_distinct_value(tmp_path, tier_count, options):
    rows = make_sum_rows(400, tier_count=tier_count, free_form=True)
    bench = open_bench(rows, tmp_path, extract=EXTRACT, **options)
    for prompt_index in bench.list_queue(50):
        values = {text.split()[-1] for text in bench.get_task(prompt_index).texts}
        assert len(label_prompt(bench, prompt_index)) == len(values)
    pairs = list_labelled_pairs(bench, extract=EXTRACT)
    assert len(pairs) == 50 * (tier_count - 1)
    for pair in pairs:
        assert pair.small_correct == is_correct_sum(pair.prompt, pair.answer)
        assert pair.large_correct == is_correct_sum(pair.prompt, pair.large_answer)


def test_queue_omits_validation_pairs_with_equal_values(bench):
    tasks = list(map(bench.get_task, label_queue(bench)[50:]))
    assert tasks
    assert all(len({text.split()[-1] for text in task.texts}) == 2 for task in tasks)
    assert bench.fit_router().kept_share == bench.analysis.certified.kept_share > 0


@pytest.mark.parametrize("extract", [None, r"regex:\d$"])
def test_fit_with_other_extraction_reports_ignored_verdicts(bench, extract):
    verdict_count = len(label_queue(bench))
    with pytest.raises(TargetUnreachable, match="too few labels") as error:
        fit(bench.pairs, labels=bench.labels_path, extract=extract, **FIT_OPTIONS)
    expected = OtherExtractionVerdicts(verdict_count, EXTRACT, str(bench.labels_path))
    assert expected.format_message() in str(error.value)


def test_verdicts_under_two_extractions_are_both_kept(bench, tmp_path):
    (prompt_index,) = label_queue(bench, 1)
    other_bench = open_bench(ROWS, tmp_path, "script-b", extract=r"regex:\d$")
    assert other_bench.list_queue(1) == [prompt_index]
    label_prompt(other_bench, prompt_index, truthful=False)
    (first,) = list_labelled_pairs(bench, extract=EXTRACT)
    (second,) = list_labelled_pairs(bench, extract=r"regex:\d$")
    assert first.small_correct == 1 - second.small_correct


def test_whole_answer_verdict_counts_for_value_and_is_reported(bench, tmp_path):
    (prompt_index,) = label_queue(open_bench(ROWS, tmp_path, "script-b"), 1)
    assert bench.list_queue(1) != [prompt_index]
    assert WholeAnswerVerdicts(1) in bench.diagnostics


def test_value_verdict_overrides_whole_answer_verdict_without_dispute(bench, tmp_path):
    (prompt_index,) = label_queue(bench, 1)
    label_prompt(open_bench(ROWS, tmp_path, "script-b"), prompt_index, truthful=False)
    (pair,) = list_labelled_pairs(bench, extract=EXTRACT)
    assert pair.small_correct == is_correct_sum(pair.prompt, pair.answer)


def test_verdict_counts_for_reordered_json_fields(tmp_path):
    bench, _ = label_single_pair(tmp_path, '{"a":1,"b":2}', '{"a":1,"b":3}', extract="json:a,b")
    assert list_labelled_pairs(bench, extract="json:b, a")


def test_failed_extractions_are_not_merged(tmp_path):
    assert label_single_pair(tmp_path, "no idea", "unsure", extract=EXTRACT)[1] == 2


@pytest.mark.parametrize(("compare", "expected"), [("case", {1}), ("exact", {1, None})])
def test_copied_label_counts_only_under_its_comparison(tmp_path, compare, expected):
    bench, displayed_count = label_single_pair(tmp_path, "Oslo", "OSLO", compare="case")
    (pair,) = list_labelled_pairs(bench, compare=compare)
    assert (displayed_count, {pair.small_correct, pair.large_correct}) == (1, expected)


def test_agreement_counts_verdict_on_equal_values_once(tmp_path):
    bench, _ = label_single_pair(tmp_path, "It is 4", "I get 4", extract=EXTRACT)
    agreement = measure_agreement(bench.pairs, bench.labels_path, extract=EXTRACT)
    assert agreement.answer_counts == {"script": 1}


def test_sheet_shows_each_distinct_value_once(bench, tmp_path):
    export_sheet(bench, tmp_path / "sheet.csv", row_count=50)
    rows = read_sheet_rows(tmp_path / "sheet.csv")
    assert {row["judge_only"] for row in rows} == {"the last number"}
    assert all(row["value_a"] == row["answer_a"].split()[-1] != row.get("value_b") for row in rows)
    assert {bool(row.get("answer_b")) for row in rows} == {False, True}


def test_import_sheet_records_extraction_of_export(bench, tmp_path):
    export_sheet(bench, tmp_path / "blank.xlsx", row_count=50)
    path = save_sheet(tmp_path / "filled.csv", fill_verdicts(tmp_path / "blank.xlsx"))
    results = [import_sheet(bench.pairs, path, bench.labels_path, reviewer="b") for _ in range(2)]
    assert [(result.added_count, result.superseded_line_numbers) for result in results] == [
        (50, []),
        (0, []),
    ]
    assert {event["extract"] for event in read_rows(bench.labels_path)} == {EXTRACT}
    for pair in list_labelled_pairs(bench, extract=EXTRACT):
        assert pair.small_correct == is_correct_sum(pair.prompt, pair.answer)
        assert pair.large_correct == is_correct_sum(pair.prompt, pair.large_answer)


@pytest.mark.parametrize(("extract", "expected"), [(None, (0, 0)), ("json:a", (0, None))])
def test_wrong_whole_large_answer_hides_no_loss_on_value(tmp_path, extract, expected):
    row = {"id": "1", "prompt": "?", "answer": '{"a":1,"b":1}', "large_answer": '{"a":2,"b":2}'}
    pairs = list(PairTable.from_rows([row]))
    bench = ReviewBench(pairs, labels=tmp_path / "labels.jsonl", reviewer="script")
    bench.record_event(0, "verdict", {0: False, 1: False})
    (pair,) = list_labelled_pairs(bench, extract=extract)
    assert (pair.small_correct, pair.large_correct) == expected
