"""Read the rows of a prompts file, and give their columns the names of a prompt's fields."""

import re
from collections.abc import Collection, Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec

from cascade.errors import InputError
from cascade.io.column_names import format_names, normalize_column_name
from cascade.io.file_formats import WORKBOOK_SUFFIXES
from cascade.io.files import PathLike
from cascade.io.line_reader import RowLimit, get_format_suffix
from cascade.io.object_reader import read_objects
from cascade.io.table_reader import read_table_rows
from cascade.io.tables.header import MissingColumnError, read_first_lines
from cascade.io.text_decoder import read_text_lines

type NumberedValues = tuple[int, dict[str, Any]]

MAX_PROMPTS = 1_000_000
MAX_EXPANDED_BYTES = 512 << 20
_COMPRESSED_SUFFIXES = (".gz", ".parquet", *WORKBOOK_SUFFIXES)
_TEXT_SUFFIXES = ("", ".txt", ".text", ".md")
_PROMPT_FIELDS = ("prompt", "messages", "conversations", "instruction")
_JSON_START_PATTERN = re.compile(r'\s*(?:\[\s*)?\{\s*"')
_JSON_KEY_PATTERN = re.compile(r'"([^"]*)"\s*:')
_OTHER_DELIMITER_PATTERN = re.compile(r"[,;|]")
_MAX_SAMPLE_LENGTH = 1 << 16


