from dataclasses import FrozenInstanceError
from pathlib import Path

import numpy as np
import pytest
from helpers.files import write_rows
from helpers.monitoring import format_request_time, make_live_log
from helpers.synthetic_data import fit_rows, make_observation, make_rows, make_topical_rows

from cascade import InputError, Router
from cascade.monitoring.diagnostics import (
    BiasedSample,
    DryRunRequest,
    InconclusiveSample,
    KeptAgainstRouter,
    ModelChanged,
    NoSampledRequests,
    OutOfScopeRequest,
)
from cascade.monitoring.guarantee_check import monitor
from cascade.monitoring.result import MonitorStatus
from cascade.workbench.labelling import ReviewBench


@pytest.fixture
def monitor_traffic(tmp_path, router_path):
    """Return a function that writes the logs of two gates, and monitors them."""
    router = Router.load(router_path)

    def run_monitor(
        request_count, *, differ_every, request_ids=None, max_u=1, is_sampled=True, **fields
    ):
        logs = [], []
        for index, u in enumerate(np.random.default_rng(1).random(request_count) * max_u):
            request_id = request_ids[index] if request_ids else f"live-{index}"
            common = {"sampled": is_sampled, "time": format_request_time(index)}
            escalated = router.escalates(u)
            small_fields = common | fields | {"escalated": escalated}
            log = logs[index % 2]
            log.append(make_observation(request_id, "local_fast", "a", u, **small_fields))
            if is_sampled or escalated:
                answer = "b" if index % differ_every == 0 else "a"
                log.append(make_observation(request_id, "local_strong", answer, **common))
        for gate_index, log in enumerate(logs):
            write_rows(tmp_path / f"gate-{gate_index}.jsonl", log)
        (tmp_path / "gate-0.jsonl.lock").touch()
        return monitor(tmp_path / "gate-*", router_path)

    return run_monitor


def write_gate_log(directory, rows, **fields):
    """Write labelled pairs as a gate would log them, with `fields` on each local_fast row."""
    log = []
    for row in rows:
        small_fields = {
            key: row.get(key)
            for key in ("small_correct", "large_correct", "label_source", "prompt", "top2_logprobs")
        } | fields
        log += [
            make_observation(row["id"], "local_fast", row["answer"], row["u"], **small_fields),
            make_observation(row["id"], "local_strong", row["large_answer"], prompt=row["prompt"]),
        ]
    return write_rows(directory / "log.jsonl", log)


def test_monitor_holds_on_agreement_alone(monitor_traffic):
    result = monitor_traffic(1500, differ_every=500)
    assert result.status is MonitorStatus.HOLDS
    assert str(result).startswith("Holds: ")


def test_monitor_measures_kept_share_and_saving(monitor_traffic):
    result = monitor_traffic(1500, differ_every=500)
    assert result.kept.mean() == pytest.approx(result.fit.profile.kept_share, abs=0.06)
    assert result.bill.serving_saving == pytest.approx(result.kept.mean() - 0.1)


@pytest.mark.parametrize(
    ("max_u", "expected", "phrase"), [(1, False, "no clear drift"), (0.5, True, "has drifted")]
)
def test_monitor_detects_drift_in_u(monitor_traffic, max_u, expected, phrase):
    result = monitor_traffic(1500, differ_every=500, max_u=max_u)
    assert result.has_drifted is expected
    assert phrase in str(result)


def test_monitor_is_too_early_on_few_requests(monitor_traffic):
    result = monitor_traffic(40, differ_every=500)
    assert result.status is MonitorStatus.TOO_EARLY
    assert isinstance(result.reason, InconclusiveSample)
    assert result.reason.request_count == 40
    assert str(result).startswith("Too early to say: ")


def test_monitor_is_too_early_without_sampled_requests(monitor_traffic):
    result = monitor_traffic(1500, differ_every=500, is_sampled=False)
    assert (result.status, result.reason) == (MonitorStatus.TOO_EARLY, NoSampledRequests())


def test_monitor_is_too_early_on_biased_sample(monitor_traffic):
    result = monitor_traffic(100, differ_every=500, is_sampled=None)
    assert result.status is MonitorStatus.TOO_EARLY
    assert isinstance(result.reason, BiasedSample)


def test_monitor_ignores_requests_of_fit(monitor_traffic, fitted_rows):
    result = monitor_traffic(1500, differ_every=500, request_ids=[row["id"] for row in fitted_rows])
    assert (result.status, len(result.kept)) == (MonitorStatus.TOO_EARLY, 0)


def test_monitor_ignores_requests_older_than_fit(tmp_path):
    (path,) = fit_rows(make_rows(time="2027-01-02")).export(tmp_path / "router.json")
    dates = ("2027-01-01", "2027-01-03")
    log = [
        make_observation(date, "local_fast", time=date, sampled=False, escalated=False)
        for date in dates
    ]
    log.append(make_observation(dates[0], "local_strong"))
    result = monitor(write_rows(tmp_path / "log.jsonl", log), path)
    assert (len(result.kept), result.bill.baseline_cost) == (1, 10)


