import pytest
from helpers.files import write_rows
from helpers.labelling import FIT_OPTIONS, label_queue, make_sum_rows, open_bench

from cascade.errors import UsageError
from cascade.labelling.session import Bench
from cascade.workbench import PairTable, fit

NEEDS_VAL_SAMPLE = pytest.mark.parametrize(
    ("free_form", "target"), [(True, {}), (False, {"max_loss": None, "tau": 0.8})]
)


def test_bench_rejects_ucci_method(tmp_path):
    with pytest.raises(UsageError, match="method must be 'certified'"):
        open_bench(make_sum_rows(20), tmp_path, method="ucci")


def test_bench_queues_only_rows_that_checker_leaves_unlabelled(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bench_checks.py").write_text(
        "def check(prompt, answer, row):\n    return None if '7' in prompt else True\n"
    )
    options = {"checker": "bench_checks:check", "accept_labels": "checker"}
    bench = open_bench(make_sum_rows(300), tmp_path, **options)
    prompts = [bench.get_task(index).pairs[0].prompt for index in bench.list_queue(300, "test")]
    assert prompts
    assert all("7" in prompt for prompt in prompts)


def test_bench_rejects_label_file_that_is_not_jsonl(tmp_path):
    with pytest.raises(UsageError, match=r"\.jsonl"):
        Bench(PairTable.from_rows(make_sum_rows(20)), labels=tmp_path / "l.csv", **FIT_OPTIONS)


def test_bench_writes_nothing_before_first_verdict(tmp_path):
    bench = open_bench(make_sum_rows(600), tmp_path, val_sample=200)
    assert "prompts are labelled" in str(bench)
    assert not list(tmp_path.iterdir())


@NEEDS_VAL_SAMPLE
def test_record_val_sample_size_keeps_first_size(tmp_path, free_form, target):
    rows = make_sum_rows(900, free_form=free_form)
    bench = open_bench(rows, tmp_path, **target)
    label_queue(bench)
    bench.record_val_sample_size(200)
    bench.record_val_sample_size(250)
    reopened = open_bench(rows, tmp_path, **target)
    assert label_queue(reopened)
    assert reopened.fit_router().validation.n == 200


@NEEDS_VAL_SAMPLE
def test_bench_rejects_val_sample_other_than_recorded(tmp_path, free_form, target):
    rows = make_sum_rows(900, free_form=free_form)
    open_bench(rows, tmp_path, **target).record_val_sample_size(200)
    with pytest.raises(UsageError, match=r"val_sample.*200"):
        open_bench(rows, tmp_path, val_sample=250, **target)


def test_val_sample_option_is_recorded_with_first_verdict(tmp_path):
    rows = make_sum_rows(600)
    label_queue(open_bench(rows, tmp_path, val_sample=200), 1)
    assert open_bench(rows, tmp_path).options.val_sample == 200


def test_fit_uses_val_sample_recorded_by_bench(tmp_path):
    rows = make_sum_rows(600)
    bench = open_bench(rows, tmp_path, val_sample=200)
    label_queue(bench)
    result = fit(PairTable.from_rows(rows), labels=bench.labels_path, **FIT_OPTIONS)
    assert result.validation.n == 200


def test_bench_rejects_val_sample_too_small_to_certify(tmp_path):
    with pytest.raises(UsageError, match="val_sample must be at least"):
        open_bench(make_sum_rows(600), tmp_path, val_sample=40)


@pytest.fixture
def rows_with_small_val_sample(tmp_path):
    """Rows whose label file has a size that cannot certify, as version 0.1.0 could write."""
    event = {"action": "sample", "stage": "local_fast", "target": "max_loss", "val_sample": 40}
    write_rows(tmp_path / "labels.jsonl", [event])
    return make_sum_rows(900)


def test_too_small_recorded_val_sample_can_be_replaced(tmp_path, rows_with_small_val_sample):
    bench = open_bench(rows_with_small_val_sample, tmp_path)
    bench.record_val_sample_size(300)
    label_queue(bench)
    assert fit(bench.pairs, labels=bench.labels_path, **FIT_OPTIONS).validation.n == 300


def test_too_small_recorded_val_sample_yields_to_argument(tmp_path, rows_with_small_val_sample):
    bench = open_bench(rows_with_small_val_sample, tmp_path, val_sample=350)
    assert len(bench.analysis.val_indices) == 350
