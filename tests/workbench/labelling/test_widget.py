"""Runs 02_label in JupyterLab and Chromium. The scripted labels stay in temporary directories."""

import json
import re
import shutil

import psutil
import pytest
from helpers.files import read_json, read_rows, write_rows
from helpers.jupyterlab import KEY_BY_LABELS, PATH_PARAMETERS, start_jupyterlab
from helpers.labelling import (
    FIT_OPTIONS,
    THREE_TIER_OPTIONS,
    label_prompt,
    label_queue,
    make_sum_rows,
    open_bench,
)
from helpers.processes import require_tool
from playwright.sync_api import expect

from cascade.comparison.tool_calls import ToolCall, format_tool_calls
from cascade.workbench import fit, read_pairs

XSS_PAYLOAD = '<img src=x onerror="window.ran = 1"><script>window.ran = 1</script> $x^2$ <b>'
ROWS = [row | {"answer": XSS_PAYLOAD + row["answer"]} for row in make_sum_rows(400, free_form=True)]

# Records the question that each frame shows, and the question that is visible at each key press.
START_RECORDER = """() => {
    const getQuestion = () => document.querySelector(".cb-question")?.textContent;
    const recorder = (window.recorder = { frames: [], keys: [], isStopped: false });
    const recordFrame = () => {
        recorder.frames.push(getQuestion());
        if (!recorder.isStopped) requestAnimationFrame(recordFrame);
    };
    recordFrame();
    addEventListener("keydown", (event) => recorder.keys.push([getQuestion(), event.key]), true);
}"""
STOP_RECORDER = "() => Object.assign(window.recorder, { isStopped: true })"


@pytest.fixture(scope="module")
def jupyterlab(tmp_path_factory):
    chromium_path = require_tool(shutil.which("chromium"), "chromium on PATH")
    with start_jupyterlab(tmp_path_factory.mktemp("jupyterlab"), chromium_path) as jupyterlab:
        yield jupyterlab


@pytest.fixture
def workspace(jupyterlab, request):
    (workspace := jupyterlab.root_directory / request.node.name).mkdir()
    return workspace


@pytest.fixture
def widget(jupyterlab, workspace):
    with jupyterlab.open_widget(workspace, ROWS) as widget:
        yield widget


def read_events(workspace):
    """Return (prompt, event) for each row of the label file, whose pairs must be `ROWS`."""
    prompt_by_id = {row["id"]: row["prompt"] for row in ROWS}
    return [(prompt_by_id[event["id"]], event) for event in read_rows(workspace / "labels.jsonl")]


def label_both_correct(widget, count):
    """Label `count` tasks, and return their questions."""
    questions = []
    for _ in range(count):
        questions.append(widget.get_texts().question)
        widget.press_key("3")
    widget.wait_for_verdict_count(count)
    return questions


def test_widget_shows_html_and_math_as_text(widget):
    widget.press_key("d")
    expect(widget.root.locator("mark").first).to_be_visible()
    assert sum(answer.startswith(XSS_PAYLOAD) for answer in widget.get_texts().answers) == 1
    assert widget.root.locator("img, script, .cb-text b, .MathJax").count() == 0
    assert "model-" not in widget.root.inner_html()
    widget.press_key("1")
    widget.wait_for_verdict_count(1)
    assert widget.page.evaluate("window.ran") is None


def test_widget_suppresses_jupyterlab_shortcuts(widget):
    list_cell_types = "jupyterapp.shell.currentWidget.content.widgets.map(cell => cell.model.type)"
    expected_cell_types = widget.page.evaluate(list_cell_types)
    texts = widget.get_texts()
    for key in "dba?":  # in JupyterLab, b and a insert cells
        widget.page.keyboard.press(key)
    expect(widget.root).to_contain_text("Sides are shuffled")
    widget.page.keyboard.press("Escape")
    assert widget.get_texts() == texts
    assert widget.page.evaluate(list_cell_types) == expected_cell_types


def test_verdict_is_saved_with_note_and_position(widget, workspace):
    question, answers = widget.get_texts()
    widget.page.keyboard.type("n1234 sud?")
    widget.page.keyboard.press("Enter")
    assert widget.get_texts().question == question
    widget.press_key("1")
    widget.wait_for_verdict_count(1)
    prompt, event = read_events(workspace)[-1]
    is_small_left = answers[0].startswith(XSS_PAYLOAD)
    assert (prompt, event["note"]) == (question, "1234 sud?")
    assert (event["small_correct"], event["large_correct"]) == (is_small_left, not is_small_left)
    assert event["small_position"] == (1 if is_small_left else 2)


