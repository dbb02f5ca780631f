"""Labelling finishes, and gives a router, if the first scores skip or cap many prompts."""

from helpers.labelling import open_bench
from helpers.saving_rows import FIT_OPTIONS, list_used_options, make_saving_rows
from helpers.synthetic_data import remove_labels

from cascade.data.splits import CAL
from cascade.fitting.certification import MIN_CAL_LABELS


def test_one_verdict_per_queued_cal_prompt_completes_cal_labels(tmp_path):
    rows = make_saving_rows("token_cap", "pre_router")
    options = FIT_OPTIONS | {"verifier": None}
    bench = open_bench(list(map(remove_labels, rows)), tmp_path, **options)
    prompts = [index for index in bench.list_queue(len(rows)) if bench.dataset.split[index] == CAL]
    assert len(prompts) == MIN_CAL_LABELS
    for prompt in prompts:
        task = bench.get_task(prompt)
        verdict = {
            index: task.get_answer_text(index) == task.pairs[0].large_answer
            for index in bench.list_answer_indices(prompt)
        }
        bench.record_event(prompt, "verdict", verdict)
    assert list_used_options(bench.fit_router()) == ["token_cap", "pre_router"]
