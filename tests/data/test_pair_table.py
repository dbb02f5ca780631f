import json
import random

import msgspec
import numpy as np
import pytest
from helpers.files import write_rows
from msgspec.structs import replace

from cascade.data.pair_columns import PairLabels, RowMetadata
from cascade.data.pair_table import PairTable, convert_to_pair_table, read_pairs
from cascade.errors import InputError, UsageError
from cascade.io.record_reader import read_records
from cascade.schemas.pair import Pair

ROW_COUNT = 2000


@pytest.fixture(params=range(5))
def seed(request):
    return request.param


@pytest.fixture
def pairs_path(tmp_path, seed):
    """A file of several batches, some with rows that need lenient parsing or add a column."""
    rng = random.Random(seed)
    irregular = [{"u": "0,5"}, {"tags": [[[1]]]}, {"Team": "é\u2028"}, {"small_correct": "TRUE"}]
    rows = [
        {"id": str(index), "u": rng.random(), "prompt": "x" * rng.randrange(900), "answer": "a"}
        | {"large_answer": rng.choice(["a", " a", "b", "", None])}
        | (rng.choice(irregular) if rng.random() < 0.003 else {})
        for index in range(ROW_COUNT)
    ]
    line_ending = rng.choice(["\n", "\r\n"])
    path = tmp_path / "pairs.jsonl"
    path.write_bytes(line_ending.join(json.dumps(row, ensure_ascii=False) for row in rows).encode())
    return path


@pytest.fixture
def relabelled(pairs_path, seed):
    """(original table, table with 300 rows relabelled, their indices, its expected rows)."""
    table = read_pairs(pairs_path)
    expected = [pair for _, pair in read_records(pairs_path, Pair)]
    indices = np.sort(np.random.default_rng(seed).choice(1000, 300, replace=False))
    for index in indices:
        expected[index] = replace(expected[index], small_correct=0, label_source="human")
    new_table = table.replace_labels(
        indices, [PairLabels.from_row(expected[index]) for index in indices]
    )
    return table, new_table, indices, expected


def convert_to_dicts(pairs):
    return [json.loads(msgspec.json.encode(pair)) for pair in pairs]


def sample_indices(seed):
    """Return shuffled indices that cover some batches partly and others wholly."""
    rng = np.random.default_rng(seed)
    is_selected = (rng.random(ROW_COUNT) < 0.5) | (np.arange(ROW_COUNT) > 1200)
    return rng.permutation(np.flatnonzero(is_selected))


def test_read_pairs_returns_every_row_unchanged(pairs_path):
    expected = [pair for _, pair in read_records(pairs_path, Pair)]
    assert convert_to_dicts(read_pairs(pairs_path)) == convert_to_dicts(expected)


def test_replace_labels_leaves_original_unchanged(pairs_path, relabelled):
    original, _, _, _ = relabelled
    assert convert_to_dicts(original) == convert_to_dicts(read_pairs(pairs_path))


def test_replace_labels_updates_metadata(relabelled):
    _, table, indices, _ = relabelled
    is_human = table.map_metadata(lambda metadata: metadata.label_source == "human")
    assert np.flatnonzero(is_human).tolist() == indices.tolist()


def test_replace_labels_keeps_line_numbers(relabelled):
    _, table, indices, _ = relabelled
    assert table.format_location(indices[-1]).endswith(f"line {indices[-1] + 1}")


def test_select_rows_returns_requested_order(relabelled, seed):
    _, table, _, expected = relabelled
    indices = sample_indices(seed)
    actual = convert_to_dicts(table.select_rows(indices))
    assert actual == convert_to_dicts(expected[index] for index in indices)


def test_iter_gzip_members_writes_selected_rows_in_source_order(relabelled, seed, tmp_path):
    _, table, _, expected = relabelled
    indices = sample_indices(seed)
    snapshot_path = tmp_path / "snapshot.jsonl.gz"
    snapshot_path.write_bytes(b"".join(table.select_rows(indices).iter_gzip_members()))
    actual = convert_to_dicts(read_pairs(snapshot_path))
    assert actual == convert_to_dicts(expected[index] for index in sorted(indices))


def test_read_pairs_moves_small_answer_to_answer(tmp_path):
    (pair,) = read_pairs(write_rows(tmp_path / "pairs.jsonl", [{"id": "1", "small_answer": "a"}]))
    assert (pair.answer, pair.small_answer) == ("a", None)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "no pairs found"),
        ([{"id": "1"}, {"u": 0.5}], "line 2: no id"),
        ([{"id": "1"}, {"id": "2"}, {"id": "1"}], "line 3: id '1' is also on line 1"),
        ([{"id": "1", "model_id": "small", "answer": "a"}], "observation log. Run `cascade pair`"),
    ],
)
def test_read_pairs_rejects_invalid_file(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        read_pairs(write_rows(tmp_path / "pairs.jsonl", rows))


def test_from_rows_accepts_same_id_in_different_stages():
    rows = [{"id": "1", "stage": stage} for stage in ("local_fast", "local_strong")]
    assert len(PairTable.from_rows(rows)) == 2


def test_convert_to_pair_table_rejects_path():
    with pytest.raises(UsageError, match="read_pairs"):
        convert_to_pair_table("pairs.jsonl")


def test_row_metadata_fields_exist_in_pair():
    assert set(RowMetadata._fields) <= set(Pair.__struct_fields__)


@pytest.fixture
def long_pairs_path(tmp_path):
    """A file of 20 MB, whose texts do not compress."""
    rng = random.Random(0)
    rows = [{"id": str(index), "prompt": rng.randbytes(10_000).hex()} for index in range(1000)]
    return write_rows(tmp_path / "pairs.jsonl", rows)


@pytest.mark.parametrize("is_deleted", [False, True])
def test_read_pairs_is_independent_of_later_file_changes(long_pairs_path, is_deleted):
    expected = [pair.prompt for _, pair in read_records(long_pairs_path, Pair)]
    table = read_pairs(long_pairs_path)
    long_pairs_path.write_text('{"id": "other"}')
    if is_deleted:
        long_pairs_path.unlink()
    assert [pair.prompt for pair in table] == expected
