import pytest
from helpers.files import write_rows
from helpers.monitoring import LABELLED_LOSS, make_live_log, make_live_request

from cascade.monitoring.guarantee_check import monitor
from cascade.monitoring.result import MonitorStatus
from cascade.workbench.labelling import ReviewBench

PROMPT_COUNT = 761
WRONG_PROMPT_COUNT = 472  # 62%


def make_recurring_round(round_index, wrong_count=0, **fields):
    """Return one request per prompt, of which `wrong_count` get a wrong answer."""
    rows = []
    for prompt in range(PROMPT_COUNT):
        index = round_index * PROMPT_COUNT + prompt
        if prompt * 7 % PROMPT_COUNT < wrong_count:
            rows += make_live_request(index, "wrong", prompt=prompt, **fields)
        else:
            rows += make_live_request(index, prompt=prompt)
    return rows


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({}, MonitorStatus.NEEDS_LABELS), (LABELLED_LOSS, MonitorStatus.REFIT)],
)
def test_monitor_detects_changed_answers_to_known_prompts(tmp_path, router_path, fields, expected):
    rows = make_recurring_round(0) + make_recurring_round(1, WRONG_PROMPT_COUNT, **fields)
    result = monitor(write_rows(tmp_path / "log.jsonl", rows), router_path)
    assert (result.status, result.has_alarm) == (expected, True)


def test_monitor_counts_unchanged_repeats_too(tmp_path, router_path):
    rows = make_live_log(range(1000), prompt="frequent")
    for index in range(1000, 1005):
        rows += make_live_request(index, f"wrong {index}", prompt="frequent")
    rows += make_live_log(range(1005, 2000), prompt="frequent")
    result = monitor(write_rows(tmp_path / "log.jsonl", rows), router_path)
    disagreement = result.disagreement
    assert (disagreement.differing_count, disagreement.kept_count) == (5, 2000)
    assert result.status is MonitorStatus.HOLDS


def test_monitor_requests_one_label_per_variant_latest_first(tmp_path, router_path):
    rows = make_live_log(range(50), "wrong", prompt="same")
    rows += make_live_log(range(50, 100), "worse", prompt="same")
    result = monitor(write_rows(tmp_path / "log.jsonl", rows), router_path)
    assert [pair.request_id for pair in result.to_label] == ["live-50", "live-0"]


def test_monitor_shares_label_only_with_identical_repeats(tmp_path, router_path):
    rows = make_live_request(0, "wrong", prompt="same", **LABELLED_LOSS)
    rows += make_live_log(range(1, 100), "wrong", prompt="same", system_prompt="Other context.")
    log_path = write_rows(tmp_path / "log.jsonl", rows)
    assert monitor(log_path, router_path).status is MonitorStatus.NEEDS_LABELS
    write_rows(log_path, rows + make_live_log(range(100, 200), "wrong", prompt="same"))
    assert monitor(log_path, router_path).status is MonitorStatus.REFIT


def test_monitor_applies_verdict_after_its_log_is_deleted(tmp_path, router_path):
    log_path, labels_path = tmp_path / "log.jsonl", tmp_path / "labels.jsonl"
    write_rows(log_path, make_live_log(range(50), "as good", prompt="same"))
    bench = ReviewBench(monitor(log_path, router_path).to_label, labels=labels_path, reviewer="x")
    bench.record_event(bench.list_queue(1)[0], "verdict", {0: True, 1: True})
    write_rows(log_path, make_live_log(range(50, 1050), "as good", prompt="same"))
    assert monitor(log_path, router_path, labels=labels_path).status is MonitorStatus.HOLDS


def test_monitor_joins_request_across_rotated_files(tmp_path, router_path):
    rows = make_live_log(range(10))
    write_rows(tmp_path / "log.jsonl.1", rows[:9])
    result = monitor(write_rows(tmp_path / "log.jsonl", rows[9:]), router_path)
    assert (result.sampled_count, result.disagreement.kept_count) == (10, 10)


def test_monitor_accepts_two_names_of_one_model(tmp_path, router_path):
    rows = make_live_log(range(300)) + make_live_log(range(300, 600), model_id="small-2027-01-01")
    result = monitor(write_rows(tmp_path / "log.jsonl", rows), router_path)
    assert (result.status, result.sampled_count) == (MonitorStatus.HOLDS, 600)