def test_undo_double_click_and_skip_each_save_one_event(widget, workspace):
    (question,) = label_both_correct(widget, 1)
    widget.page.keyboard.press("u")
    widget.wait_for_verdict_count(0)
    assert widget.get_texts().question == question
    widget.root.get_by_role("button", name="Both correct").dblclick()
    widget.wait_for_verdict_count(1)
    widget.press_key("s")
    expect(widget.root).to_contain_text("Saved: skipped")
    actions = [event["action"] for _, event in read_events(workspace)]
    assert actions == ["verdict", "undo", "verdict", "skip"]


def test_fast_key_presses_label_only_painted_tasks(widget, workspace):
    widget.wait_for_paint()
    widget.page.evaluate(START_RECORDER)
    widget.page.keyboard.type("1234" * 12 + "12")
    expect(widget.status).not_to_contain_text("Saving")
    recorder, events = widget.page.evaluate(STOP_RECORDER), read_events(workspace)
    assert len(recorder["keys"]) == 50
    assert len({prompt for prompt, _ in events}) == len(events) > 0
    last_key_by_prompt = dict(recorder["keys"])
    for prompt, event in events:
        labels = (event["small_correct"], event["large_correct"])
        labels_from_left = labels if event["small_position"] == 1 else labels[::-1]
        assert prompt in recorder["frames"]
        assert KEY_BY_LABELS[labels_from_left] == last_key_by_prompt[prompt]
    widget.wait_for_verdict_count(len(events))


def test_key_presses_within_one_frame_label_one_task(widget, workspace):
    question = widget.get_texts().question
    widget.root.evaluate(
        """root => {
            for (let count = 0; count < 50; count++)
                root.dispatchEvent(new KeyboardEvent("keydown", { key: "3" }));
        }"""
    )
    widget.wait_for_verdict_count(1)
    expect(widget.root).to_contain_text("Ignored a verdict")
    assert [prompt for prompt, _ in read_events(workspace)] == [question]


def test_earlier_verdict_can_be_changed_and_found(widget, workspace):
    questions = label_both_correct(widget, 3)
    next_question = widget.get_texts().question
    for question in (questions[2], questions[1]):
        widget.page.keyboard.press("ArrowLeft")
        expect(widget.root.locator(".cb-question")).to_have_text(question)
    widget.press_key("4")
    expect(widget.root).to_contain_text("Saved: neither")
    assert widget.get_texts().question == next_question
    latest_labels = {prompt: event["small_correct"] for prompt, event in read_events(workspace)}
    assert latest_labels == dict(zip(questions, [1, 0, 1], strict=True))

    widget.page.keyboard.press("h")
    widget.page.keyboard.type(questions[1])
    expect(widget.root.locator(".cb-result")).to_have_count(1)
    widget.page.keyboard.press("Enter")
    expect(widget.root.locator(".cb-answer[data-correct=false]")).to_have_count(2)


def test_dead_kernel_blocks_verdicts_until_cells_run_again(jupyterlab, widget, workspace):
    questions = label_both_correct(widget, 3)
    unsaved_question = widget.get_texts().question
    (kernel,) = [
        child
        for child in psutil.Process(jupyterlab.server_pid).children()
        if child.status() != psutil.STATUS_ZOMBIE and child.cwd() == str(workspace)
    ]
    kernel.suspend()
    widget.press_key("1")
    expect(widget.alert).to_contain_text("Not confirmed as saved: your last 1 verdict")
    expect(widget.status).to_contain_text("Not saved")
    kernel.kill()
    widget.page.get_by_role("dialog").get_by_role("button", name="Ok").click()
    widget.root.locator(".cb-metric").first.click()
    texts = widget.get_texts()
    widget.page.keyboard.press("2")
    assert widget.get_texts() == texts
    expect(widget.alert).to_contain_text("no verdict is accepted")

    widget.run_all_cells()
    widget.wait_for_verdict_count(3)
    assert widget.get_texts().question == unsaved_question
    assert [prompt for prompt, _ in read_events(workspace)] == questions


