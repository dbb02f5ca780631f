import gzip
import json

import pytest
from helpers.files import REPOSITORY_ROOT, read_rows, write_rows
from helpers.pairing import make_request, run_pairing
from helpers.synthetic_data import make_observation

from cascade.config.fit import DatasetOptions
from cascade.data.labels.pair_identity import compute_pair_digest
from cascade.data.labels.resolution import with_labels
from cascade.errors import InputError
from cascade.fitting.dataset_builder import build_dataset
from cascade.pairing.diagnostics import (
    EditPreserved,
    LabelsPreserved,
    PairAddedBeside,
    PairNotInLog,
    ReferenceLabelsReplaced,
    StoredPairPreferred,
)
from cascade.workbench import read_pairs

HUMAN_LABELS = {"small_correct": 0, "large_correct": 1, "label_source": "human"}


def write_edited_pair(directory, log, **edits):
    """Pair a log of one request, apply `edits` to the output file, and return the edited row."""
    (row,), _ = run_pairing(directory, log)
    write_rows(directory / "pairs.jsonl", [row | edits])
    return row | edits


def test_pair_keeps_human_labels_and_added_columns(tmp_path):
    log = make_request("1", reference="a")
    expected = write_edited_pair(tmp_path, log, note="mine", **HUMAN_LABELS)
    assert run_pairing(tmp_path, log) == ([expected], {LabelsPreserved(): 1})


def test_pair_keeps_labelled_pair_whose_answer_differs_from_log(tmp_path):
    expected = write_edited_pair(tmp_path, make_request("1"), note="mine", **HUMAN_LABELS)
    (added, kept), diagnostics = run_pairing(tmp_path, make_request("1", "changed"))
    assert kept == expected
    assert (added["id"], added["answer"], added["small_correct"]) == (
        "1-local-fast#2",
        "changed",
        None,
    )
    assert diagnostics == {PairAddedBeside(): 1, PairNotInLog(): 1}


def test_pair_keeps_pair_that_is_not_in_log(tmp_path):
    expected = write_edited_pair(tmp_path, make_request("1"), note="mine", **HUMAN_LABELS)
    pairs, diagnostics = run_pairing(tmp_path, make_request("2"))
    assert pairs[1:] == [expected]
    assert diagnostics == {PairNotInLog(): 1}


def test_pair_applies_edited_split_to_repeats(tmp_path):
    (row,), _ = run_pairing(tmp_path, make_request("1"))
    split = "cal" if row["split"] != "cal" else "test"
    write_rows(tmp_path / "pairs.jsonl", [row | {"split": split}])
    repeat = [observation | {"prompt": row["prompt"]} for observation in make_request("2")]
    pairs, _ = run_pairing(tmp_path, [*make_request("1"), *repeat])
    assert [row["split"] for row in pairs] == [split, split]


def test_pair_replaces_reference_labels_with_logged_human_labels(tmp_path):
    run_pairing(tmp_path, make_request("1", reference="a"))
    (row,), diagnostics = run_pairing(tmp_path, make_request("1", reference="a", **HUMAN_LABELS))
    assert HUMAN_LABELS.items() <= row.items()
    assert diagnostics == {ReferenceLabelsReplaced(): 1}


def test_pair_keeps_edited_reference_label(tmp_path):
    log = make_request("1", reference="a")
    expected = write_edited_pair(tmp_path, log, large_correct=1)
    assert run_pairing(tmp_path, log)[0] == [expected]


@pytest.mark.parametrize(
    ("edits", "new_labels"),
    [
        ({"sampled": False}, {}),
        ({"team": "y"}, {}),
        ({"reference": "b"}, {"small_correct": 0, "large_correct": 1}),
    ],
)
def test_pair_keeps_edit_on_every_run(tmp_path, edits, new_labels):
    log = make_request("1", reference="a", team="x", time="1")
    expected = write_edited_pair(tmp_path, log, **edits) | new_labels
    for _ in range(2):
        pairs, diagnostics = run_pairing(tmp_path, log)
        assert pairs == [expected]
        assert diagnostics[EditPreserved()] == 1


@pytest.mark.parametrize("edits", [{"sampled": False}, {"team": "y"}, {"reference": "b"}])
def test_pair_discards_edit_of_request_collected_again(tmp_path, edits):
    log = make_request("1", reference="a", team="x", time="1")
    (original,), _ = run_pairing(tmp_path, log)
    write_rows(tmp_path / "pairs.jsonl", [original | edits])
    run_pairing(tmp_path, log)
    pairs, _ = run_pairing(tmp_path, [row | {"time": "2"} for row in log])
    assert pairs == [original | {"time": "2"}]


