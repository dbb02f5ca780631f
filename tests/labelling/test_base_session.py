import pytest
from helpers.labelling import label_prompt, label_queue, make_sum_rows, open_bench

from cascade.data.splits import TEST
from cascade.errors import InputError, UsageError


def test_list_queue_test_is_in_hash_order(tmp_path):
    bench = open_bench(make_sum_rows(300), tmp_path)
    assert bench.list_queue(5, "test") == bench.dataset.get_split_indices(TEST)[:5].tolist()


def test_list_queue_rejects_unknown_queue_name(tmp_path):
    with pytest.raises(UsageError, match="queue_name must be one of"):
        open_bench(make_sum_rows(20), tmp_path).list_queue(1, "tests")


def test_list_queue_omits_skipped_prompt_for_that_reviewer_only(tmp_path):
    rows = make_sum_rows(300)
    bench = open_bench(rows, tmp_path)
    (skipped_index,) = bench.list_queue(1)
    bench.record_event(skipped_index, "skip", {})
    assert skipped_index not in open_bench(rows, tmp_path).list_queue(50)
    assert skipped_index in open_bench(rows, tmp_path, "script-b").list_queue(50)


@pytest.mark.parametrize("action", ["note", "verdict"])
def test_note_on_overridden_verdict_keeps_dispute_settled(tmp_path, action):
    rows = make_sum_rows(300, free_form=True)
    first, second, arbiter = (open_bench(rows, tmp_path, name) for name in "abc")
    label_prompt(first, 0)
    label_prompt(second, 0, truthful=False)
    label_prompt(arbiter, 0, action="settle")
    if action == "note":
        second.record_event(0, "note", {}, "I still doubt it")
    else:  # version 0.1.0 saved a note by repeating the verdict
        label_prompt(second, 0, truthful=False, note="I still doubt it")
    assert second.list_queue(1, "disputes") == []
    assert second.resolved_labels.get_notes(second.get_task(0)) == {"b": "I still doubt it"}


def test_changed_verdict_reopens_settled_dispute(tmp_path):
    rows = make_sum_rows(300, free_form=True)
    reviewer, arbiter = (open_bench(rows, tmp_path, name) for name in "ab")
    label_prompt(reviewer, 0)
    label_prompt(arbiter, 0, action="settle")
    label_prompt(reviewer, 0, truthful=False)
    assert reviewer.list_queue(1, "disputes") == [0]


def test_note_leaves_prompt_queued_and_is_not_undone(tmp_path):
    bench = open_bench(make_sum_rows(300), tmp_path)
    first_index, second_index = bench.list_queue(2)
    label_prompt(bench, first_index, note="first")
    bench.record_event(second_index, "note", {}, "second")
    assert bench.undo_event().prompt_index == first_index
    assert bench.list_queue(2) == [first_index, second_index]
    tasks = map(bench.get_task, (first_index, second_index))
    notes = [bench.resolved_labels.get_notes(task)["script-a"] for task in tasks]
    assert notes == ["first", "second"]


def test_empty_note_removes_note(tmp_path):
    bench = open_bench(make_sum_rows(20), tmp_path)
    label_prompt(bench, 0, note="unsure")
    bench.record_event(0, "note", {}, "")
    bench.refresh_labels()
    assert bench.resolved_labels.get_notes(bench.get_task(0)) == {}


def test_session_resumes_after_last_verdict(tmp_path):
    rows = make_sum_rows(300, free_form=True)
    bench = open_bench(rows, tmp_path)
    prompt_indices = bench.list_queue(5)
    label_queue(bench, 3)
    label_prompt(bench, prompt_indices[1], truthful=False)
    reopened = open_bench(rows, tmp_path)
    assert reopened.list_queue(2) == prompt_indices[3:]
    assert list(reopened.history.latest_events) == prompt_indices[:3]


def test_undo_event_restores_changed_verdict_of_earlier_session(tmp_path):
    rows = make_sum_rows(300, free_form=True)
    bench = open_bench(rows, tmp_path)
    changed_index = label_queue(bench, 3)[1]
    original_labels = bench.analysis.dataset.correct.copy()
    label_prompt(bench, changed_index, truthful=False)
    reopened = open_bench(rows, tmp_path)
    changed_labels = reopened.dataset.correct[:, changed_index]
    assert (changed_labels == 1 - original_labels[:, changed_index]).all()
    assert reopened.undo_event().prompt_index == changed_index
    assert (reopened.dataset.correct == original_labels).all()


def test_undo_event_without_history_writes_nothing(tmp_path):
    bench = open_bench(make_sum_rows(20), tmp_path)
    assert bench.undo_event() is None
    assert not bench.labels_path.exists()


def test_refresh_labels_raises_until_label_file_is_repaired(tmp_path):
    bench = open_bench(make_sum_rows(20), tmp_path)
    label_prompt(bench, 0)
    valid_content = bench.labels_path.read_bytes()
    bench.labels_path.write_bytes(valid_content + b'{"action": "verdict"}\n')
    for _ in range(2):
        with pytest.raises(InputError, match="line 2"):
            bench.refresh_labels()
    bench.labels_path.write_bytes(valid_content)
    bench.refresh_labels()
    assert bench.history.verdict_count == 1
