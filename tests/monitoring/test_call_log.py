import pytest
from helpers.files import write_rows
from helpers.monitoring import format_request_time, make_live_log, make_priced_log
from helpers.synthetic_data import fit_rows, make_rows

from cascade.monitoring.diagnostics import CollectedRequest, KeptAgainstRouter
from cascade.monitoring.guarantee_check import monitor
from cascade.monitoring.result import MonitorStatus


@pytest.mark.parametrize(
    "large_fields",
    [{}, {"imported_from": "litellm", "model_id": "older"}],
    ids=["collect", "import"],
)
def test_monitor_leaves_out_collected_rows(monitor_rows, router_path, large_fields):
    collected_rows = [
        row
        | {"sampled": None, "escalated": None, "requested_model": row["model_id"]}
        | (large_fields if row["stage"] == "local_strong" else {})
        for row in make_live_log(range(600, 900), "wrong")
    ]
    result = monitor_rows(make_live_log(range(600)) + collected_rows, router_path)
    assert (result.status, len(result.kept)) == (MonitorStatus.HOLDS, 600)
    assert result.bill.baseline_cost == pytest.approx(6000)
    assert result.diagnostics == {CollectedRequest(): 300}


def test_monitor_counts_row_in_two_files_once(tmp_path, priced_router_path):
    rows = make_priced_log(range(5), sampled=True) + make_priced_log(range(5, 10))
    paths = [write_rows(tmp_path / name, rows) for name in ("a.jsonl", "b.jsonl")]
    assert monitor(paths, priced_router_path).bill == monitor(paths[0], priced_router_path).bill


def test_monitor_leaves_out_late_row_of_fitted_request(monitor_rows, tmp_path):
    (path,) = fit_rows(make_rows(time=format_request_time(0))).export(tmp_path / "router.json")
    small, large = make_live_log([0], escalated=True)
    result = monitor_rows([small, large | {"time": format_request_time(1)}], path)
    assert (len(result.kept), result.bill) == (0, None)


def test_monitor_orders_requests_by_time(monitor_rows, router_path):
    rows = make_live_log([2, 0], escalated=True) + make_live_log([3, 1])
    assert monitor_rows(rows, router_path).kept.tolist() == [False, True, False, True]


def test_monitor_counts_unsampled_answers_that_other_router_kept(monitor_rows, router_path):
    rows = [row | {"u": 0.99} for row in make_live_log(range(5), sampled=False, router_id="other")]
    assert monitor_rows(rows, router_path).diagnostics == {KeptAgainstRouter(): 5}


def test_monitor_accepts_empty_log(monitor_rows, router_path):
    document = monitor_rows([], router_path).to_dict()
    assert (document["requests"], document["saving"], document["bill"]) == (0, None, None)