class PromptFile:
    """A prompts file: JSON, Parquet, a table, or plain text with one prompt on each line.

    Parameters
    ----------
    path : str or path
    fields : collection of str
        The keys that a prompt row can have.
    text_fields : collection of str
        The fields that take a formatted number as displayed.
    columns : mapping
        The user's name of a column, by field.
    """

    def __init__(
        self,
        path: PathLike,
        fields: Collection[str],
        text_fields: Collection[str],
        columns: Mapping[str, str],
    ) -> None:
        self._path = path
        self._columns = columns
        self._fields = fields
        self._prompt_field = "messages" if "messages" in columns else "prompt"
        names = {field: normalize_column_name(column) for field, column in columns.items()}

        def list_names(fields: Collection[str]) -> list[str]:
            return [*(names[field] for field in fields if field in names), *fields]

        self._known_columns = list_names(fields)
        self._text_columns = list_names(text_fields)
        self._key_columns = list_names(_PROMPT_FIELDS)

    def read_rows(self, sheet: str | None) -> list[NumberedValues]:
        """Return the line number and the values of each row, keyed by field or by column."""
        try:
            rows = list(self._limit_size(self._read_raw_rows(sheet)))
        except MissingColumnError as error:
            raise self._create_missing_error(
                self._prompt_field, error.location, error.columns
            ) from None
        if rows:
            self._rename_columns(rows)
        return rows

    def _limit_size(self, rows: Iterator[NumberedValues]) -> Iterator[NumberedValues]:
        """Yield `rows`, or raise `InputError` once they are too large to hold in memory."""
        # The size of any other file is apparent to its owner, and measuring rows takes time.
        is_compressed = Path(self._path).suffix.lower() in _COMPRESSED_SUFFIXES
        byte_count = 0
        for row_count, row in enumerate(rows, 1):
            if is_compressed:
                byte_count += len(msgspec.json.encode(row[1]))
            if row_count > MAX_PROMPTS or byte_count > MAX_EXPANDED_BYTES:
                raise InputError(
                    f"{self._path}: more than {MAX_PROMPTS:,} prompts or "
                    f"{MAX_EXPANDED_BYTES >> 20} MB of text. A random sample of a few thousand is "
                    "enough, and `cascade import` draws one from a log."
                )
            yield row

    def _rename_columns(self, rows: list[NumberedValues]) -> None:
        """Replace each column name that stands for a field with that field."""
        file_columns = dict.fromkeys(chain.from_iterable(values for _, values in rows))
        columns = self._resolve_columns(file_columns, f"{self._path}, line {rows[0][0]}")
        key_by_name = {field: field for field in self._fields}
        # The column that the user named takes precedence over one with the field's own name.
        key_by_name |= {field: f"own_{field}" for field in columns}
        key_by_name |= {normalize_column_name(column): field for field, column in columns.items()}
        keys = {name: key_by_name.get(normalize_column_name(name), name) for name in file_columns}
        if list(keys) == list(keys.values()):
            return
        for index, (line_number, values) in enumerate(rows):
            rows[index] = line_number, {keys[name]: value for name, value in values.items()}
            if len(rows[index][1]) < len(values):
                raise InputError(
                    f"{self._path}, line {line_number}: two of {format_names(values)} name the "
                    "same column. Rename or remove one."
                )

    def _resolve_columns(self, file_columns: Collection[str], location: str) -> Mapping[str, str]:
        """Return the named columns that apply. Raise `InputError` if a column is missing."""
        names = set(map(normalize_column_name, file_columns))
        missing_fields = [
            field
            for field, column in self._columns.items()
            if normalize_column_name(column) not in names
        ]
        if names.isdisjoint(self._key_columns):
            raise self._create_missing_error(self._prompt_field, location, file_columns)
        if "messages" in names and "prompt" in missing_fields:
            return {}  # `cascade import` wrote this file from the one that has those columns
        if missing_fields:
            raise self._create_missing_error(missing_fields[0], location, file_columns)
        return self._columns

    def _create_missing_error(
        self, field: str, location: str, file_columns: Collection[str]
    ) -> InputError:
        found = f"The columns are {format_names(file_columns)}" if file_columns else "It is empty"
        return InputError(
            f"{location}: no column is named {self._columns.get(field, field)!r}. {found}. Name "
            f"the right one with --{field.replace('_', '-')}-column NAME, or with "
            f'{field} = "NAME" under [columns] in inference.toml. A table needs a header row.'
        )

    def _read_raw_rows(self, sheet: str | None) -> Iterator[NumberedValues]:
        options: dict[str, Any] = {
            "key_columns": self._key_columns,
            "text_columns": self._text_columns,
            "sheet": sheet,
        }
        if get_format_suffix(self._path) in _TEXT_SUFFIXES:
            lines = read_text_lines(self._path)
            first_lines = read_first_lines(lines)
            sample = [line[:_MAX_SAMPLE_LENGTH] for line in first_lines if line.strip()]
            if not self._is_json(sample):
                if self._is_table(sample):
                    return read_table_rows(self._path, self._known_columns, **options)
                return self._read_plain_rows(chain(first_lines, lines))
        return read_objects(self._path, self._known_columns, is_log=False, **options)

    def _read_plain_rows(self, lines: Iterator[str]) -> Iterator[NumberedValues]:
        row_limit = RowLimit(self._path)
        for line_number, line in enumerate(lines, 1):
            row_limit.add_rows(1)
            if prompt := line.strip():
                yield line_number, {self._columns.get("prompt", "prompt"): prompt}

    def _is_json(self, lines: list[str]) -> bool:
        """Return whether `lines` are rows of JSON, and not prompts that happen to be JSON."""
        text = "".join(lines)
        keys = map(normalize_column_name, _JSON_KEY_PATTERN.findall(text))
        return bool(_JSON_START_PATTERN.match(text)) and not set(keys).isdisjoint(self._key_columns)

    def _is_table(self, lines: list[str]) -> bool:
        """Return whether `lines` have a header, or the same number of tabs in each."""
        rows = [line.split("\t") for line in lines]
        if len(rows) > 1 and {len(cells) for cells in rows} == {len(rows[0])} != {1}:
            return True
        # Without a tab, only the first line can be a header.
        headers = [cells for cells in rows if len(cells) > 1]
        if lines:
            headers.append(_OTHER_DELIMITER_PATTERN.split(lines[0]))
        return any(
            normalize_column_name(cell.strip('"\n ')) in self._key_columns
            for cells in headers
            for cell in cells
        )
