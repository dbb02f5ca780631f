import random
import time

import pytest
from helpers.labelling import label_prompt, make_sum_rows, open_bench
from helpers.review_sheets import fill_verdicts, read_sheet_rows, save_sheet

from cascade.errors import InputError
from cascade.workbench.labelling import export_sheet, import_sheet

ROWS = make_sum_rows(900)


def lease_prompts(bench):
    with bench.lease_queue(12, "next", "widget") as head:
        return head.prompt_indices


def export_prompts(directory, reviewer, name, row_count=30):
    export_sheet(open_bench(ROWS, directory, reviewer), directory / name, row_count=row_count)
    return {row["prompt"] for row in read_sheet_rows(directory / name)}


def test_lease_queue_gives_reviewers_of_any_speed_different_prompts(tmp_path):
    generator = random.Random(0)
    benches = [open_bench(ROWS, tmp_path, reviewer) for reviewer in "abc"]
    visible_prompts = {bench: lease_prompts(bench)[:1] for bench in benches}
    labelled_indices = []
    for bench in generator.choices(benches, weights=[5, 2, 1], k=70):
        for prompt_index in visible_prompts[bench]:
            label_prompt(bench, prompt_index)
            labelled_indices.append(prompt_index)
        visible_prompts[bench] = lease_prompts(bench)[:1]
    assert len(set(labelled_indices)) == len(labelled_indices) == 70


def test_widget_lease_expires(tmp_path, monkeypatch):
    leased_indices = lease_prompts(open_bench(ROWS, tmp_path, "a"))
    later_time = time.time() + 11 * 60
    monkeypatch.setattr(time, "time", lambda: later_time)
    assert lease_prompts(open_bench(ROWS, tmp_path, "b")) == leased_indices


def test_revoke_leases_frees_prompts_of_other_reviewers(tmp_path):
    leased_indices = lease_prompts(open_bench(ROWS, tmp_path, "a"))
    bench = open_bench(ROWS, tmp_path, "b")
    bench.revoke_leases("next")
    assert lease_prompts(bench) == leased_indices


def test_sheets_of_different_reviewers_are_disjoint(tmp_path):
    first, second = (export_prompts(tmp_path, name, f"{name}.csv") for name in "ab")
    assert len(first | second) == 60


def test_sheet_of_same_reviewer_has_same_prompts(tmp_path):
    assert export_prompts(tmp_path, "a", "1.csv") == export_prompts(tmp_path, "a", "2.csv")


def test_export_sheet_names_reviewer_who_holds_whole_queue(tmp_path):
    export_prompts(tmp_path, "a", "a.csv", row_count=900)
    with pytest.raises(InputError, match="assigned to a"):
        export_prompts(tmp_path, "b", "b.csv")


def test_failed_export_leases_nothing(tmp_path):
    bench = open_bench(ROWS, tmp_path, "b")
    expected_indices = bench.list_queue(5)
    with pytest.raises(InputError, match="suffix"):
        export_prompts(tmp_path, "a", "a.pdf")
    assert bench.list_queue(5) == expected_indices


def test_import_sheet_releases_blank_rows(tmp_path):
    bench = open_bench(ROWS, tmp_path, "b")
    queued_indices = bench.list_queue(5)
    export_prompts(tmp_path, "a", "a.csv")
    first_row, *other_rows = fill_verdicts(tmp_path / "a.csv")
    save_sheet(tmp_path / "a.csv", [first_row, *(row | {"verdict": ""} for row in other_rows)])
    import_sheet(bench.pairs, tmp_path / "a.csv", bench.labels_path, reviewer="a")
    assert bench.list_queue(4) == queued_indices[1:]
