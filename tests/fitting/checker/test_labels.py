import pytest
from helpers.files import write_rows
from helpers.monitoring import make_live_log
from helpers.synthetic_data import fit_rows, make_rows, remove_labels

from cascade.config.fit import DatasetOptions
from cascade.data.pair_table import PairTable
from cascade.errors import InputError
from cascade.fitting.checker import apply_checker
from cascade.fitting.checker.labels import CheckerNotAccepted
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.result_loader import load_result
from cascade.monitoring.guarantee_check import monitor
from cascade.monitoring.result import MonitorStatus

SOURCE = """
import os

def check(prompt, answer, row):
    print("output must not disturb the protocol")
    match answer:
        case "raise":
            raise KeyError(prompt)
        case "crash":
            os._exit(1)
        case "hang":
            while True:
                pass
        case "text":
            return "false"
        case "abstain":
            return None
    return answer in (row["reference"], row.get("alternative"), "right")

check.timeout_seconds = 2
"""
OPTIONS = {"checker": "checks:check", "accept_labels": "checker"}


@pytest.fixture(autouse=True)
def checker_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "checks.py").write_text(SOURCE)


def check_rows(*rows, **options):
    pairs = PairTable.from_rows(
        {"id": str(index), "prompt": "secret", "answer": "wrong", "large_answer": "right"} | row
        for index, row in enumerate(rows)
    )
    return apply_checker(pairs, DatasetOptions(stage="local_fast", **OPTIONS | options))


def list_labels(pairs):
    return [(pair.small_correct, pair.large_correct, pair.label_source) for pair in pairs]


def test_checker_receives_reference_and_own_columns():
    pairs = check_rows({}, {"reference": "wrong"}, {"alternative": "wrong"})
    assert list_labels(pairs) == [(0, 1, "checker"), (1, 1, "checker"), (1, 1, "checker")]


def test_checker_failure_leaves_only_that_row_unlabelled():
    stale_labels = {"small_correct": 1, "large_correct": 1, "label_source": "checker"}
    answers = ("raise", "crash", "hang", "text", "abstain", "other")
    pairs = check_rows(*({"answer": answer} | stale_labels for answer in answers))
    assert list_labels(pairs) == [(None, None, None)] * 5 + [(0, 1, "checker")]
    (diagnostic,) = pairs.diagnostics
    assert len(diagnostic.failure_counts) == 5
    assert "KeyError at checks.py, line 8" in diagnostic.format_message()
    assert "secret" not in diagnostic.format_message()


def test_checker_never_overrides_human_label_of_row_or_repeat():
    pairs = check_rows({}, {"small_correct": 1, "large_correct": 0, "label_source": "human"})
    assert list_labels(pairs) == [(0, 1, "checker"), (1, 0, "human")]
    dataset = build_dataset(pairs, DatasetOptions(stage="local_fast", **OPTIONS))
    assert dataset.correct[:, 0].tolist() == [1, 0]


def test_checker_is_not_run_unless_accepted():
    pairs = check_rows({}, accept_labels="human")
    assert list_labels(pairs) == [(None, None, None)]
    assert pairs.diagnostics == (CheckerNotAccepted(),)


def test_checker_with_unknown_name_raises():
    with pytest.raises(InputError, match="checks has no function chek"):
        check_rows({}, checker="checks:chek")


@pytest.fixture
def checked_result():
    result = fit_rows(list(map(remove_labels, make_rows(800))), max_loss=0.05, **OPTIONS)
    result.export("router.json")
    return result


def test_fit_stores_and_names_checker_labels(checked_result, tmp_path):
    (tmp_path / "checks.py").unlink()
    loaded = load_result("router.json")
    assert loaded.test == checked_result.test == fit_rows(make_rows(800), max_loss=0.05).test
    assert checked_result.router.metadata.label_sources == {"checker": 800}
    assert "Labels from the checker checks:check were counted." in loaded.details()


@pytest.mark.usefixtures("checked_result")
@pytest.mark.parametrize(
    ("alternative", "expected"), [("other", MonitorStatus.HOLDS), ("no", MonitorStatus.REFIT)]
)
def test_monitor_labels_with_checker(tmp_path, alternative, expected):
    write_rows(tmp_path / "log.jsonl", make_live_log(range(300), "other", alternative=alternative))
    assert monitor("log.jsonl", "router.json", checker="checks:check").status is expected


@pytest.mark.usefixtures("checked_result")
def test_monitor_refuses_checker_of_router_file_alone(tmp_path):
    write_rows(tmp_path / "log.jsonl", make_live_log(range(3), "other"))
    with pytest.raises(InputError, match="cannot import code"):
        monitor("log.jsonl", "router.json")
