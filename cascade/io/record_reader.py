"""Read the rows of a user's JSON, Parquet, CSV or Excel file as typed records.

JSONL is first decoded directly by msgspec, one block at a time. Only the lines that this fast
path rejects, and the rows of other formats, are converted value by value by a `RowBuilder`.
"""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any, ClassVar, cast, get_type_hints

import msgspec
from msgspec import UNSET, Struct, UnsetType

from cascade.errors import InputError
from cascade.io.column_names import normalize_column_name
from cascade.io.field_types import FieldParser
from cascade.io.file_formats import FileFormat, detect_file_format
from cascade.io.files import PathLike
from cascade.io.json_parser import is_truncated_line, parse_json_line
from cascade.io.json_stream import open_json_file, parse_json_stream
from cascade.io.line_reader import RowLimit, split_lines
from cascade.utils.messages import truncate_repr
lazy from cascade.io.object_reader import read_objects

logger = logging.getLogger(__name__)

MAX_EXTRA_COLUMNS = 500
_BATCH_SIZE = 250
_EXTRA_FIELD_PREFIX = "extra_"

type _Column = tuple[str, str, FieldParser | None]  # its name, its field and that field's parser
type _Scalar = str | int | float | bool | None
# What the fast path accepts in an extra column. A deeper value goes through `parse_json_line`,
# which limits its depth.
type _ShallowValue = _Scalar | list[_Scalar | dict[str, _Scalar]] | dict[str, _Scalar] | UnsetType


class Record(Struct, gc=False, omit_defaults=True, forbid_unknown_fields=True):
    """Base class of row types. Each field has a type from `field_types` and a default.

    Columns that a row type does not declare are "extra" columns. The reader preserves them in the
    fields of a generated subclass.
    """

    key_columns: ClassVar[tuple[str, ...]] = ()  # a table's header must name one of these

    def get_extra_columns(self) -> dict[str, Any]:
        """Return the values of this row's extra columns, by their names in the file."""
        fields = self.__struct_fields__
        if not fields[-1].startswith(_EXTRA_FIELD_PREFIX):
            return {}
        return {
            column: value
            for field, column in zip(fields, self.__struct_encode_fields__, strict=True)
            if field.startswith(_EXTRA_FIELD_PREFIX)
            and (value := getattr(self, field)) is not UNSET
        }


@dataclass
class RowBatch[Row: Record]:
    """Consecutive rows of a file.

    `raw_lines` holds each row's line of JSON if no row needed conversion, so that a caller can
    store the rows without encoding them again.
    """

    line_numbers: Sequence[int]
    rows: Sequence[Row]
    raw_lines: list[bytes] | None = None


def batch_rows[Row: Record](numbered_rows: Iterable[tuple[int, Row]]) -> Iterator[RowBatch[Row]]:
    """Group (line number, row) tuples into batches."""
    for batch in batched(numbered_rows, _BATCH_SIZE, strict=False):
        line_numbers, rows = zip(*batch, strict=True)
        yield RowBatch(line_numbers, rows)


def read_records[Row: Record](
    path: PathLike, row_type: type[Row], *, is_log: bool = True
) -> Iterator[tuple[int, Row]]:
    """Yield (line number, row) for each row of a file, whose suffix determines its format.

    An invalid row raises `InputError`. The exception is a truncated last line when `is_log` is
    true: a writer may be running or may have been killed, so it is skipped with a warning.
    """
    for batch in read_batches(path, row_type, is_log=is_log):
        yield from zip(batch.line_numbers, batch.rows, strict=True)


def read_batches[Row: Record](
    path: PathLike, row_type: type[Row], *, is_log: bool = True
) -> Iterator[RowBatch[Row]]:
    """Yield the rows of `read_records` in batches."""
    builder = RowBuilder(row_type, path)
    if detect_file_format(path) is not FileFormat.JSON:
        objects = read_objects(
            path,
            row_type.__struct_fields__,
            key_columns=row_type.key_columns,
            text_columns=builder.text_fields,
        )
        yield from builder.build_batches(objects)
        return
    is_stream, blocks = open_json_file(path, is_log=is_log)
    if is_stream:
        yield from builder.build_batches(parse_json_stream(blocks, path))
        return
    row_limit = RowLimit(path)
    for line_numbers, lines in split_lines(blocks, path):
        row_limit.add_rows(len(lines))
        try:
            rows = list(map(builder.decode, lines))
        except ValueError, RecursionError:
            numbered_lines = zip(line_numbers, lines, strict=True)
            yield from batch_rows(_parse_rows_leniently(numbered_lines, builder, is_log=is_log))
        else:
            yield RowBatch(line_numbers, rows, lines if lines[-1].endswith(b"\n") else None)


def _parse_rows_leniently[Row: Record](
    numbered_lines: Iterable[tuple[int, bytes]], builder: RowBuilder[Row], *, is_log: bool
) -> Iterator[tuple[int, Row]]:
    """Yield the rows of a block in which the fast path rejected at least one line."""
    path = builder.source
    for line_number, line in numbered_lines:
        if line.isspace():
            continue
        try:
            row = builder.decode(line)
        except ValueError, RecursionError:
            try:
                values = parse_json_line(line, path, line_number)
            except InputError:
                if not (is_log and is_truncated_line(line)):
                    raise
                logger.warning("%s, line %d: skipped the truncated last line.", path, line_number)
                return
            if values is None:
                continue
            row = builder.build_row(values, line_number)
        yield line_number, row