def test_monitor_requests_labels_for_kept_differing_pairs(monitor_traffic):
    result = monitor_traffic(1500, differ_every=10)
    threshold = result.fit.routers[0].metadata.certificate.score_threshold
    assert result.status is MonitorStatus.NEEDS_LABELS
    assert f"Label these {len(result.to_label)} pairs" in str(result)
    assert result.to_label
    assert all(pair.answer != pair.large_answer and pair.u <= threshold for pair in result.to_label)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"small_correct": 1}, MonitorStatus.HOLDS),
        ({"small_correct": 0, "max_u": 0.5}, MonitorStatus.REFIT),
    ],
)
def test_monitor_uses_logged_labels(monitor_traffic, fields, expected):
    result = monitor_traffic(1500, differ_every=10, large_correct=1, label_source="human", **fields)
    assert result.status is expected


def test_monitor_uses_labels_from_review_bench(monitor_traffic, tmp_path, router_path):
    pairs = monitor_traffic(1500, differ_every=10).to_label
    bench = ReviewBench(pairs, labels=tmp_path / "labels.jsonl", reviewer="script")
    assert len(bench.list_queue(1000)) == len(pairs)
    for prompt_index in bench.list_queue(1000):
        bench.record_event(prompt_index, "verdict", {0: True, 1: True})
    assert bench.list_queue(1000) == []
    result = monitor(tmp_path / "gate-*", router_path, labels=bench.labels_path)
    assert result.status is MonitorStatus.HOLDS


def test_monitor_requires_refit_for_changed_model(monitor_traffic):
    result = monitor_traffic(40, differ_every=500, model_id="newer")
    assert (result.status, result.reason) == (MonitorStatus.REFIT, ModelChanged("newer", "small"))


def test_monitor_result_is_frozen(monitor_traffic):
    with pytest.raises(FrozenInstanceError):
        monitor_traffic(40, differ_every=500).status = MonitorStatus.HOLDS


def test_monitor_rejects_pattern_without_match(tmp_path, router_path):
    with pytest.raises(InputError, match="no file matches"):
        monitor(tmp_path / "gate-*", router_path)


@pytest.mark.parametrize(
    "fields",
    [{"escalated": False}, {"gate_reason": "no_router", "requested_model": "small"}, {}],
    ids=["another router", "no router", "no router in DuDuClaw"],
)
def test_monitor_evaluates_served_answers_instead_of_router(tmp_path, router_path, fields):
    rows = make_rows(seed=1)
    result = monitor(write_gate_log(tmp_path, rows, **fields), router_path)
    router = Router.load(router_path)
    assert (result.status, result.kept.mean()) == (MonitorStatus.REFIT, 1)
    assert result.diagnostics == {
        KeptAgainstRouter(): sum(router.escalates(row["u"]) for row in rows)
    }
    assert "answers that this router escalates" in str(result)


def test_monitor_detects_exceeded_budget(tmp_path):
    (path,) = fit_rows(make_rows(), budget=5).export(tmp_path / "router.json")
    result = monitor(write_gate_log(tmp_path, make_rows(seed=1), escalated=True), path)
    assert (result.status, result.saving) == (MonitorStatus.REFIT, pytest.approx(-0.1))


@pytest.mark.parametrize("signal", ["u", "learned"])
def test_monitor_applies_router_to_dry_run(tmp_path, signal):
    fields = {"dry_run": True, "gate_reason": "no_router"}
    (path,) = fit_rows(make_topical_rows(), signal=signal, c_large=100).export(tmp_path / "r.json")
    router = Router.load(path)
    rows = make_topical_rows(500, seed=1)
    result = monitor(write_gate_log(tmp_path, rows, **fields), path)
    assert result.kept.tolist() == [not router.escalates_row(row) for row in rows]
    assert 0 < result.kept.mean() < 1
    assert result.diagnostics == {DryRunRequest(): 500}


@pytest.mark.parametrize(
    "fields", [{"system_prompt": "Answer in French."}, {"finish_reason": "length"}]
)
def test_monitor_escalates_undecided_request_as_gate_would(tmp_path, router_path, fields):
    rows = make_live_log(range(5), dry_run=True) + make_live_log([5], dry_run=True, **fields)
    result = monitor(write_rows(tmp_path / "log.jsonl", rows), router_path)
    assert result.kept.tolist() == [True] * 5 + [False]


def test_monitor_reports_requests_out_of_scope(tmp_path, router_path):
    rows = make_live_log(range(5), None, escalated=True, gate_reason="out_of_scope")
    result = monitor(write_rows(tmp_path / "log.jsonl", rows), router_path)
    assert (result.diagnostics, result.bill.serving_saving) == ({OutOfScopeRequest(): 5}, 0)


def test_monitor_rejects_demo_log_with_user_router(router_path):
    with pytest.raises(InputError, match="the demo's data"):
        monitor(Path(__file__).parents[2] / "data/demo/observations.jsonl.gz", router_path)
