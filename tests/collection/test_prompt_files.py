import gzip
import json

import pandas as pd
import pytest

from cascade import InputError
from cascade.collection import prompt_files
from cascade.collection.prompts import read_prompts

ROWS = pd.DataFrame({"Question": ["What’s a café?", 'Say "a, b"'], "gold": ["a bar", "007"]})
COLUMNS = {"prompt": "question", "reference": "Gold"}
WRITER_BY_FILE_NAME = {
    "a.csv": lambda rows, path: rows.to_csv(path, encoding="cp1252"),
    "a.tsv.gz": lambda rows, path: rows.to_csv(path, sep="\t", index=False),
    "unicode.txt": lambda rows, path: rows.to_csv(path, sep="\t", encoding="utf-16", index=False),
    "commas.txt": lambda rows, path: rows.to_csv(path, index=False),
    "a.xlsx": lambda rows, path: rows.to_excel(path),
    "a.json": lambda rows, path: rows.to_json(path, orient="records"),
    "array.txt": lambda rows, path: rows.to_json(path, orient="records", indent=2),
    "a.jsonl": lambda rows, path: rows.to_json(path, orient="records", lines=True),
    "a.parquet": lambda rows, path: rows.to_parquet(path, index=True),
}


def write_file(directory, name, content):
    (directory / name).write_text(content)
    return directory / name


def read_values(path, columns=None):
    prompts = read_prompts(path, columns)
    return [(prompt.messages[-1]["content"], prompt.columns) for prompt in prompts]


@pytest.mark.parametrize("name", WRITER_BY_FILE_NAME)
def test_read_prompts_named_columns(tmp_path, name):
    WRITER_BY_FILE_NAME[name](ROWS, tmp_path / name)
    expected = [(question, {"reference": gold}) for question, gold in ROWS.values]
    assert read_values(tmp_path / name, COLUMNS) == expected


@pytest.mark.parametrize("name", [name for name in WRITER_BY_FILE_NAME if ".txt" not in name])
def test_read_prompts_missing_column_lists_columns(tmp_path, name):
    WRITER_BY_FILE_NAME[name](ROWS, tmp_path / name)
    message = r"named 'prompt'. The columns are 'Question', 'gold'.*--prompt-column"
    with pytest.raises(InputError, match=message):
        read_prompts(tmp_path / name)


def test_read_prompts_never_sends_tab_delimited_answers(tmp_path):
    with pytest.raises(InputError, match="The columns are 'question', 'gold'"):
        read_prompts(write_file(tmp_path, "a.txt", "question\tgold\nCapital of Peru?\tLima\n"))


def test_read_prompts_misspelled_named_column(tmp_path):
    path = write_file(tmp_path, "a.csv", "prompt,reference,gold\none,a,b\n")
    with pytest.raises(InputError, match=r"named 'glod'.*--reference-column"):
        read_prompts(path, {"reference": "glod"})


def test_read_prompts_named_column_takes_precedence(tmp_path):
    path = write_file(tmp_path, "a.csv", "prompt,question\nv2,one\n")
    assert read_values(path, {"prompt": "question"}) == [("one", {"own_prompt": "v2"})]


def test_read_prompts_imported_file_needs_no_named_columns(tmp_path):
    row = {"messages": [{"role": "user", "content": "one"}], "reference": "a"}
    path = write_file(tmp_path, "a.jsonl", json.dumps(row))
    assert read_values(path, COLUMNS) == [("one", {"reference": "a"})]


@pytest.mark.parametrize(
    ("header", "is_expected"),
    [("Answer,b", True), ("ground truth,b", True), ("answer,reference", False), ("team,b", False)],
)
def test_read_prompts_points_out_ignored_gold_column(tmp_path, caplog, header, is_expected):
    read_prompts(write_file(tmp_path, "a.csv", f"prompt,{header}\none,x,y\n"))
    assert ("--reference-column" in caplog.text) == is_expected


def test_read_prompts_warns_of_exported_formula_error(tmp_path, caplog):
    read_prompts(write_file(tmp_path, "a.csv", "prompt\none\n#NAME?\n"))
    assert "line 3: the prompt or the reference is a spreadsheet's error code" in caplog.text


@pytest.mark.parametrize(
    "lines",
    [["a\tb", "c"], ['{"order": 1}', '{"order": 2}'], ["[1, 2]", "prompt"], ['"Hi" means?', "b"]],
)
def test_read_prompts_plain_text_stays_verbatim(tmp_path, lines):
    path = write_file(tmp_path, "a.txt", "\n".join(lines))
    assert [prompt for prompt, _ in read_values(path)] == lines


@pytest.mark.parametrize("limit", ["MAX_PROMPTS", "MAX_EXPANDED_BYTES"])
def test_read_prompts_stops_at_limit(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(prompt_files, limit, 1000)
    # The corrupt end shows that the file is not read to its end.
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"hi\n" * 1_000_000)[:-20])
    with pytest.raises(InputError, match="A random sample of a few thousand is enough"):
        read_prompts(tmp_path / "a.txt.gz")


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.xlsx"])
@pytest.mark.parametrize("column", ["messages", "tools"])
@pytest.mark.parametrize("last_role", ["user", "assistant"])
def test_read_prompts_rejects_deep_nesting(tmp_path, name, column, last_role):
    turns = [{"role": "user", "content": "a"}, {"role": last_role, "content": "b"}]
    row = {"messages": turns, "tools": [{"type": "other"}]}
    row[column][0]["nested"] = json.loads("[" * 150 + "]" * 150)
    if "json" not in name:
        row = {key: json.dumps(value) for key, value in row.items()}
    WRITER_BY_FILE_NAME[name](pd.DataFrame([row]), tmp_path / name)
    with pytest.raises(InputError, match=r"nested .* 100 levels"):
        read_prompts(tmp_path / name)


def test_read_prompts_merges_request_options(tmp_path):
    row = {"prompt": "a", "max_tokens": 5, "request_options": {"max_tokens": 9, "seed": 1}}
    (prompt,) = read_prompts(write_file(tmp_path, "a.jsonl", json.dumps(row)))
    assert prompt.options == {"max_tokens": 5, "seed": 1}


@pytest.mark.parametrize("options", [{"model": "x"}, {"max_tokens": "many"}, "fast"])
def test_read_prompts_rejects_invalid_request_options(tmp_path, options):
    row = {"prompt": "a", "request_options": options}
    with pytest.raises(InputError, match=r"line 1: \w+ must be"):
        read_prompts(write_file(tmp_path, "a.jsonl", json.dumps(row)))
