import json

import pytest
from helpers.files import read_rows
from helpers.labelling import (
    FIT_OPTIONS,
    THREE_TIER_OPTIONS,
    label_prompt,
    label_queue,
    make_sum_rows,
    open_bench,
)

from cascade.errors import TargetUnreachable
from cascade.workbench import PairTable, fit
from cascade.workbench.labelling import ReviewBench
from cascade.workbench.labelling.message_handler import WidgetMessageHandler


def send_request(session, method, *, show_reference=False, **parameters):
    """Return the response as the browser receives it."""
    router_path = session.labels_path.with_name("router.json")
    handler = WidgetMessageHandler(session, router_path, show_reference=show_reference)
    request = {"requestId": "test-1", "method": method, "reviewer": session.reviewer}
    response = handler.handle_message(request | parameters)
    assert response["requestId"] == "test-1"
    return json.loads(json.dumps(response))


def get_state(session, queue_name="next", *, show_reference=False):
    response = send_request(
        session, "getState", queueName=queue_name, show_reference=show_reference
    )
    return response["result"]


@pytest.fixture
def rows():
    return [row | {"reference": "the gold"} for row in make_sum_rows(400, free_form=True)]


@pytest.fixture
def bench(rows, tmp_path):
    return open_bench(rows, tmp_path)


@pytest.mark.parametrize(
    ("tier_count", "options"),
    [
        (2, {}),
        (2, {"signal": "learned"}),
        (2, {"max_loss": None, "tau": 0.85, "val_sample": 120}),
        (2, {"max_loss": None, "budget": 6.0}),
        (3, THREE_TIER_OPTIONS),
        (3, THREE_TIER_OPTIONS | {"signal": "learned"}),
    ],
)
def test_get_state_reports_what_fit_certifies(tmp_path, tier_count, options):
    rows = make_sum_rows(900, tier_count=tier_count)
    bench = open_bench(rows, tmp_path, **options)
    cal_indices = label_queue(bench, 50)
    successful_fit_count = 0
    for label_count in (10, 200):
        label_queue(bench, label_count)
        # Changing a calibration label can change the candidate thresholds.
        label_prompt(bench, cal_indices[label_count % 7], truthful=False)
        certified = get_state(bench)["certification"]["certified"]
        try:
            result = fit(bench.pairs, labels=bench.labels_path, **FIT_OPTIONS | options)
        except TargetUnreachable:
            assert not certified["hasPositiveSaving"]
        else:
            successful_fit_count += 1
            assert certified["keptShare"] == pytest.approx(result.kept_share)
            assert certified["saving"] == pytest.approx(result.saving)
    assert successful_fit_count
    assert len(send_request(bench, "exportRouter")["result"]["paths"]) == tier_count - 1


def test_get_state_hides_models_scores_ids_and_references(bench):
    tasks = get_state(bench)["tasks"]
    assert tasks
    assert not any(word in str(tasks) for word in ("model", "sum-", "gold", "small", "0."))


def test_get_state_includes_reference_on_request(bench):
    assert get_state(bench, show_reference=True)["tasks"][0]["reference"] == "the gold"


def test_get_state_hides_other_reviewers_votes_in_second_opinion(bench, rows, tmp_path):
    label_queue(bench, 1)
    (task,) = get_state(open_bench(rows, tmp_path, "script-b"), "second")["tasks"]
    assert [(answer["isCorrect"], answer["votes"]) for answer in task["answers"]] == [
        (None, "")
    ] * 2


def test_answer_positions_are_shuffled(bench):
    label_queue(bench, 50)
    assert 15 <= sum(event["small_position"] == 1 for event in read_rows(bench.labels_path)) <= 35


def test_undo_event_returns_task_with_its_note(bench):
    label_prompt(bench, 7, note="unsure")
    task = send_request(bench, "undoEvent")["result"]
    assert (task["promptIndex"], task["note"], task["isReopened"]) == (7, "unsure", False)


