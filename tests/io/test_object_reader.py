import gzip
import json
import tracemalloc
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest

from cascade import InputError
from cascade.io import json_stream, line_reader
from cascade.io.jsonl import append_rows
from cascade.io.object_reader import read_objects

ROWS = [{"id": index, "text": 'é😀 ]}, "\\' * index, "tags": [1.5e-7, True]} for index in range(60)]


def read_values(path, content):
    path.write_bytes(gzip.compress(content.encode()) if path.suffix == ".gz" else content.encode())
    return [values for _, values in read_objects(path, [])]


@pytest.mark.parametrize("block_bytes", [256, 257, 1 << 17])
@pytest.mark.parametrize(
    "content",
    [
        json.dumps(ROWS),
        "\ufeff" + json.dumps(ROWS, indent=2, ensure_ascii=False).replace("\n", "\r\n"),
        "\n".join(json.dumps(row, indent=1) for row in ROWS),
        "\n".join(map(json.dumps, ROWS)),
        "".join(json.dumps({"data": [row], "meta": {"a": 1}, "total": 123456}) for row in ROWS),
    ],
    ids=["array", "indented array", "indented objects", "lines", "pages"],
)
def test_read_objects_json_layouts(tmp_path, monkeypatch, content, block_bytes):
    monkeypatch.setattr(line_reader, "_BLOCK_BYTES", block_bytes)
    assert read_values(tmp_path / "a.json.gz", content) == ROWS


def test_read_objects_array_memory_is_bounded(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"text": "x" * 10_000}] * 2000))
    tracemalloc.start()
    row_count = sum(1 for _ in read_objects(tmp_path / "a.json", []))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert row_count == 2000
    assert peak_bytes < 2_000_000


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('[\n{"a": 1},\n{"a": \n}]', "line 4: not valid JSON"),
        ('[\n{"a": 1}\n{"a": 2}]', "line 3: not valid JSON"),
        ('[\n{"a": 1},\n{"a": "trunc', "line 3: not valid JSON"),
        ('[\n{"a": 1}', "line 2: not valid JSON"),
        ('[\n"one"]', "line 2: not a JSON object"),
        ('[\n{"a": "\\ud83d"}]', "line 2.*unpaired surrogate"),
        ('[\n{"a": ' + "[" * 100 + "]" * 100 + "}]", "line 2: nested"),
        ('[\n{"a": "' + "x" * (3 << 20), "line 2: the object is longer than 1 MB"),
    ],
    ids=range(8),
)
def test_read_objects_invalid_array(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(json_stream, "MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(InputError, match=message):
        read_values(tmp_path / "a.json", content)


def test_read_objects_reports_and_skips_invalid_lines(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(b'{"a": "caf\xe9"}\n\n{"a": 1}\n{"a"')
    errors = []
    rows = list(read_objects(tmp_path / "a.jsonl", [], on_invalid_line=errors.append))
    assert rows == [(3, {"a": 1})]
    assert "line 1: the text is not UTF-8" in str(errors[0])
    assert "line 4: not valid JSON" in str(errors[1])


def test_read_objects_parquet_has_json_types_and_no_padding(tmp_path):
    turns = [{"role": "user", "content": "a"}, {"role": "tool", "content": "b", "name": "f"}]
    row = {"messages": turns, "time": datetime(2024, 3, 1, tzinfo=UTC), "cost": Decimal("3.50")}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row, {}]), tmp_path / "a.parquet")
    expected = {"messages": turns, "time": "2024-03-01T00:00:00Z", "cost": "3.50"}
    assert list(read_objects(tmp_path / "a.parquet", [])) == [(1, expected), (2, {})]


def test_read_objects_invalid_parquet(tmp_path):
    with pytest.raises(InputError, match="not a readable Parquet file"):
        read_values(tmp_path / "a.parquet", "prompt\n")


@pytest.mark.parametrize(
    ("name", "start", "row"),
    [("a.jsonl.gz", "", "\n"), ("a.json.gz", "[", "{},"), ("a.csv.gz", "id\n", ",\n")],
)
def test_read_objects_rejects_gzip_of_repeated_rows(tmp_path, monkeypatch, name, start, row):
    monkeypatch.setattr(line_reader, "_MIN_ROW_LIMIT", 100)
    (tmp_path / name).write_bytes(gzip.compress((start + row * 1_000_000).encode()))
    with pytest.raises(InputError, match="must be blank or repeated"):
        list(read_objects(tmp_path / name, ["id"]))


@pytest.mark.parametrize(("name", "content"), [("a.json", '[\n{"id": 1}\n]'), ("a.txt", "id\n1")])
def test_append_rows_leaves_other_readable_formats_intact(tmp_path, name, content):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match="only be appended to JSONL"):
        append_rows(tmp_path / name, [{"id": 2}])
    assert (tmp_path / name).read_text() == content
