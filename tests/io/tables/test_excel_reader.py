import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont

from cascade import InputError
from cascade.collection.prompts import read_prompts
from cascade.io.tables import workbook as workbook_module
from cascade.workbench import read_pairs

HEADER = ["category", "prompt", "reference"]


def create_workbook(rows, merged_ranges=(), **other_sheets):
    workbook = openpyxl.Workbook()
    for name, sheet_rows in {"Sheet": rows, **other_sheets}.items():
        worksheet = workbook.active if name == "Sheet" else workbook.create_sheet(name)
        for cells in sheet_rows:
            worksheet.append(cells)
    for merged_range in merged_ranges:
        workbook.active.merge_cells(merged_range)
    return workbook


@pytest.fixture
def save_workbook(tmp_path):
    """Return a function that saves a workbook, and then makes replacements in its first sheet."""

    def save_with_replacements(workbook, replacements=frozendict()):
        workbook.save(tmp_path / "original.xlsx")
        with (
            zipfile.ZipFile(tmp_path / "original.xlsx") as original,
            zipfile.ZipFile(tmp_path / "rows.xlsx", "w", zipfile.ZIP_DEFLATED) as archive,
        ):
            for name in original.namelist():
                content = original.read(name).decode()
                for old, new in replacements.items() if name.endswith("sheet1.xml") else ():
                    assert old in content
                    content = content.replace(old, new)
                archive.writestr(name, content)
        return tmp_path / "rows.xlsx"

    return save_with_replacements


def read_values(path, **options):
    return [
        (prompt.columns.get("category"), prompt.messages[0]["content"], prompt.columns["reference"])
        for prompt in read_prompts(path, **options)
    ]


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (True, "General", "TRUE"),
        (0.5, "General", "0.5"),
        (0.1 + 0.7, "General", "0.8"),
        (0.00001, "General", "0.00001"),
        (123456789012345, "General", "123456789012345"),
        (3.5, "0.00", "3.50"),
        (7, "000", "007"),
        (0.125, "0.00%", "12.50%"),
        (0.75, "# ?/?", "3/4"),
        (-1234.5, '_("$"* #,##0.00_);_("$"* \\(#,##0.00\\)', "$(1,234.50)"),
        (5, ";;;", "5"),
        (date(2024, 3, 1), "dd/mm/yyyy", "01/03/2024"),
        (date(2024, 3, 1), "mmmm d, yyyy", "March 1, 2024"),
        (date(2024, 3, 1), "mm-dd-yy", "2024-03-01"),  # the system's short date
        (date(2024, 3, 1), "[$-407]d. mmmm yyyy", "2024-03-01"),
        (time(9, 30), "h:mm AM/PM", "9:30 AM"),
        (timedelta(hours=30), "[h]:mm", "30:00"),
        (10**9, "yyyy-mm-dd", "1000000000"),
        ("a_x000D_b", "General", "a\rb"),
        (CellRichText("a ", TextBlock(InlineFont(b=True), "b")), "General", "a b"),
    ],
)
def test_read_prompts_takes_displayed_text(save_workbook, value, number_format, expected):
    workbook = create_workbook([HEADER, ["a", "one", value]])
    workbook.active["C2"].number_format = number_format
    assert read_values(save_workbook(workbook)) == [("a", "one", expected)]


def test_read_pairs_takes_stored_numbers_and_times(save_workbook):
    workbook = create_workbook([["id", "u", "time"], ["a", 0.1234, datetime(2024, 3, 1, 9, 30)]])
    workbook.active["B2"].number_format = "0%"
    workbook.active["C2"].number_format = "dd/mm/yy"
    (pair,) = read_pairs(save_workbook(workbook))
    assert (pair.u, pair.time) == (0.1234, "2024-03-01T09:30:00")


def test_read_pairs_takes_missing_number_error_as_unknown(save_workbook):
    (pair,) = read_pairs(save_workbook(create_workbook([["id", "u"], ["a", "#N/A"]])))
    assert pair.u is None


@pytest.mark.parametrize(
    ("value", "message"),
    [("=1+1", "a formula with no stored value"), ("#REF!", "the error #REF!")],
)
def test_read_prompts_rejects_cell_without_value(save_workbook, value, message):
    with pytest.raises(InputError, match=rf"line 2: cell C2 \(reference\) has {message}"):
        read_prompts(save_workbook(create_workbook([HEADER, ["a", "one", value]])))


def test_read_prompts_warns_of_error_in_own_column(save_workbook, caplog):
    path = save_workbook(create_workbook([HEADER, ["#N/A", "one", "x"]]))
    assert read_values(path) == [("#N/A", "one", "x")]
    assert "cell A2 (category)" in caplog.text


