import pytest
from helpers.files import write_rows
from helpers.labelling import label_queue, make_sum_rows
from helpers.review_sheets import fill_verdicts, save_sheet

from cascade.cli import main
from cascade.labelling.review_session import ReviewBench
from cascade.workbench import PairTable
from cascade.workbench.labelling import export_sheet, with_labels


def open_review_bench(rows, directory):
    pairs = list(PairTable.from_rows(rows))
    return ReviewBench(pairs, labels=directory / "labels.jsonl", reviewer="script-a")


@pytest.mark.parametrize("tier_count", [2, 3])
def test_review_bench_queues_every_request_once(tmp_path, tier_count):
    bench = open_review_bench(make_sum_rows(30, tier_count=tier_count), tmp_path)
    assert label_queue(bench) == list(range(30))
    assert {pair.label_source for pair in with_labels(bench.pairs, bench.labels_path)} == {"human"}


@pytest.mark.parametrize("stage", ["local_strong", None])
def test_review_bench_accepts_any_single_stage(tmp_path, stage):
    bench = open_review_bench([row | {"stage": stage} for row in make_sum_rows(5)], tmp_path)
    assert bench.list_queue(10) == list(range(5))


def test_review_bench_resumes_from_label_file(tmp_path):
    rows = make_sum_rows(5)
    label_queue(open_review_bench(rows, tmp_path), 2)
    assert open_review_bench(rows, tmp_path).list_queue(10) == [2, 3, 4]


def test_review_bench_queues_each_answer_of_recurring_prompt(tmp_path):
    rows = [row | {"prompt": "What is 1 + 1?"} for row in make_sum_rows(3)]
    bench = open_review_bench(rows, tmp_path)
    assert [bench.get_task(index).pairs[0].id for index in label_queue(bench)] == [
        row["id"] for row in rows
    ]


@pytest.mark.parametrize("remaining_count", [0, 3])
def test_review_bench_restores_verdicts_on_pairs_no_longer_requested(tmp_path, remaining_count):
    rows = make_sum_rows(5)
    label_queue(open_review_bench(rows, tmp_path), 2)
    remaining_pairs = list(PairTable.from_rows(rows))[2 : 2 + remaining_count]
    bench = ReviewBench(remaining_pairs, labels=tmp_path / "labels.jsonl", reviewer="script-a")
    prompts = [bench.get_task(index).pairs[0].prompt for index in bench.history.latest_events]
    assert prompts == [row["prompt"] for row in rows[:2]]
    assert len(bench.list_queue(10)) == remaining_count


def test_review_bench_without_pairs_has_empty_queue(tmp_path):
    assert ReviewBench([], labels=tmp_path / "labels.jsonl").list_queue(1) == []


def test_sheet_import_command_appends_to_monitor_labels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pairs = list(PairTable.from_rows(make_sum_rows(5)))
    write_rows(tmp_path / "prompts.jsonl", [{"prompt": "not the demo"}])
    bench = ReviewBench(pairs, labels="data/monitor-labels.jsonl")
    export_sheet(bench, "blank.xlsx", row_count=3)
    save_sheet(tmp_path / "filled.xlsx", fill_verdicts("blank.xlsx"))
    assert main(["sheet", "import", "--sheet", "filled.xlsx", "--reviewer", "script-b"]) == 0
    assert bench.list_queue(10) == [3, 4]
