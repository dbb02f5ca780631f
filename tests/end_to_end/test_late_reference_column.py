"""The column of gold answers is named only after the prompts were collected."""

from pathlib import Path

import pytest
from helpers.files import read_rows, write_rows
from helpers.model_server import run_scripted_server
from helpers.workspaces import answer_sum, edit_config

from cascade.cli import main
from cascade.workbench.project_template import create_workspace


@pytest.mark.parametrize(("column_name", "convert"), [("gold", str), ("Answer", int)])
def test_pair_uses_reference_column_named_later(
    tmp_path, monkeypatch, caplog, column_name, convert
):
    create_workspace(tmp_path)
    monkeypatch.chdir(tmp_path)
    rows = [{"prompt": f"What is {n} + 7?", column_name: convert(n + 7)} for n in range(20)]
    write_rows(Path("mine.jsonl"), rows)
    config = Path("inference.toml")
    with run_scripted_server(answer_sum) as base_url:
        config.write_text(edit_config(config.read_text(), base_url, "mine.jsonl"))
        assert main(["collect"]) == main(["pair"]) == 0
        assert "is not used to score answers" in caplog.text
        text = config.read_text().replace('# reference = "gold"', f'reference = "{column_name}"')
        config.write_text(text)
        assert main(["collect"]) == main(["pair"]) == 0

    pairs = read_rows(Path("data/pairs.jsonl"))
    assert "reference differs" not in caplog.text
    assert {pair["reference"] for pair in pairs} == {str(n + 7) for n in range(20)}
    assert {(pair["label_source"], pair["large_correct"]) for pair in pairs} == {("reference", 1)}
