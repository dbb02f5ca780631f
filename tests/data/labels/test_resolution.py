import pytest
from helpers.files import REPOSITORY_ROOT, read_rows, write_rows

from cascade.cli import main
from cascade.data.labels.diagnostics import DisputedPairs, IgnoreReason
from cascade.data.labels.resolution import ResolvedLabels, with_labels
from cascade.data.pair_table import PairTable, read_pairs
from cascade.errors import InputError

# Synthetic: generated sums, and verdicts written by a script to cover each action.
PAIRS_PATH = REPOSITORY_ROOT / "tests/fixtures/labels-v1.pairs.jsonl"
LABELS_PATH = REPOSITORY_ROOT / "tests/fixtures/labels-v1.jsonl"
EXPECTED_LABELS = [(1, 1), (0, 1), (1, 0), (None, None), (0, 0), (None, None), (None, None)]


def get_labels(pairs):
    return [(pair.small_correct, pair.large_correct) for pair in pairs]


def test_with_labels_reads_version_1():
    assert get_labels(with_labels(read_pairs(PAIRS_PATH), LABELS_PATH)) == EXPECTED_LABELS


@pytest.mark.parametrize(
    ("options", "expected_labels"),
    [
        ({}, [(None, None), (None, None), (1, 0), (None, 1)]),
        ({"extract": "last_number", "compare": "case"}, [(1, 1), (0, 1), (1, None), (1, 1)]),
    ],
)
def test_with_labels_reads_version_2(options, expected_labels):
    pairs = read_pairs(PAIRS_PATH.with_name("labels-v2.pairs.jsonl"))
    pairs = with_labels(pairs, LABELS_PATH.with_name("labels-v2.jsonl"), **options)
    assert [(pair.small_correct, pair.large_correct) for pair in pairs] == expected_labels


def test_with_labels_leaves_input_unchanged():
    pairs = read_pairs(PAIRS_PATH)
    expected = list(pairs)
    with_labels(pairs, LABELS_PATH)
    assert list(pairs) == expected


def test_with_labels_reports_disputed_pairs():
    assert with_labels(read_pairs(PAIRS_PATH), LABELS_PATH).diagnostics == (DisputedPairs(1),)


def test_resolved_labels_reads_val_sample_size():
    assert [300] in ResolvedLabels(read_pairs(PAIRS_PATH), LABELS_PATH).val_sample_sizes.values()


@pytest.mark.parametrize(
    "transform_text",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\n").replace('correct":1', 'correct":"TRUE"'),
        lambda text: text + text,
        lambda text: text + text[:30],
    ],
    ids=["BOM and CRLF", "blank lines and TRUE", "duplicated", "truncated last line"],
)
def test_with_labels_reads_resaved_file(tmp_path, transform_text):
    path = tmp_path / "labels.jsonl"
    path.write_bytes(transform_text(LABELS_PATH.read_text()).encode())
    assert get_labels(with_labels(read_pairs(PAIRS_PATH), path)) == EXPECTED_LABELS


@pytest.mark.parametrize(
    ("field", "reason"),
    [
        ("answer", IgnoreReason.PAIR_CHANGED),
        ("large_answer", IgnoreReason.PAIR_CHANGED),
        ("prompt", IgnoreReason.PAIR_CHANGED),
        ("system_prompt", IgnoreReason.PAIR_CHANGED),
        ("id", IgnoreReason.PAIR_NOT_FOUND),
    ],
)
def test_with_labels_ignores_verdict_on_changed_pair(field, reason):
    rows = read_rows(PAIRS_PATH)
    rows[0][field] = "something else"
    pairs = with_labels(PairTable.from_rows(rows), LABELS_PATH)
    assert get_labels(pairs) == [(None, None), *EXPECTED_LABELS[1:]]
    assert pairs.diagnostics[0].reason is reason


def test_with_labels_overrides_stored_labels():
    stored = {"small_correct": 1, "large_correct": 1, "label_source": "reference"}
    table = PairTable.from_rows(row | stored for row in read_rows(PAIRS_PATH))
    pairs = with_labels(table, LABELS_PATH)
    assert get_labels(pairs) == [*EXPECTED_LABELS[:5], (1, 1), (1, 1)]
    assert [pair.label_source for pair in pairs][2:6] == ["human", None, "human", "reference"]


def test_with_labels_ignores_judge_model_verdicts(tmp_path):
    rows = [row | {"label_source": "judge"} for row in read_rows(LABELS_PATH)]
    pairs = with_labels(read_pairs(PAIRS_PATH), write_rows(tmp_path / "labels.jsonl", rows))
    assert set(get_labels(pairs)) == {(None, None)}
    assert [diagnostic.reason for diagnostic in pairs.diagnostics] == [IgnoreReason.NOT_HUMAN]


def test_with_labels_rejects_missing_file(tmp_path):
    with pytest.raises(InputError, match="no such label file"):
        with_labels(read_pairs(PAIRS_PATH), tmp_path / "typo.jsonl")


def test_agreement_command_rejects_different_labels_for_identical_answers(tmp_path, capsys):
    path = write_rows(tmp_path / "labels.jsonl", [read_rows(LABELS_PATH)[0] | {"small_correct": 0}])
    assert main(["agreement", "--data", str(PAIRS_PATH), "--labels", str(path)]) == 3
    assert "identical answers" in capsys.readouterr().err
