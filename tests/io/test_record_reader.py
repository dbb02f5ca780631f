"""Every supported variant of a file gives the same rows; an invalid file gives a located error."""

import csv
import gzip
import io
import json
import random

import msgspec
import openpyxl
import pandas as pd
import pytest

from cascade import InputError
from cascade.collection.prompts import read_prompts
from cascade.data.labels.task import compute_pair_digest
from cascade.labelling.sheet_format import TaskId
from cascade.labelling.sheet_reader import read_sheet
from cascade.schemas.pair import Pair
from cascade.workbench import read_pairs

ROWS = [
    {"id": "007", "u": 0.25, "answer": "NA", "large_answer": "007", "small_correct": 1},
    {"id": "b", "u": None, "answer": 'a, "b";\nc', "large_answer": "x\u2028y", "small_correct": 0},
    {"id": "c", "u": 1e-05, "answer": "北京", "large_answer": "null", "small_correct": None},
]
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)


def format_table(delimiter=",", format_header=str, format_cell=lambda key, value: value):
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(format_header, ROWS[0]))
    writer.writerows([format_cell(key, value) for key, value in row.items()] for row in ROWS)
    return text.getvalue()


def format_european_cell(key, value):
    if key == "small_correct" and value is not None:
        return "TRUE" if value else "FALSE"
    return str(value).replace(".", ",") if key == "u" and value else value


def build_workbook():
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    worksheet = workbook.create_sheet()
    for cells in (["Review of March"], [], list(ROWS[0]), *(list(row.values()) for row in ROWS)):
        worksheet.append(cells)
    worksheet["A4"], worksheet["E4"] = 7, True
    worksheet["A4"].number_format = "000"
    workbook.save(buffer := io.BytesIO())
    return buffer.getvalue()


def read_values(path):
    return [{key: getattr(row, key) for key in ROWS[0]} for row in read_pairs(path)]


CONTENT_BY_FILE_NAME = {
    "clean.jsonl": JSONL,
    "bom and crlf.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "no last newline.jsonl": JSONL.rstrip("\n"),
    "truncated.jsonl": JSONL + '{"id": "d", "ans',
    "quoted numbers.jsonl": JSONL.replace("0.25", '"0.25"').replace(": 1}", ': "true"}'),
    "zipped.jsonl.gz": gzip.compress(JSONL.encode()),
    "clean.csv": format_table(),
    "zipped.CSV.gz": gzip.compress(format_table().encode()),
    "tabs.tsv": format_table("\t"),
    "tabs.csv": format_table("\t"),
    "old mac.csv": format_table().replace("\n", "\r"),
    "német.csv": "\ufeff"
    + format_table(";", format_cell=format_european_cell).replace("\n", "\r\n"),
    "headers.csv": format_table(format_header=lambda name: f" {name.replace('_', ' ').title()} "),
    "title.csv": "Review, March;\n\n" + format_table(";") + ";;;;\n\n",
    "hint.csv": "sep=;\n" + format_table(";"),
    "unicode.txt": format_table("\t").encode("utf-16"),
    "array.json": json.dumps(ROWS, indent=2),
    "pandas.parquet": pd.DataFrame(ROWS, dtype=object).to_parquet(),
    "excel.xlsx": build_workbook(),
}


def encode_content(content):
    return content if isinstance(content, bytes) else content.encode()


def write_file(directory, name, content):
    path = directory / name
    path.write_bytes(encode_content(content))
    return path


@pytest.mark.parametrize("name", CONTENT_BY_FILE_NAME)
def test_read_pairs_file_variants(tmp_path, name):
    assert read_values(write_file(tmp_path, name, CONTENT_BY_FILE_NAME[name])) == ROWS


