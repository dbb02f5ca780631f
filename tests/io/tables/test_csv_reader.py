import csv
import random

import pytest

from cascade import InputError
from cascade.io.table_reader import read_table_rows


def read_cells(directory, name, content):
    (directory / name).write_text(content)
    rows = read_table_rows(directory / name, ["id", "prompt", "reference"], key_columns=["prompt"])
    return [list(values.values()) for _, values in rows]


@pytest.mark.parametrize("prompt", ['"Sent" is shown', '"Late', 'A 24" screen', '"a" or "b"'])
def test_read_table_rows_keeps_literal_quotes_in_tsv(tmp_path, prompt):
    content = f"prompt\treference\n{prompt}\ta\ntwo\tb\n"
    assert read_cells(tmp_path, "a.tsv", content) == [[prompt, "a"], ["two", "b"]]


def test_read_table_rows_rejects_tsv_rows_that_quotes_would_merge(tmp_path):
    content = 'prompt\treference\none\ta\n"Late\tb\nthree\tc\nI got 24"\td\n'
    with pytest.raises(InputError, match="line 3: a quote opens a cell that ends on line 5"):
        read_cells(tmp_path, "a.tsv", content)


def test_read_table_rows_rejects_tsv_truncated_in_quoted_cell(tmp_path):
    with pytest.raises(InputError, match="line 2: invalid quoting"):
        read_cells(tmp_path, "a.tsv", 'id\tprompt\n1\t"two\nlin')


def test_read_table_rows_keeps_indented_code_in_tsv(tmp_path):
    content = 'id\tprompt\n1\t"def f():\n\treturn 1"\n'
    assert read_cells(tmp_path, "a.tsv", content) == [["1", "def f():\n\treturn 1"]]


@pytest.mark.parametrize(("header", "expected"), [("id, prompt", "a"), ("id,prompt", " a")])
def test_read_table_rows_strips_padding_only_if_header_has_it(tmp_path, header, expected):
    assert read_cells(tmp_path, "a.csv", f"{header}\n1, a\n") == [["1", expected]]


@pytest.mark.parametrize("delimiter", ",;\t|")
def test_read_table_rows_round_trips_quoted_cells(tmp_path, delimiter):
    rng = random.Random(delimiter)
    rows = [
        ["".join(rng.choices('ab",;|\n é', k=rng.randint(0, 8))) + "x" for _ in range(3)]
        for _ in range(500)
    ]
    with (tmp_path / "source").open("w") as file:
        csv.writer(file, delimiter=delimiter).writerows([["id", "prompt", "reference"], *rows])
    assert read_cells(tmp_path, "a.csv", (tmp_path / "source").read_text()) == rows


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("prompt,category\none,a\nprompt,id\ntwo,b\n", ["one", "prompt", "two"]),
        ("Prompt\nprompt,reference\none,a\n", ["one"]),
        ("id,7\nprompt,category\none,a\n", ["one"]),
        ("prompt,reference\none,a\nTotal,1\n\nSource: tickets,\n", ["one"]),
        ("prompt,reference\none,a\nTotal,1\ntwo,b\n", ["one", "Total", "two"]),
        ("prompt,reference\none,a\ntotal,the sum\n", ["one", "total"]),
        ("prompt,reference\none,\ntwo,b\n\nthree,\n", ["one", "two", "three"]),
        ("prompt,reference\n\none,a\n\ntwo,b\n\nthree,\n", ["one", "two", "three"]),
        ("prompt\none\n\nTotal\n", ["one", "Total"]),
    ],
)
def test_read_table_rows_separates_data_from_header_and_footer(tmp_path, content, expected):
    assert [cells[0] for cells in read_cells(tmp_path, "a.csv", content)] == expected
