import pytest
from helpers.files import write_rows
from helpers.monitoring import make_live_log
from helpers.structured_pairs import EXTRACT, format_reply, make_json_rows
from helpers.structured_requests import INTENT_FORMAT, ROUTE_TOOL, make_tool_call
from helpers.synthetic_data import fit_rows

from cascade.comparison.tool_calls import format_canonical_answer
from cascade.monitoring.guarantee_check import monitor
from cascade.monitoring.result import MonitorStatus


@pytest.fixture(scope="module")
def router_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("fit") / "router.json"
    fit_rows(make_json_rows(), extract=EXTRACT).export(path)
    return path


def monitor_answers(router_path, tmp_path, answer, **fields):
    rows = [
        row | {"answer": format_reply("right", "large")} if row["stage"] != "local_fast" else row
        for row in make_live_log(range(600), answer, **fields)
    ]
    write_rows(tmp_path / "log.jsonl", rows)
    return monitor(tmp_path / "log.jsonl", router_path)


@pytest.mark.parametrize(
    ("intent", "expected"), [("right", MonitorStatus.HOLDS), ("wrong", MonitorStatus.NEEDS_LABELS)]
)
def test_monitor_compares_extracted_values(router_path, tmp_path, intent, expected):
    assert monitor_answers(router_path, tmp_path, format_reply(intent)).status is expected


@pytest.mark.parametrize(
    ("answer", "request_options", "expected"),
    [
        (format_reply("right"), None, True),
        ("right", None, False),
        (format_reply("right"), {"response_format": INTENT_FORMAT}, False),
    ],
)
def test_dry_run_keeps_only_valid_answers(router_path, tmp_path, answer, request_options, expected):
    result = monitor_answers(
        router_path, tmp_path, answer, dry_run=True, request_options=request_options
    )
    assert result.kept.tolist() == [expected] * 600


def test_monitor_samples_tool_calls_without_u(tmp_path):
    answer = format_canonical_answer(None, [make_tool_call("route", {"intent": "billing"})])
    fields = {"answer": answer, "u": None, "request_options": {"tools": [ROUTE_TOOL]}}
    rows = make_json_rows(800, large_answer=answer, small_correct=1, large_correct=1, **fields)
    fit_rows(rows, signal="auto").export(tmp_path / "router.json")
    write_rows(tmp_path / "log.jsonl", [row | fields for row in make_live_log(range(600))])
    result = monitor(tmp_path / "log.jsonl", tmp_path / "router.json")
    assert result.status is MonitorStatus.HOLDS
    assert result.sampled_count == 600
    assert not result.diagnostics
