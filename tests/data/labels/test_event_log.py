import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers.files import read_rows, write_rows

from cascade.data.labels.event_log import (
    append_label_events,
    read_label_events,
    remove_undone_events,
)
from cascade.errors import InputError
from cascade.schemas.label_event import LabelEvent

VERDICT = {"id": "1", "digest": "h1", "reviewer": "script", "small_correct": 1, "large_correct": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"digest": None}, "line 1: missing required field 'digest' for action='verdict'"),
        ({"small_correct": "maybe"}, "line 1: small_correct is 'maybe'"),
        ({"small_correct": None, "large_correct": None}, "line 1: action='verdict' requires a"),
        ({"action": "skip"}, "line 1: action='skip' must not have a label"),
        ({"version": 3}, "line 1: .* too new"),
    ],
)
def test_read_label_events_locates_invalid_row(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        read_label_events(write_rows(tmp_path / "labels.jsonl", [VERDICT | change]))


@pytest.mark.parametrize(
    ("fields", "expected_version"),
    [
        (VERDICT, 1),
        (VERDICT | {"note": "unsure", "sheet": "s1"}, 1),
        ({"action": "sample", "val_sample": 300}, 1),
        (VERDICT | {"extract": "last_number"}, 2),
        (VERDICT | {"compare": "case"}, 2),
        ({"action": "note"}, 2),
        ({"action": "sample", "label_budget": 0}, 2),
    ],
)
def test_append_label_events_writes_lowest_version(tmp_path, fields, expected_version):
    append_label_events(tmp_path / "labels.jsonl", [LabelEvent(**fields)])
    assert read_rows(tmp_path / "labels.jsonl")[0]["version"] == expected_version


def test_remove_undone_events_omits_event_and_its_undo(tmp_path):
    rows = [VERDICT | {"event": "v1"}, VERDICT | {"event": "v2"}, {"action": "undo", "event": "v1"}]
    events = read_label_events(write_rows(tmp_path / "labels.jsonl", rows))
    assert [event.event for event in remove_undone_events(events)] == ["v2"]


def test_read_label_events_allows_missing_file_on_request(tmp_path):
    assert read_label_events(tmp_path / "labels.jsonl", missing_ok=True) == []


def test_append_label_events_loses_no_concurrent_write(tmp_path):
    path = tmp_path / "labels.jsonl"

    def append_verdicts(reviewer):
        for index in range(25):
            fields = VERDICT | {"id": str(index), "reviewer": reviewer}
            append_label_events(path, [LabelEvent(**fields)])

    with ThreadPoolExecutor() as pool:
        list(pool.map(append_verdicts, "abcd"))
    assert len({(row["id"], row["reviewer"]) for row in read_rows(path)}) == 100


@pytest.mark.skipif(os.name == "nt", reason="Windows has no POSIX file modes")
def test_append_label_events_creates_private_file(tmp_path):
    path = tmp_path / "labels.jsonl"
    append_label_events(path, [LabelEvent(**VERDICT)])
    assert path.stat().st_mode & 0o777 == 0o600
