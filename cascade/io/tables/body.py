"""Separate the data rows of a table from its section headings, totals and footnotes."""

import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cascade.io.files import PathLike
from cascade.io.tables.model import NumberedRow, Table, is_blank, select_filled_cells
from cascade.utils.messages import truncate_repr

logger = logging.getLogger(__name__)

_MAX_FOOTER_ROWS = 10
_TOTAL_WORDS = r"(?:grand |sub-?)?totals?|sum|summe|gesamt(?:ergebnis)?|count|average"
_TOTAL_LABEL_PATTERN = re.compile(rf"\s*(?:{_TOTAL_WORDS})\s*(?::[\s\d,.]*)?", re.IGNORECASE)
_NUMBER_PATTERN = re.compile(r"\W*\d[\d\W]*")
_MAX_LABEL_WORDS = 4  # as in "Billing and returns total"


def select_data_rows(
    rows: Iterable[NumberedRow], header_cells: Sequence[Any], table: Table, path: PathLike
) -> Iterator[NumberedRow]:
    """Yield the data rows among the `rows` below a header, and log which others are skipped.

    A footer ends a table in which every row has several values. It consists of totals and, after
    the table's first blank row, of rows with one cell.
    """
    is_named = [not is_blank(cell) for cell in header_cells]
    # In a table with one column, a value may equal the column's name.
    repeated_header = header_cells if sum(is_named) > 1 else None
    skipped_rows: list[NumberedRow] = []
    footer: list[NumberedRow] = []
    follows_blank_row = has_rows = has_blank_rows = has_single_values = False
    for row in rows:
        _, cells = row
        values = select_filled_cells(cells)
        if not values:
            follows_blank_row = has_rows
        elif cells == repeated_header:
            continue
        elif table.is_worksheet and _is_heading_or_subtotal(row, is_named, table):
            skipped_rows.append(row)
        elif (
            (_is_total(values) or (len(values) == 1 and follows_blank_row and not has_blank_rows))
            and has_rows
            and not has_single_values
            and len(footer) < _MAX_FOOTER_ROWS
        ):
            footer.append(row)
        else:
            if footer:  # these rows do not end the table
                yield from footer
                footer = []
            has_blank_rows |= follows_blank_row
            has_single_values |= len(values) == 1
            has_rows = True
            yield row
    if skipped_rows := skipped_rows + footer:
        logger.warning(
            "%s: skipped %d row(s) as headings, totals or notes: %s.",
            path,
            len(skipped_rows),
            ", ".join(
                f"line {line_number} ({truncate_repr(str(select_filled_cells(cells)[0]))})"
                for line_number, cells in skipped_rows[:_MAX_FOOTER_ROWS]
            ),
        )


def _is_total(values: list[Any]) -> bool:
    """Return whether `values` are a label such as "Total", followed by nothing but numbers."""
    label = values[0]
    if not (isinstance(label, str) and _TOTAL_LABEL_PATTERN.fullmatch(label)):
        return False
    return all(_NUMBER_PATTERN.fullmatch(value) for value in values[1:] if isinstance(value, str))


def _is_heading_or_subtotal(row: NumberedRow, is_named: Sequence[bool], table: Table) -> bool:
    row_number, cells = row
    if (columns := table.merged_columns.get(row_number)) is not None:
        return sum(is_named[columns.start : columns.stop]) > 1
    if row_number not in table.aggregate_row_numbers:
        return False
    words = " ".join(cell for cell in cells if isinstance(cell, str)).split()
    has_total_word = any(map(_TOTAL_LABEL_PATTERN.fullmatch, words))
    return is_blank(cells[0]) if not words else has_total_word and len(words) <= _MAX_LABEL_WORDS