@pytest.mark.parametrize(
    ("prompt_index", "offset", "expected_index"),
    [(None, -1, 5), (5, -1, 9), (9, -1, 9), (9, 1, 5), (5, 1, None)],
)
def test_navigate_history_follows_labelling_order(bench, prompt_index, offset, expected_index):
    for labelled_index in (9, 5):
        label_prompt(bench, labelled_index)
    task = send_request(bench, "navigateHistory", promptIndex=prompt_index, offset=offset)["result"]
    assert (task and task["promptIndex"]) == expected_index


@pytest.mark.parametrize(("verdict_count", "has_more"), [(50, False), (51, True)])
def test_search_history_limits_result_count(bench, verdict_count, has_more):
    for prompt_index in range(verdict_count):
        label_prompt(bench, prompt_index)
    result = send_request(bench, "searchHistory", query="WHAT IS")["result"]
    assert (len(result["entries"]), result["hasMore"]) == (50, has_more)
    assert result["entries"][0]["promptIndex"] == verdict_count - 1


@pytest.mark.parametrize("label_budget", [-1, 1.5, 100])
def test_set_label_budget_invalid_or_before_calibration_returns_error(bench, label_budget):
    assert "error" in send_request(bench, "setLabelBudget", labelBudget=label_budget)
    assert not bench.labels_path.exists()


def test_get_state_asks_for_budget_before_showing_validation_results(tmp_path):
    bench = open_bench(make_sum_rows(1200), tmp_path)
    label_queue(bench, 50)
    state = get_state(bench)
    assert (state["tasks"], state["certification"]["certified"]) == ([], None)
    assert state["certification"]["budget"]["suggestedBudget"] > 0


@pytest.mark.parametrize(("label_budget", "task_count"), [(3, 3), (None, 12)])
def test_set_label_budget_starts_validation(tmp_path, label_budget, task_count):
    bench = open_bench(make_sum_rows(1200), tmp_path)
    label_queue(bench, 50)
    send_request(bench, "setLabelBudget", labelBudget=label_budget)
    state = get_state(bench)
    assert len(state["tasks"]) == task_count
    assert state["certification"]["certified"]


def test_export_router_of_review_bench_returns_error(rows, tmp_path):
    bench = ReviewBench(list(PairTable.from_rows(rows)), labels=tmp_path / "labels.jsonl")
    assert "not a random sample" in send_request(bench, "exportRouter")["error"]


def test_requests_of_two_browsers_are_recorded_under_their_names(bench):
    for reviewer in ("b", "c"):
        state = send_request(bench, "getState", queueName="next", reviewer=reviewer)["result"]
        parameters = {"promptIndex": state["tasks"][0]["promptIndex"], "labels": [[0, True]]}
        send_request(
            bench, "recordEvent", reviewer=reviewer, action="verdict", note="", **parameters
        )
    assert [event["reviewer"] for event in read_rows(bench.labels_path)] == ["b", "c"]
    assert bench.reviewer == "script-a"


def test_search_history_finds_note_without_verdict(bench):
    bench.record_event(3, "note", {}, "ask legal")
    (entry,) = send_request(bench, "searchHistory", query="legal")["result"]["entries"]
    assert (entry["promptIndex"], entry["answers"], entry["isSkipped"]) == (3, [], False)


def test_get_state_has_forecast_once_answers_are_reviewed(tmp_path):
    bench = open_bench(make_sum_rows(900, free_form=True), tmp_path, val_sample=300)
    assert get_state(bench)["certification"]["forecast"] is None
    label_queue(bench, 60)
    forecast = get_state(bench)["certification"]["forecast"]
    expected = bench.analysis.forecast
    assert [forecast[name]["keptShare"] for name in ("low", "expected", "high")] == [
        point.kept_share for point in (expected.low, expected.expected, expected.high)
    ]