def test_read_prompts_skips_titles_headings_totals_and_notes(save_workbook, caplog):
    rows = [
        ["Prompts of March"],
        ["Owner", "QA"],
        HEADER,
        ["Billing"],
        ["a", "one", 1, None, "check this"],
        [None, "two", 2],
        [None, "Billing subtotal", "=SUBTOTAL(9,C5:C6)"],
        ["b", "Their total", "=SUM(D8:E8)"],
        ["Total", 3, 7],
        [],
        [None, "Exported on 1 March"],
    ]
    workbook = create_workbook(rows, ["A1:C1", "A4:C4", "A5:A6"])
    path = save_workbook(workbook, {"E8)</f><v />": "E8)</f><v>4</v>"})
    assert read_values(path) == [("a", "one", "1"), ("a", "two", "2"), ("b", "Their total", "4")]
    assert all(f"line {number} (" in caplog.text for number in (4, 7, 9, 11))
    assert "column 5 has no name" in caplog.text


def test_read_prompts_merged_header_and_records(save_workbook):
    rows = [["Prompt", "Gold"], [None, "Reference", "category"], ["one", "x", "a"], [], ["two", 2]]
    path = save_workbook(create_workbook(rows, ["A1:A2", "B1:C1", "A3:A4", "B3:B4", "C3:C4"]))
    assert read_values(path) == [("a", "one", "x"), (None, "two", "2")]


def test_read_prompts_reads_and_reports_hidden_rows(save_workbook, caplog):
    workbook = create_workbook([HEADER, ["a", "one", "x"], ["b", "two", "y"]])
    workbook.active.row_dimensions[3].hidden = True
    assert len(read_prompts(save_workbook(workbook))) == 2
    assert "hidden and filtered rows are read too (1, from row 3 on)" in caplog.text


@pytest.fixture
def monthly_path(save_workbook):
    workbook = create_workbook(
        [["prompt", "what is sent"], ["reference", "the gold answer"]],
        Jan=[HEADER, ["a", "one", "x"]],
        Old=[HEADER, ["a", "old", "x"]],
        Feb=[[], [None, *HEADER[::-1]], [None, "y", "two", "b"]],
    )
    workbook["Old"].sheet_state = "hidden"
    return save_workbook(workbook)


def test_read_prompts_joins_sheets_and_names_the_others(monthly_path, caplog):
    assert read_values(monthly_path) == [("a", "one", "x"), ("b", "two", "y")]
    assert "skipped: 'Sheet', 'Old'" in caplog.text
    assert read_prompts(monthly_path)[1].location.endswith("line 3 of sheet 'Feb'")


def test_read_prompts_named_sheet(monthly_path):
    assert read_values(monthly_path, sheet="old") == [("a", "old", "x")]


def test_read_prompts_unknown_sheet_lists_sheets(monthly_path):
    with pytest.raises(InputError, match="one of 'Sheet', 'Jan', 'Old', 'Feb'; got 'Mar'"):
        read_prompts(monthly_path, sheet="Mar")


def test_read_prompts_rejects_same_id_on_same_row_of_two_sheets(save_workbook):
    rows = [["id", "prompt"], ["a", "one"]]
    with pytest.raises(InputError, match="of sheet 'Feb': id 'a' is also on line 2 of sheet 'Sh"):
        read_prompts(save_workbook(create_workbook(rows, Feb=rows)))


@pytest.mark.parametrize(
    ("row", "row_count", "message"),
    [
        ('<row><c r="XFD2"><v>1</v></c></row>', 1000, "cell XFD2 is beyond the limit"),
        ('<row><c r="ALL2"><v>1</v></c></row>', 1000, "more than 50,000 cells"),
        ("<row><c><v>1</v></c></row>", 400_000, "200 times its size"),
    ],
)
def test_read_prompts_rejects_large_workbook(save_workbook, monkeypatch, row, row_count, message):
    monkeypatch.setattr(workbook_module, "_MAX_CELLS", 50_000)
    replacements = {"</sheetData>": row * row_count + "</sheetData>"}
    with pytest.raises(InputError, match=message):
        read_prompts(save_workbook(create_workbook([HEADER]), replacements))


def test_read_prompts_ignores_formatted_empty_cell_in_last_column(save_workbook):
    workbook = create_workbook([HEADER, ["a", "one", "x"]])
    workbook.active["XFD1048576"].number_format = "0.00"
    assert read_values(save_workbook(workbook)) == [("a", "one", "x")]
