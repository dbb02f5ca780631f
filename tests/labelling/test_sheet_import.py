import random
import re

import pytest
from helpers.files import REPOSITORY_ROOT, read_rows, write_rows
from helpers.labelling import (
    THREE_TIER_OPTIONS,
    is_correct_sum,
    label_prompt,
    make_sum_rows,
    open_bench,
)
from helpers.review_sheets import fill_verdicts, save_sheet

from cascade.cli import main
from cascade.errors import InputError
from cascade.fitting.certification import MIN_CAL_LABELS
from cascade.workbench import PairTable
from cascade.workbench.labelling import export_sheet, import_sheet, with_labels

SHEET_ROW_COUNT = 6


@pytest.fixture
def bench(tmp_path):
    return open_bench(make_sum_rows(300, free_form=True), tmp_path)


@pytest.fixture
def sheet_rows(bench, tmp_path):
    export_sheet(bench, tmp_path / "blank.csv", row_count=SHEET_ROW_COUNT)
    return fill_verdicts(tmp_path / "blank.csv")


def import_rows(bench, sheet_rows, reviewer="script-b", *, settle=False):
    sheet_path = save_sheet(bench.labels_path.with_name("filled.csv"), sheet_rows)
    return import_sheet(
        bench.pairs, sheet_path, bench.labels_path, reviewer=reviewer, settle=settle
    )


@pytest.mark.parametrize("tier_count", [2, 3])
@pytest.mark.parametrize(
    ("file_name", "layout"),
    [
        ("filled.xlsx", {"title_rows": [["Review, week 1"], []], "format_header": str.title}),
        ("filled.csv", {"delimiter": ";", "format_header": str.upper}),
        ("filled.tsv", {"delimiter": "\t"}),
    ],
)
def test_import_sheet_assigns_verdicts_of_shuffled_rows(tmp_path, tier_count, file_name, layout):
    options = THREE_TIER_OPTIONS if tier_count == 3 else {}
    bench = open_bench(make_sum_rows(400, tier_count=tier_count), tmp_path, **options)
    row_count = export_sheet(bench, tmp_path / "blank.csv", row_count=80)
    sheet_rows = fill_verdicts(tmp_path / "blank.csv")
    random.Random(0).shuffle(sheet_rows)
    sheet_path = save_sheet(tmp_path / file_name, sheet_rows, **layout)
    result = import_sheet(bench.pairs, sheet_path, bench.labels_path, reviewer="b")
    assert result.added_count == row_count
    labelled = [row for row in with_labels(bench.pairs, bench.labels_path) if row.label_source]
    assert len(labelled) == row_count * (tier_count - 1)
    for row in labelled:
        assert row.small_correct == is_correct_sum(row.prompt, row.answer)
        assert row.large_correct == is_correct_sum(row.prompt, row.large_answer)


@pytest.mark.parametrize("settle", [False, True])
def test_import_sheet_twice_adds_nothing(bench, sheet_rows, settle):
    import_rows(bench, sheet_rows, settle=settle)
    result = import_rows(bench, sheet_rows, settle=settle)
    assert (result.added_count, result.duplicate_count) == (0, SHEET_ROW_COUNT)
    assert len(read_rows(bench.labels_path)) == SHEET_ROW_COUNT


def test_import_sheet_adds_new_note_on_recorded_verdict(bench, sheet_rows):
    import_rows(bench, sheet_rows)
    result = import_rows(bench, [sheet_rows[0] | {"note": "unsure"}])
    assert (result.added_count, result.note_count) == (0, 1)
    event = read_rows(bench.labels_path)[-1]
    assert (event["action"], event["note"]) == ("note", "unsure")


@pytest.mark.parametrize("verdict", ["", "skip"])
def test_import_sheet_saves_note_without_verdict_once(bench, sheet_rows, verdict):
    rows = [sheet_rows[0] | {"verdict": verdict, "note": "ask legal"}]
    assert [import_rows(bench, rows).note_count for _ in range(2)] == [1, 0]
    (event,) = read_rows(bench.labels_path)
    assert (event["action"], event["note"]) == ("note", "ask legal")


def test_import_sheet_keeps_notes_of_duplicate_rows(bench, sheet_rows):
    import_rows(bench, [sheet_rows[0] | {"note": note} for note in ("first", "second")])
    assert read_rows(bench.labels_path)[-1]["note"] == "first\nsecond"


