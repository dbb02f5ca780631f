"""Read the rows of a Parquet file as JSON objects, one batch at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec
import pyarrow
import pyarrow.parquet

from cascade.errors import InputError
from cascade.io.files import PathLike, translate_file_errors
from cascade.utils.progress import DelayedProgressBar

_MAX_BATCH_SIZE = 250
_MAX_BATCH_BYTES = 64 << 20
_BUFFER_BYTES = 1 << 20  # without a buffer, pyarrow reads a whole row group
_PANDAS_INDEX_PREFIX = "__index_level_"


def read_parquet_rows(path: PathLike) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield (row number, values by column name). Row numbers start at 1."""
    with translate_file_errors(path, "read"), Path(path).open("rb") as file:
        try:
            table = pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
            columns = [
                name
                for name in table.schema_arrow.names
                if not name.startswith(_PANDAS_INDEX_PREFIX)
            ]
            batch_size = _select_batch_size(table.metadata)
            batches = table.iter_batches(batch_size, columns=columns, use_threads=False)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
            description = f"Reading {Path(path).name}"
            with DelayedProgressBar(description, table.metadata.num_rows, "row") as progress:
                for row_number, row in enumerate(rows, 1):
                    yield row_number, _convert_to_json(row)
                    progress.add_progress()
        except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
            raise InputError(
                f"{path}: not a readable Parquet file ({error}). Export it again, or as JSONL."
            ) from error


def _select_batch_size(metadata: Any) -> int:
    """Return a row count that fits in memory even if each row repeats a whole dictionary page."""
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    page_sizes = [
        (chunk.data_page_offset - chunk.dictionary_page_offset)
        * chunk.total_uncompressed_size
        // max(chunk.total_compressed_size, 1)
        for chunk in chunks
        if chunk.has_dictionary_page
    ]
    return max(1, min(_MAX_BATCH_SIZE, _MAX_BATCH_BYTES // max([1, *page_sizes])))


def _convert_to_json(value: Any) -> Any:
    """Convert `value` to JSON's types, without null fields.

    All structs of a column have the same fields, so a field that one of them lacked is null.
    """
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, dict):
        return {str(key): _convert_to_json(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return list(map(_convert_to_json, value))
    if isinstance(value, bytes):  # some writers store text without its string annotation
        return value.decode(errors="backslashreplace")
    return msgspec.to_builtins(value, enc_hook=str)
