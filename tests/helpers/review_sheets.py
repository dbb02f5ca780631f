"""Read, fill in and save review sheets as a reviewer's spreadsheet program would."""

import csv

import openpyxl
from helpers.labelling import is_correct_sum

from cascade.io.table_reader import read_table_rows


def read_sheet_rows(path):
    return [row for _, row in read_table_rows(path, ["item", "verdict"])]


def fill_verdicts(path, *, truthful=True, is_correct=is_correct_sum):
    """Return the rows of the sheet at `path`, each with a verdict."""
    rows = read_sheet_rows(path)
    for row in rows:
        answer_by_letter = {letter.upper(): row.get(f"answer_{letter}") for letter in "abc"}
        letters = [
            letter
            for letter, answer in answer_by_letter.items()
            if answer and is_correct(row["prompt"], answer.lstrip("'")) == truthful
        ]
        row["verdict"] = "".join(letters) or "neither"
    return rows


def save_sheet(path, rows, *, title_rows=(), delimiter=",", format_header=str):
    header = [format_header(name) for name in rows[0]]
    table = [*title_rows, header, *(list(row.values()) for row in rows)]
    if path.suffix == ".xlsx":
        workbook = openpyxl.Workbook()
        for row in table:
            workbook.active.append(row)
        workbook.save(path)
    else:
        with path.open("w", encoding="utf-8-sig", newline="") as file:
            csv.writer(file, delimiter=delimiter).writerows(table)
    return path