def test_kernel_restart_blocks_verdicts(widget):
    widget.wait_for_paint()
    widget.page.evaluate("window.jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    expect(widget.alert).to_contain_text("no verdict is accepted")
    expect(widget.root.get_by_role("button", name="Both correct")).to_be_disabled()


def test_failed_save_shows_task_again(widget, workspace):
    texts = widget.get_texts()
    (workspace / "labels.jsonl.lock").unlink()
    (workspace / "labels.jsonl.lock").mkdir()  # a directory cannot be locked, so saving fails
    widget.press_key("3")
    expect(widget.alert).to_contain_text("Not saved")
    assert widget.get_texts() == texts


def test_export_writes_router_that_fit_certifies(jupyterlab, workspace):
    with jupyterlab.open_widget(workspace, make_sum_rows(700)) as widget:
        export_button = widget.root.get_by_role("button", name="Export router")
        expect(export_button).to_be_disabled()
        expect(export_button).to_contain_text("Needs 50 more cal labels")
        for verdict_count in range(60):
            if verdict_count == 50:
                widget.root.get_by_role("button", name="Use all").click()
            widget.label_task()
        widget.wait_for_verdict_count(60)
        certified_text = widget.root.locator(".cb-metric").first.text_content()
        export_button.click()
        expect(widget.root).to_contain_text("Wrote reports/fast-router.json")
    pairs = read_pairs(workspace / "pairs.jsonl")
    result = fit(pairs, labels=workspace / "labels.jsonl", **FIT_OPTIONS)
    assert f"{result.kept_share:.0%} kept · {result.saving:.0%} saved" in certified_text
    exported = read_json(workspace / "reports/fast-router.json")
    expected = json.loads(result.router.to_json())
    for key in ("fit_id", "fitted_at", "data_path"):  # these identify a run, not its result
        del exported["fit"][key], expected["fit"][key]
    assert exported == expected


def test_dispute_with_three_answers_is_settled(jupyterlab, workspace):
    rows = make_sum_rows(800, tier_count=3, free_form=True)
    first, second = (open_bench(rows, workspace, name, **THREE_TIER_OPTIONS) for name in "bc")
    label_prompt(second, label_queue(first, 1)[0], truthful=False, note="unsure")
    with jupyterlab.open_widget(workspace, rows, **THREE_TIER_OPTIONS) as widget:
        widget.root.get_by_role("button", name="Disagreements 1").click()
        expect(widget.root).to_contain_text("c: unsure")
        expect(widget.root).to_contain_text("b and c agree on 0% of 3 answers")
        widget.wait_for_paint()
        widget.page.keyboard.type("131")
        widget.press_key("Enter")
        expect(widget.root).to_contain_text("There is no disagreement to settle")
    events = read_rows(workspace / "labels.jsonl")[-2:]
    assert {event["action"] for event in events} == {"settle"}
    label_by_position = {
        event[f"{side}_position"]: event[f"{side}_correct"]
        for event in events
        for side in ("small", "large")
    }
    assert label_by_position == {1: 0, 2: 0, 3: 1}


def test_budget_forms_set_and_raise_budget(jupyterlab, workspace):
    rows = make_sum_rows(900)
    label_queue(open_bench(rows, workspace, "b"), 50)
    with jupyterlab.open_widget(workspace, rows) as widget:
        for label_budget, caption in ((1, "Set budget"), (2, "Raise budget")):
            button = widget.root.get_by_role("button", name=caption)
            expect(button).to_be_visible()
            widget.root.get_by_label("Label budget").fill(str(label_budget))
            button.click()
            widget.label_task()
            expect(widget.root).to_contain_text(f"used your budget of {label_budget} label")
    assert open_bench(rows, workspace).budget.used_count == 2


def test_tool_calls_show_fields_extracted_value_and_tools(jupyterlab, workspace):
    tool = {"function": {"name": "add", "description": XSS_PAYLOAD, "parameters": {}}}
    rows = [
        row
        | {"request_options": {"tools": [tool]}}
        | {
            key: format_tool_calls([ToolCall("add", {"why": why, "total": total})])
            for key, why, total in (("answer", XSS_PAYLOAD * 3, 1), ("large_answer", "short", 2))
        }
        for row in make_sum_rows(400)
    ]
    (workspace / "inference.toml").write_text('[fit]\nextract = "json:total"\n')
    with jupyterlab.open_widget(workspace, rows) as widget:
        expect(widget.root).to_contain_text("Judge only the called function and total.")
        values = widget.root.locator(".cb-field[data-differs] .cb-extracted")
        assert sorted(values.all_text_contents()) == ["1", "2"]
        left, right = widget.root.locator(".cb-field[data-ignored]").all()
        assert left.bounding_box()["height"] == right.bounding_box()["height"]
        widget.press_key("e")
        expect(widget.root.locator(".cb-extracted")).to_have_text([re.compile("^(add|1|2)$")] * 4)
        widget.press_key("t")
        expect(widget.root.locator(".cb-tool")).to_contain_text(XSS_PAYLOAD)
        assert widget.root.locator("img, script").count() == 0


def test_review_bench_shows_its_pairs_without_certification(jupyterlab, workspace):
    write_rows(workspace / "pairs.jsonl", make_sum_rows(2, free_form=True))
    source = (
        "from cascade.workbench.labelling import ReviewBench\n"
        "BenchWidget(ReviewBench(list(read_pairs(pairs_path)), labels=labels_path, reviewer='a'))"
    )
    parameters = PATH_PARAMETERS | FIT_OPTIONS
    with jupyterlab.run_notebook(workspace, last_cell_source=source, **parameters) as widget:
        expect(widget.root).to_contain_text("2 left to label")
        expect(widget.root).not_to_contain_text(re.compile("Export|Certified|Test rows|false"))
        for verdict_count in (1, 2):
            widget.label_task()
            widget.wait_for_verdict_count(verdict_count)
        expect(widget.root).to_contain_text("Run the notebook again")


@pytest.mark.parametrize("key", ["ArrowLeft", "u", "Escape"])
def test_typed_note_survives_leaving_task(widget, workspace, key):
    label_both_correct(widget, 1)
    question = widget.get_texts().question
    widget.page.keyboard.type("nask legal")
    widget.page.keyboard.press("Escape")
    widget.page.keyboard.press(key)
    widget.page.keyboard.press("h")
    expect(widget.root.locator(".cb-result", has_text=question)).to_contain_text("ask legal")
    notes = [(prompt, event["note"]) for prompt, event in read_events(workspace) if "note" in event]
    assert notes[-1] == (question, "ask legal")


def test_widget_asks_for_reviewer_if_notebook_names_none(jupyterlab, workspace):
    with jupyterlab.open_widget(workspace, ROWS, reviewer="") as widget:
        for name in ("script-b", "script-c"):
            widget.root.get_by_label("Your name").fill(name)
            widget.page.keyboard.press("Enter")
            expect(widget.root.locator(".cb-reviewer")).to_contain_text(name)
            label_both_correct(widget, 1)
            widget.root.locator(".cb-reviewer").click()
    assert [event["reviewer"] for _, event in read_events(workspace)] == ["script-b", "script-c"]


def test_digit_key_never_saves_with_three_tiers(jupyterlab, workspace):
    rows = make_sum_rows(400, tier_count=3)
    with jupyterlab.open_widget(workspace, rows, **THREE_TIER_OPTIONS) as widget:
        answer_counts = []
        while not {1, 2} <= set(answer_counts):
            texts = widget.get_texts()
            widget.page.keyboard.type("31")
            expect(widget.root.locator(".cb-answer[data-correct=true]").first).to_be_visible()
            assert widget.get_texts() == texts
            widget.press_key("Enter")
            answer_counts.append(len(texts.answers))
        widget.wait_for_verdict_count(len(answer_counts))


def test_long_markdown_answers_in_full_window(jupyterlab, workspace):
    steps = "".join(f"\n{number}. Check **step** {number}." for number in range(1, 80))
    markdown = f"## Steps\n\n![chart](chart.png) {XSS_PAYLOAD}\n{steps}\n\n"
    rows = [
        row
        | {"prompt": "context\n" * 90 + row["prompt"]}
        | {key: markdown + row[key] for key in ("answer", "large_answer")}
        for row in make_sum_rows(400, free_form=True)
    ]
    with jupyterlab.open_widget(workspace, rows) as widget:
        answer = widget.root.locator(".cb-answer .cb-text").first
        widget.press_key("f")
        assert widget.root.bounding_box() == {"x": 0, "y": 0} | widget.page.viewport_size
        expect(answer.locator("h2")).to_have_text("Steps")
        assert widget.root.locator("img, script, a").count() == 0
        expect(widget.root.get_by_text("The prompt continues")).to_be_visible()

        widget.press_key("PageDown")
        scroll_top = answer.evaluate("element => element.scrollTop")
        widget.press_key("d")
        expect(answer.locator("mark").first).to_be_attached()
        assert answer.evaluate("element => element.scrollTop") == scroll_top > 0

        widget.press_key("e")
        assert answer.text_content().startswith(markdown)
