import os

import openpyxl
import pytest
from helpers.labelling import make_sum_rows, open_bench
from helpers.review_sheets import read_sheet_rows

from cascade.errors import InputError, UsageError
from cascade.workbench.labelling import export_sheet


@pytest.fixture
def bench(tmp_path):
    return open_bench(make_sum_rows(300), tmp_path)


def test_export_sheet_hides_models_and_pair_ids(bench, tmp_path):
    export_sheet(bench, tmp_path / "sheet.xlsx")
    content = str(read_sheet_rows(tmp_path / "sheet.xlsx"))
    assert not any(word in content for word in ("model", "sum-", "small"))


@pytest.mark.skipif(os.name == "nt", reason="Windows has no POSIX file modes")
def test_export_sheet_creates_private_file(bench, tmp_path):
    export_sheet(bench, tmp_path / "sheet.xlsx")
    assert (tmp_path / "sheet.xlsx").stat().st_mode & 0o777 == 0o600


def test_export_sheet_keeps_existing_file(bench, tmp_path):
    (path := tmp_path / "sheet.csv").write_text("verdicts")
    with pytest.raises(InputError, match="exists"):
        export_sheet(bench, path)
    assert path.read_text() == "verdicts"


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2", "@SUM(A1)", " =A1", "007", "1/2", "#N/A"])
def test_export_sheet_writes_formulas_and_numbers_as_text(tmp_path, text):
    rows = [row | {"answer": text, "large_answer": text} for row in make_sum_rows(20)]
    bench = open_bench(rows, tmp_path)
    for name in ("sheet.xlsx", "sheet.csv"):
        export_sheet(bench, tmp_path / name, row_count=1)
    cell = openpyxl.load_workbook(tmp_path / "sheet.xlsx").active["B3"]
    assert (cell.value, cell.data_type) == (text, "s")
    assert read_sheet_rows(tmp_path / "sheet.csv")[0]["answer_a"] == f"'{text}"


def export_answer(answer, directory):
    """Return the workbook cell to which `answer` is exported."""
    rows = [row | {"answer": answer, "large_answer": answer} for row in make_sum_rows(20)]
    export_sheet(open_bench(rows, directory), directory / "sheet.xlsx", row_count=1)
    (row,) = read_sheet_rows(directory / "sheet.xlsx")
    return row["answer_a"]


def test_export_sheet_replaces_control_characters(tmp_path):
    assert export_answer("bell\x07", tmp_path) == "bell\ufffd"


def test_export_sheet_truncates_text_above_cell_limit(tmp_path):
    cell = export_answer("🙂" * 20_000, tmp_path)
    assert "[CUT" in cell
    assert len(cell.encode("utf-16-le")) <= 2 * 32_767


def test_export_sheet_requires_label_budget_for_free_form_answers(tmp_path):
    bench = open_bench(make_sum_rows(900, free_form=True), tmp_path)
    with pytest.raises(UsageError, match=r"label_budget=\d+"):
        export_sheet(bench, tmp_path / "sheet.csv")


def test_export_sheet_records_val_sample(tmp_path):
    rows = make_sum_rows(900, free_form=True)
    export_sheet(open_bench(rows, tmp_path, val_sample=300), tmp_path / "sheet.csv")
    assert open_bench(rows, tmp_path).options.val_sample == 300