@pytest.mark.parametrize("is_released_format", [False, True])
@pytest.mark.parametrize("correction", ["widget", "undo", "new sheet"])
def test_import_sheet_again_keeps_later_correction(
    bench, sheet_rows, tmp_path, correction, is_released_format
):
    (prompt_index,) = bench.list_queue(1)
    row = sheet_rows[0] | {"note": "first"}
    if is_released_format:  # its `item` has no export time
        row["item"] = row["item"].rpartition("-")[0]
    import_rows(bench, [row], bench.reviewer)
    if correction == "widget":
        label_prompt(bench, prompt_index, truthful=False, note="second")
    elif correction == "undo":
        bench.undo_event()
    else:
        (new_row, *_) = fill_verdicts(tmp_path / "blank.csv", truthful=False)
        prefix, _, export_time = new_row["item"].rpartition("v")
        new_row["item"] = f"{prefix}v{int(export_time, 16) + 1:011x}"
        import_rows(bench, [new_row], bench.reviewer)
    expected_content = bench.labels_path.read_bytes()
    assert import_rows(bench, [row], bench.reviewer).superseded_line_numbers == [2]
    assert bench.labels_path.read_bytes() == expected_content


@pytest.mark.parametrize("settle", [False, True])
def test_import_sheet_older_copy_reverts_no_correction(bench, sheet_rows, settle):
    older_row, newer_row = (sheet_rows[0] | {"verdict": each, "note": each} for each in "AB")
    for row in (older_row, newer_row):
        assert import_rows(bench, [row], settle=settle).added_count == 1
    expected_content = bench.labels_path.read_bytes()
    assert import_rows(bench, [older_row], settle=settle).superseded_line_numbers == [2]
    assert bench.labels_path.read_bytes() == expected_content


def test_import_sheet_applies_undone_verdict_from_new_sheet(bench, sheet_rows, tmp_path):
    import_rows(bench, sheet_rows[:1], bench.reviewer)
    bench.undo_event()
    export_sheet(bench, tmp_path / "new.csv", row_count=1)
    assert import_rows(bench, fill_verdicts(tmp_path / "new.csv"), bench.reviewer).added_count == 1


@pytest.mark.parametrize(
    ("verdict", "expected_labels"),
    [(" b ", [0, 1]), ("A, B", [1, 1]), ("b and a", [1, 1]), ("Both.", [1, 1]), ("NONE", [0, 0])],
)
def test_import_sheet_accepts_verdict_spellings(bench, sheet_rows, verdict, expected_labels):
    import_rows(bench, [sheet_rows[0] | {"verdict": verdict}])
    (event,) = read_rows(bench.labels_path)
    labels = [event["small_correct"], event["large_correct"]]
    assert (labels if event["small_position"] == 1 else labels[::-1]) == expected_labels


@pytest.mark.parametrize("verdict", ["right", "wrong", "1", "C", "NA", "A?"])
def test_import_sheet_with_ambiguous_verdict_writes_nothing(bench, sheet_rows, verdict):
    sheet_rows[3]["verdict"] = verdict
    with pytest.raises(InputError, match="line 5: verdict must be one of A, B, both, neither"):
        import_rows(bench, sheet_rows)
    assert not bench.labels_path.exists()


def test_import_sheet_rejects_conflicting_duplicate_rows(bench, sheet_rows):
    with pytest.raises(InputError, match="line 2 has the same item"):
        import_rows(bench, [sheet_rows[0] | {"verdict": "A"}, sheet_rows[0] | {"verdict": "B"}])


def test_import_sheet_rejects_partially_sorted_columns(bench, sheet_rows):
    first, second = sheet_rows[:2]
    first["item"], second["item"] = second["item"], first["item"]
    second["verdict"] = ""
    with pytest.raises(InputError, match="another row's prompt"):
        import_rows(bench, sheet_rows)


def test_import_sheet_ignores_row_whose_answer_changed(bench, sheet_rows, tmp_path):
    rows = make_sum_rows(300, free_form=True)
    next(row for row in rows if row["prompt"] == sheet_rows[2]["prompt"])["answer"] = "new"
    sheet_path = save_sheet(tmp_path / "filled.csv", sheet_rows)
    result = import_sheet(PairTable.from_rows(rows), sheet_path, bench.labels_path, reviewer="b")
    assert (result.added_count, result.stale_line_numbers) == (SHEET_ROW_COUNT - 1, [4])