class RowBuilder[Row: Record]:
    """Converts untyped values to rows, and extends the row type as it finds extra columns.

    Attributes
    ----------
    source : str or path
        The name of the input in error messages.
    decode : callable
        Decodes a line of JSON that needs no conversion and has no column that is still unknown.
    text_fields : list of str
        The fields that take a workbook's formatted number as it is displayed.
    """

    def __init__(self, row_type: type[Row], source: PathLike) -> None:
        self.source = source
        self.decode = msgspec.json.Decoder(row_type).decode
        self._row_type = row_type
        annotations = get_type_hints(row_type, include_extras=True)
        self._parsers_by_field: dict[str, FieldParser] = {
            field: annotations[field].__metadata__[-1] for field in row_type.__struct_fields__
        }
        self.text_fields = [
            field for field, parser in self._parsers_by_field.items() if parser.is_text
        ]
        self._fields_by_column: dict[str, str] = {}
        self._previous_columns: tuple[tuple[str, ...], list[_Column]] = (), []
        self._extra_column_count = 0

    def build_batches(
        self, numbered_values: Iterable[tuple[int, Mapping[str, Any]]]
    ) -> Iterator[RowBatch[Row]]:
        """Parse (line number, values) tuples with `build_row`, in batches."""
        return batch_rows(
            (line_number, self.build_row(values, line_number))
            for line_number, values in numbered_values
        )

    def build_row(self, values: Mapping[str, Any], line_number: int) -> Row:
        """Parse `values`, keyed by column name. Raise `InputError` if one is invalid."""
        parsed_values: dict[str, Any] = {}
        for (column, field, parser), value in zip(
            self._resolve_columns(tuple(values), line_number), values.values(), strict=True
        ):
            if parser is None:
                parsed_values[field] = value
            elif not parser.is_null(value):
                try:
                    parsed_values[field] = parser.parse(value)
                except ValueError as error:
                    message = f"{column} is {truncate_repr(value)}. {error}"
                    raise self._create_error(line_number, message) from None
        return self._row_type(**parsed_values)

    def _resolve_columns(self, columns: tuple[str, ...], line_number: int) -> list[_Column]:
        """Return the field and parser of each column. Most rows have the previous row's columns."""
        if columns == self._previous_columns[0]:
            return self._previous_columns[1]
        columns_by_field: dict[str, str] = {}
        for column in columns:
            field = self._fields_by_column.get(column) or self._register_column(column, line_number)
            if (first_column := columns_by_field.setdefault(field, column)) != column:
                raise self._create_error(
                    line_number,
                    f"{first_column!r} and {column!r} name the same column. Rename or remove one.",
                )
        resolved_columns = [
            (column, field, self._parsers_by_field.get(field))
            for field, column in columns_by_field.items()
        ]
        self._previous_columns = columns, resolved_columns
        return resolved_columns

    def _register_column(self, column: str, line_number: int) -> str:
        """Return the field for a column that has not been seen before."""
        field = normalize_column_name(column)
        if field not in self._parsers_by_field:
            field = self._add_extra_field(column, line_number)
        self._fields_by_column[column] = field
        return field

    def _add_extra_field(self, column: str, line_number: int) -> str:
        if self._extra_column_count == MAX_EXTRA_COLUMNS:
            raise self._create_error(
                line_number,
                f"more than {MAX_EXTRA_COLUMNS} different extra columns. "
                "Remove those that you do not need.",
            )
        field = f"{_EXTRA_FIELD_PREFIX}{self._extra_column_count}"
        self._extra_column_count += 1
        try:
            self._row_type = _add_struct_fields(self._row_type, {field: column}, _ShallowValue)
        except ValueError:
            raise self._create_error(
                line_number,
                "a column name must not contain a quote, a backslash or a line break; "
                f"got {truncate_repr(column)}. Rename the column.",
            ) from None
        self.decode = msgspec.json.Decoder(self._row_type).decode
        return field

    def _create_error(self, line_number: int, message: str) -> InputError:
        return InputError(f"{self.source}, line {line_number}: {message}")


def create_row_decoder[Row: Record](
    base_type: type[Row], row_types: Iterable[type[Row]]
) -> Callable[[bytes], Row]:
    """Return a JSON decoder for valid rows of any of `row_types`.

    Each of `row_types` is `base_type`, or a subclass of it that adds extra columns.
    """
    base_field_count = len(base_type.__struct_fields__)
    extra_columns = {
        column
        for row_type in row_types
        for column in row_type.__struct_encode_fields__[base_field_count:]
    }
    if not extra_columns:
        return msgspec.json.Decoder(base_type).decode
    columns_by_field = {
        f"{_EXTRA_FIELD_PREFIX}{index}": column
        for index, column in enumerate(sorted(extra_columns))
    }
    return msgspec.json.Decoder(_add_struct_fields(base_type, columns_by_field, Any)).decode


def _add_struct_fields[Row: Record](
    row_type: type[Row], columns_by_field: dict[str, str], value_type: Any
) -> type[Row]:
    """Return a subclass of `row_type` with optional fields that are encoded as these columns."""
    fields = [(field, value_type, UNSET) for field in columns_by_field]
    subclass = msgspec.defstruct(
        row_type.__name__, fields, bases=(row_type,), rename=columns_by_field
    )
    return cast(type[Row], subclass)