def test_pair_rejects_repeated_id_in_output(tmp_path):
    pairs, _ = run_pairing(tmp_path, make_request("1"))
    write_rows(tmp_path / "pairs.jsonl", pairs * 2)
    with pytest.raises(InputError, match="line 2: id '1-local-fast' is also on an earlier line"):
        run_pairing(tmp_path, make_request("1"))


OTHER_LOGS = [
    make_request("1", "other"),
    make_request("1", model_id="second"),
    make_request("1", large_answer="other"),
    make_request("1", system_prompt="other"),
]


@pytest.mark.parametrize("other_log", OTHER_LOGS)
def test_pair_keeps_pair_with_verdict_in_label_file(tmp_path, other_log):
    run_pairing(tmp_path, make_request("1"))
    (labelled,) = read_pairs(tmp_path / "pairs.jsonl")
    event = {"id": labelled.id, "digest": compute_pair_digest(labelled), "reviewer": "r"}
    event |= {"action": "verdict", "small_correct": 0, "large_correct": 1}
    labels_path = write_rows(tmp_path / "labels.jsonl", [event])
    run_pairing(tmp_path, other_log)
    pairs = with_labels(read_pairs(tmp_path / "pairs.jsonl"), labels_path)
    assert {row.id: row.small_correct for row in pairs} == {
        "1-local-fast": 0,
        "1-local-fast#2": None,
    }


def test_pair_adds_each_variant_once(tmp_path):
    logs = [make_request("1"), *OTHER_LOGS]
    snapshots = []
    for ordered_logs in (logs, logs[::-1]):
        for log in ordered_logs:
            pairs, _ = run_pairing(tmp_path, log)
        snapshots.append({row["id"]: row for row in pairs})
    assert snapshots[0] == snapshots[1]
    assert len(snapshots[0]) == len(logs)


def test_pair_gives_other_request_its_own_request_id(tmp_path):
    run_pairing(tmp_path, make_request("1"))
    pairs, _ = run_pairing(tmp_path, make_request("1", system_prompt="other"))
    assert [row["request_id"] for row in pairs] == ["1#2", "1"]


def test_pair_completes_pair_without_large_answer(tmp_path):
    run_pairing(tmp_path, make_request("1", sampled=True, is_paired=False))
    pairs, _ = run_pairing(tmp_path, make_request("1", sampled=True))
    assert [row["large_answer"] for row in pairs] == ["b"]


@pytest.mark.parametrize(
    "log",
    [
        make_request("1", sampled=True, time="2027-02-02", is_paired=False),
        make_request("1", sampled=True, time="2027-02-01"),
    ],
)
def test_pair_keeps_more_complete_or_newer_pair(tmp_path, log):
    expected, _ = run_pairing(tmp_path, make_request("1", sampled=True, time="2027-02-02"))
    pairs, diagnostics = run_pairing(tmp_path, log)
    assert pairs == expected
    assert diagnostics[StoredPairPreferred()] == 1


def test_pair_second_fast_model_can_be_fitted_in_three_tiers(tmp_path):
    for model, strong_answer in (("small", "b"), ("second", "other")):
        log = make_request("1", large_answer=strong_answer, model_id=model)
        run_pairing(tmp_path, [*log, make_observation("1", "cloud_api", "c")], "both")
    pairs = read_pairs(tmp_path / "pairs.jsonl")
    answers = [
        build_dataset(pairs, DatasetOptions(stage="both", small_model=model)).get_answers(0)
        for model in ("small", "second")
    ]
    assert answers == [["a", "b", "c"], ["a", "other", "c"]]


@pytest.mark.parametrize("order", [["demo", "user"], ["user", "demo"], ["user", "both"]])
def test_pair_never_mixes_demo_and_user_pairs(tmp_path, order):
    with gzip.open(REPOSITORY_ROOT / "data/demo/observations.jsonl.gz") as file:
        rows = [row for row in map(json.loads, file) if row["request_id"] == "callback-0000"]
    logs = {"demo": rows, "user": make_request("1"), "both": [*make_request("1"), *rows]}
    expected, _ = run_pairing(tmp_path, logs[order[0]])
    with pytest.raises(InputError, match="both the demo's pairs and your own"):
        run_pairing(tmp_path, logs[order[1]])
    assert read_rows(tmp_path / "pairs.jsonl") == expected