def test_import_sheet_settles_disputes(bench, sheet_rows, tmp_path):
    import_rows(bench, sheet_rows)
    import_rows(bench, fill_verdicts(tmp_path / "blank.csv", truthful=False)[:2], "script-c")
    assert export_sheet(bench, tmp_path / "disputes.csv", queue_name="disputes") == 2
    import_rows(bench, fill_verdicts(tmp_path / "disputes.csv"))
    assert bench.analysis.missing_cal_label_count == MIN_CAL_LABELS - SHEET_ROW_COUNT


def test_disputes_sheet_shows_votes_and_notes(bench, sheet_rows, tmp_path):
    import_rows(bench, [sheet_rows[0] | {"verdict": "A", "note": "typo in B"}], "b")
    import_rows(bench, [sheet_rows[0] | {"verdict": "both"}], "c")
    export_sheet(bench, tmp_path / "disputes.xlsx", queue_name="disputes")
    (row,) = fill_verdicts(tmp_path / "disputes.xlsx")
    assert row["votes"] == "A (b: correct, c: correct)\nB (b: wrong, c: correct)"
    assert row["reviewer_notes"] == "b: typo in B"


def test_sheet_commands_take_defaults_from_config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inference.toml").write_text(
        '[paths]\npairs = "own.jsonl"\n[fit]\nstage = "local_fast"\nc_small = 1\nc_large = 10\n'
    )
    write_rows(tmp_path / "own.jsonl", make_sum_rows(900))
    assert main(["sheet", "export", "--reviewer", "script b"]) == 0
    sheet_path = tmp_path / "data/review-script-b.xlsx"
    save_sheet(sheet_path, fill_verdicts(sheet_path))
    assert main(["sheet", "import", "--reviewer", "script b"]) == 0
    assert main(["agreement"]) == 0
    assert len(read_rows(tmp_path / "data/labels.jsonl")) == 100

    assert main(["sheet", "export", "--reviewer", "script b", "--queue", "test"]) == 0
    second_path = tmp_path / "data/review-script-b.2.xlsx"
    save_sheet(second_path, fill_verdicts(second_path))
    assert main(["sheet", "import", "--reviewer", "script b"]) == 0
    assert len(read_rows(tmp_path / "data/labels.jsonl")) == 200


def test_sheet_commands_produce_labels_for_fit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(tmp_path / "pairs.jsonl", make_sum_rows(900))
    file_flags = "--data pairs.jsonl --labels labels.jsonl"
    fit_flags = f"{file_flags} --stage local_fast --max-loss 0.02 --c-small 1 --c-large 10"
    export_arguments = f"sheet export {fit_flags} --out blank.xlsx".split()
    assert main(export_arguments) == 0
    assert main(export_arguments) == InputError.exit_code
    save_sheet(tmp_path / "filled.xlsx", fill_verdicts("blank.xlsx"))
    assert main(f"sheet import {file_flags} --sheet filled.xlsx --reviewer script-b".split()) == 0
    assert len(read_rows(tmp_path / "labels.jsonl")) == 100
    assert main(f"fit {fit_flags} --out router.json".split()) == 0


def test_documented_commands_run_on_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pairs_path = tmp_path / "data/demo-pairs.jsonl"
    assert main(["init", "."]) == main(["pair"]) == 0
    reference_by_prompt = {
        row["prompt"].rpartition("user: ")[2]: row["reference"] for row in read_rows(pairs_path)
    }
    page = (REPOSITORY_ROOT / "docs/labelling.md").read_text(encoding="utf-8")
    commands = [line.split() for line in re.findall(r"(?m)^\$ cascade (.*)", page)]
    fit_command, agreement_command, export_command, import_command = commands
    assert main(export_command) == 0
    sheet_path = tmp_path / "data/demo-review-reviewer-a.xlsx"
    sheet_rows = fill_verdicts(
        sheet_path, is_correct=lambda prompt, answer: answer == reference_by_prompt[prompt]
    )
    save_sheet(sheet_path, sheet_rows)
    for command in (import_command, agreement_command, fit_command):
        assert main(command) == 0, command
