import pytest
from helpers.files import write_rows
from helpers.monitoring import LABELLED_LOSS, format_request_time, make_live_log

from cascade.monitoring.diagnostics import SamplingStopped
from cascade.monitoring.guarantee_check import monitor
from cascade.monitoring.next_steps import EnableShadows, FitAgain
from cascade.monitoring.result import MonitorStatus


@pytest.mark.parametrize("fields", [LABELLED_LOSS, {"model_id": "newer"}])
def test_refit_names_time_of_change(tmp_path, router_path, fields):
    rows = make_live_log(range(430)) + make_live_log(range(430, 600), "wrong", **fields)
    result = monitor(write_rows(tmp_path / "log.jsonl", rows), router_path)
    assert result.next_step == FitAgain(format_request_time(430))


def test_refit_names_time_of_change_before_first_label(tmp_path, router_path):
    rows = make_live_log(range(430)) + make_live_log(range(430, 700), "wrong")
    rows += make_live_log(range(700, 800), "wrong", **LABELLED_LOSS)
    result = monitor(write_rows(tmp_path / "log.jsonl", rows), router_path)
    assert result.next_step == FitAgain(format_request_time(430))


def test_too_early_names_request_count_that_decides(tmp_path, router_path):
    log_path = write_rows(tmp_path / "log.jsonl", make_live_log(range(40)))
    added_count = monitor(log_path, router_path).next_step.sampled_count
    statuses = [
        monitor(write_rows(log_path, make_live_log(range(40 + count))), router_path).status
        for count in (added_count * 3 // 4, added_count)
    ]
    assert statuses == [MonitorStatus.TOO_EARLY, MonitorStatus.HOLDS]


def test_too_early_scales_request_count_by_sampled_share(tmp_path, router_path):
    rows = make_live_log(range(90), sampled=False) + make_live_log(range(90, 100))
    step = monitor(write_rows(tmp_path / "log.jsonl", rows), router_path).next_step
    assert step.request_count == 10 * step.sampled_count


def test_monitor_needs_attention_when_sampling_stops(tmp_path, router_path):
    rows = make_live_log(range(500)) + make_live_log(range(500, 3000), "wrong", sampled=False)
    result = monitor(write_rows(tmp_path / "log.jsonl", rows), router_path)
    assert (result.reason, result.next_step) == (SamplingStopped(2500), EnableShadows())
    assert result.needs_attention