def test_read_pairs_warns_of_truncated_last_line(tmp_path, caplog):
    read_values(write_file(tmp_path, "truncated.jsonl", CONTENT_BY_FILE_NAME["truncated.jsonl"]))
    assert "line 4" in caplog.text


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.jsonl", JSONL + '{"id": "d", \n' + '{"id": "e"}\n', "line 4: not valid JSON"),
        ("a.jsonl", JSONL + "[1]\n", "line 4: not a JSON object"),
        ("a.jsonl", JSONL + '{"id": "d", "u": true}\n', "line 4: u is True"),
        ("a.jsonl", JSONL + '{"id": "d", "u": NaN}\n', "line 4: u is nan"),
        ("a.jsonl", JSONL + '{"id": "d", "u": 7}\n', "line 4: u is 7.*between 0 and 1"),
        ("a.jsonl", JSONL + '{"id": "d", "small_correct": 0.5}\n', "line 4: small_correct is 0.5"),
        ("a.jsonl", JSONL + '{"id": "d", "stage": "local-fast"}\n', "line 4.*mean 'local_fast'"),
        ("a.jsonl", JSONL + '{"id": "d", "split": "train"}\n', "line 4: split is 'train'"),
        ("a.jsonl", JSONL + '{"id": "d", "answer": "\\ud83d"}\n', "line 4.*unpaired surrogate"),
        ("a.jsonl", JSONL + '{"id": "b"}\n', "line 4: id 'b' is also on line 2"),
        ("a.jsonl", JSONL + '{"u": 0.1}\n', "line 4: no id"),
        ("a.jsonl", JSONL + '{"x": ' + "[" * 101 + "]" * 101 + "}\n", "line 4: nested"),
        ("a.jsonl", JSONL + '{"x": ' + "[" * 10**6 + "\n", "line 4: nested"),
        ("a.jsonl", JSONL + '{"id": "d", "u": 0.1, "U": 0.9}\n', "line 4: 'u' and 'U'"),
        ("a.jsonl", JSONL.replace("\n", "\r"), "line 1.*LF or CRLF"),
        ("a.jsonl", "", "no pairs"),
        ("a.jsonl.gz", gzip.compress(JSONL.encode())[:-20], "gzip data is corrupt"),
        ("a.jsonl", JSONL.encode() + b'{"id": "caf\xe9"}\n', "line 4.*not UTF-8"),
        ("a.csv", "id,u\na,0,5\n", "line 2.*beyond the header"),
        ("a.csv", 'id,answer\na,"open\nb,c\n', "line 2: invalid quoting"),
        ("a.csv", "id,u,U\na,0.1,0.2\n", "two columns are named u"),
        ("a.csv", "a,0.1\n", "no header"),
        ("a.xlsx", "id,u\n", "not a readable workbook"),
    ],
    ids=lambda value: value if len(value) < 40 else "content",
)
def test_read_pairs_error_names_location_and_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_pairs(write_file(tmp_path, name, content))


def test_read_pairs_preserves_extra_columns(tmp_path):
    rows = [{"id": "a"}, {"id": "b", "My Team": "x"}, {"id": "c", "My Team": "y", "tags": [[1]]}]
    pairs = read_pairs(
        write_file(tmp_path, "a.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    )
    assert [json.loads(msgspec.json.encode(row)) for row in pairs] == rows


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", "\ufeffone, two\r\n\r\n007\r\n"),
        ("p.csv", 'Prompt\n"one, two"\n007\n'),
        ("p.csv", "Prompts of March\nID;Prompt\n1;one, two\n2;007\n"),
        ("p.jsonl", '{"prompt": "one, two"}\n{"messages": [{"role": "user", "content": "007"}]}'),
        ("prompts", '{"prompt": "one, two"}\n{"prompt": "007"}\n'),
    ],
)
def test_read_prompts_file_variants(tmp_path, name, content):
    prompts = read_prompts(write_file(tmp_path, name, content))
    assert [prompt.messages[-1]["content"] for prompt in prompts] == ["one, two", "007"]


@pytest.mark.parametrize("name", CONTENT_BY_FILE_NAME)
def test_readers_corrupted_file_raises_only_input_error(tmp_path, name):
    rng = random.Random(name)
    content = encode_content(CONTENT_BY_FILE_NAME[name])
    insertions = [
        b'"',
        b",",
        b";",
        b"\n",
        b"\r",
        b"\0",
        b"\xff",
        b"{",
        b"[",
        b"\\",
        b"1e999",
        b"null",
    ]
    error_names_file = set()
    for _ in range(25 if name.endswith(("xlsx", "parquet")) else 150):
        corrupted = bytearray(content)
        for _ in range(rng.randint(1, 3)):
            start = rng.randrange(len(corrupted))
            corrupted[start : start + rng.randint(0, 6)] = rng.choice(insertions)
        for read_file in (read_pairs, read_prompts):
            try:
                read_file(write_file(tmp_path, name, bytes(corrupted)))
            except InputError as error:
                error_names_file.add(name in str(error))
    assert error_names_file == {True}


@pytest.mark.parametrize(
    ("name", "delimiter", "encoding"), [("a.csv", ";", "cp1252"), ("a.txt", "\t", "utf-16")]
)
def test_read_sheet_as_excel_saves_it(tmp_path, name, delimiter, encoding):
    pair = Pair(id="a", prompt="What’s a café?", answer="x", large_answer="y")
    item = TaskId([compute_pair_digest(pair)], [0, 1]).format_cell()
    text = f"prompt,verdict,note,item\r\n{pair.prompt},B,déjà vu,{item}\r\n".replace(",", delimiter)
    (entry,) = read_sheet(write_file(tmp_path, name, text.encode(encoding)), [pair]).entries
    assert (entry.labels, entry.note) == ({0: False, 1: True}, "déjà vu")


def test_read_sheet_without_verdict_column_lists_columns(tmp_path):
    with pytest.raises(InputError, match="such as verdict; this row has 'item', 'Urteil'"):
        read_sheet(write_file(tmp_path, "a.csv", "item,Urteil\na,B\n"), [])
