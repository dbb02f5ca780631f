"""An immutable table of pairs. Its texts stay in a temporary file until a row is accessed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Self, overload

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from cascade.data.answer_hashes import hash_texts
from cascade.data.pair_columns import PairColumnBuilder, PairColumns, PairLabels, RowMetadata
from cascade.errors import InputError, UsageError
from cascade.io.files import PathLike
from cascade.io.jsonl import encode_lines
from cascade.io.record_reader import (
    RowBatch,
    RowBuilder,
    batch_rows,
    create_row_decoder,
    read_batches,
)
from cascade.io.spill_file import SpillFile
from cascade.schemas.pair import Pair
from cascade.utils.array_types import IntArray
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.messages import truncate_repr

_CHUNK_BYTES = 1 << 20  # of the rows in a merged batch, and in a gzip member
_MIN_BATCH_ROWS = 100
_GZIP_WBITS = 31  # zlib's value for the gzip container with the largest window


@dataclass(frozen=True, repr=False, eq=False)
class PairTable:
    """An immutable sequence of `Pair`, as returned by `read_pairs`.

    Each access decodes a new `Pair`, so modifying one does not change the table. A slice is
    another `PairTable`. The table has a private temporary copy of its rows, so later changes to
    the pairs file do not affect it.

    Attributes
    ----------
    columns : PairColumns
        The values that a fit reads from every row, as arrays.
    metadata : list of RowMetadata
        The values that `columns.metadata_index` refers to. After rows have been filtered out or
        replaced, some entries may belong to no row.
    source : str
        The name of the input in error messages, usually its path.
    diagnostics : tuple of Diagnostic
        The findings from applying a label file.
    """

    columns: PairColumns
    metadata: list[RowMetadata]
    source: str
    _spill_file: SpillFile
    _decode_row: Callable[[bytes], Pair]
    diagnostics: tuple[Diagnostic, ...] = ()

    @classmethod
    def from_pairs(cls, pairs: Iterable[Pair], source: str) -> Self:
        """Build a table from `Pair` objects. Error messages number them from 1."""
        return cls.from_batches(batch_rows(enumerate(pairs, 1)), source)

    @classmethod
    def from_rows(cls, rows: Iterable[Mapping[str, Any]], source: str = "rows") -> Self:
        """Build a table from mappings, whose values are parsed like those of a pairs file."""
        builder = RowBuilder(Pair, source)
        pairs = (builder.build_row(row, line_number) for line_number, row in enumerate(rows, 1))
        return cls.from_pairs(pairs, source)

    @classmethod
    def from_batches(cls, batches: Iterable[RowBatch[Pair]], source: str) -> Self:
        """Build a table from batches, or raise `InputError` if they hold no valid set of pairs."""
        spill_file = SpillFile()
        builder = PairColumnBuilder(spill_file)
        batch_columns: list[PairColumns] = []
        row_types: set[type[Pair]] = set()
        for batch in _merge_small_batches(batches):
            _normalize_batch(batch, source)
            batch_columns.append(builder.build_columns(batch))
            row_types.update(map(type, batch.rows))
        if not batch_columns:
            raise InputError(f"{source}: no pairs found. Run `cascade pair` on an observation log.")
        table = cls(
            columns=PairColumns(*map(np.concatenate, zip(*batch_columns, strict=True))),
            metadata=builder.list_metadata(),
            source=source,
            _spill_file=spill_file,
            _decode_row=create_row_decoder(Pair, row_types),
        )
        if table[0].is_observation():
            raise InputError(
                f"{source}: expected pairs; got an observation log. Run `cascade pair` on it first."
            )
        table._require_unique_ids()
        return table

    def _require_unique_ids(self) -> None:
        """Raise `InputError` if two rows of one stage have the same id."""
        # Sorting hashes finds the few possible duplicates without building a set of all ids.
        hashes = hash_texts(self.columns.id)
        sorted_hashes = np.sort(hashes)
        repeated_hashes = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
        first_indices: dict[tuple[str | None, str], int] = {}
        for index in np.flatnonzero(np.isin(hashes, repeated_hashes)).tolist():
            stage = self.get_metadata(index).stage
            pair_id = self.columns.id[index]
            first_index = first_indices.setdefault((stage, pair_id), index)
            if first_index != index:
                raise InputError(
                    f"{self.format_location(index)}: id {truncate_repr(pair_id)} is also on line "
                    f"{self.columns.line_number[first_index]}. Delete one of the rows, or give it "
                    "another id."
                )

    def __len__(self) -> int:
        return len(self.columns.id)

    @overload
    def __getitem__(self, index: int) -> Pair: ...
    @overload
    def __getitem__(self, index: slice) -> Self: ...
    def __getitem__(self, index: int | slice) -> Pair | Self:
        if isinstance(index, slice):
            return self.select_rows(np.arange(len(self))[index])
        offset, length = self.columns.row_offset[index], self.columns.row_length[index]
        pair = self._decode_row(self._spill_file.read_bytes(int(offset), int(length)))
        if self.columns.is_relabelled[index]:
            labels = PairLabels.from_row(self.get_metadata(index))
            pair.small_correct, pair.large_correct, pair.label_source = labels  # type: ignore[assignment]
        return pair

    def __iter__(self) -> Iterator[Pair]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"{len(self):,} pairs from {self.source}"

    def format_location(self, index: int | np.integer) -> str:
        """Return the source and line number of row `index`, for an error message."""
        return f"{self.source}, line {self.columns.line_number[index]}"

    def get_metadata(self, index: int) -> RowMetadata:
        """Return the metadata of row `index`, without reading the row."""
        return self.metadata[int(self.columns.metadata_index[index])]

    def count_metadata(self) -> dict[RowMetadata, int]:
        """Return the row count of each `RowMetadata` that has at least one row."""
        counts = np.bincount(self.columns.metadata_index, minlength=len(self.metadata)).tolist()
        return {
            metadata: count for metadata, count in zip(self.metadata, counts, strict=True) if count
        }

    def map_metadata(
        self, function: Callable[[RowMetadata], Any], dtype: type = bool
    ) -> NDArray[Any]:
        """Return `function` of each row's metadata, calling it once per distinct value."""
        values = np.array([function(metadata) for metadata in self.metadata], dtype=dtype)
        return values[self.columns.metadata_index]

    def filter_rows(self, predicate: Callable[[RowMetadata], bool]) -> Self:
        """Return a table of the rows whose metadata satisfies `predicate`."""
        mask = self.map_metadata(predicate)
        return self if mask.all() else self.select_rows(np.flatnonzero(mask))

    def find_indices(self, ids: Set[str | None]) -> IntArray:
        """Return the indices of the rows whose id is in `ids`."""
        return np.flatnonzero(np.fromiter(map(ids.__contains__, self.columns.id), bool, len(self)))

    def select_rows(self, indices: IntArray) -> Self:
        """Return a table of the rows at `indices`, in that order."""
        return replace(self, columns=PairColumns._make(column[indices] for column in self.columns))

    def replace_labels(self, indices: IntArray, labels: Iterable[PairLabels]) -> Self:
        """Return a copy in which the rows at `indices` have `labels`. No row is read."""
        metadata = list(self.metadata)
        index_by_metadata = {item: index for index, item in enumerate(metadata)}

        @cache
        def find_metadata_index(old_index: int, new_labels: PairLabels) -> int:
            item = metadata[old_index]._replace(**new_labels._asdict())
            if index_by_metadata.setdefault(item, len(metadata)) == len(metadata):
                metadata.append(item)
            return index_by_metadata[item]

        old_indices = self.columns.metadata_index
        new_indices = old_indices.copy()
        new_indices[indices] = list(
            map(find_metadata_index, old_indices[indices].tolist(), labels, strict=True)
        )
        columns = self.columns._replace(
            metadata_index=new_indices,
            is_relabelled=self.columns.is_relabelled | (new_indices != old_indices),
        )
        return replace(self, columns=columns, metadata=metadata)

    def iter_gzip_members(self) -> Iterator[bytes]:
        """Yield gzip members that concatenate to a .jsonl.gz file of the rows, in source order."""
        # A strong tier's row can be selected twice, for two fast rows of one request.
        _, order = np.unique(self.columns.line_number, return_index=True)
        member_numbers = self.columns.row_length[order].cumsum() // _CHUNK_BYTES
        for indices in np.split(order, np.flatnonzero(np.diff(member_numbers)) + 1):
            yield isal_zlib.compress(b"".join(self._iter_json_lines(indices)), 1, _GZIP_WBITS)

    def _iter_json_lines(self, indices: IntArray) -> Iterator[bytes]:
        """Yield the rows at `indices` as JSONL. Adjacent rows are read together, if unchanged."""
        starts = self.columns.row_offset[indices]
        ends = starts + self.columns.row_length[indices]
        is_relabelled = self.columns.is_relabelled[indices]
        is_first = np.ones(len(indices), dtype=bool)
        is_first[1:] = (starts[1:] != ends[:-1]) | is_relabelled[1:] | is_relabelled[:-1]
        for first, stop in pairwise([*np.flatnonzero(is_first).tolist(), len(indices)]):
            if is_relabelled[first]:
                yield encode_lines([self[int(indices[first])]])
            else:
                start = int(starts[first])
                yield self._spill_file.read_bytes(start, int(ends[stop - 1]) - start)


def _merge_small_batches(batches: Iterable[RowBatch[Pair]]) -> Iterator[RowBatch[Pair]]:
    """Join the batches of long rows, because building columns has a fixed cost per batch."""
    merged = None
    for batch in batches:
        if merged and merged.raw_lines and batch.raw_lines:
            batch = RowBatch(
                [*merged.line_numbers, *batch.line_numbers],
                [*merged.rows, *batch.rows],
                merged.raw_lines + batch.raw_lines,
            )
        elif merged:
            yield merged
        merged = batch
        lines = batch.raw_lines
        if not lines or len(lines) >= _MIN_BATCH_ROWS or sum(map(len, lines)) >= _CHUNK_BYTES:
            yield batch
            merged = None
    if merged:
        yield merged


def _normalize_batch(batch: RowBatch[Pair], source: str) -> None:
    """Require an id in every row, and move `small_answer` to `answer` in place."""
    for row in batch.rows:
        if row.id is None:
            line_number = batch.line_numbers[batch.rows.index(row)]
            raise InputError(
                f"{source}, line {line_number}: no id. Every pair requires a unique id."
            )
        if row.small_answer is not None:
            row.answer = row.small_answer or row.answer or ""
            row.small_answer = None
            batch.raw_lines = None  # They no longer match the rows, which must be encoded again.


def hash_tier_answers(tier_pairs: Sequence[PairTable]) -> IntArray:
    """Return hashes of shape (tier, request) that are equal where the whole answers are equal."""
    gated_hashes = [rows.columns.answer_hash for rows in tier_pairs]
    return np.array([*gated_hashes, tier_pairs[-1].columns.large_answer_hash])


def convert_to_pair_table(pairs: Iterable[Pair]) -> PairTable:
    """Return `pairs` as a table. Callers may pass a list of rows selected from `read_pairs`."""
    if isinstance(pairs, str | Path):
        raise UsageError(
            f"pairs must be a sequence of pairs; got a path. Pass read_pairs({str(pairs)!r})."
        )
    return pairs if isinstance(pairs, PairTable) else PairTable.from_pairs(pairs, "pairs")


def read_pairs(path: PathLike) -> PairTable:
    """Read a pairs file.

    Parameters
    ----------
    path : str or Path
        A JSONL (optionally gzipped), CSV, TSV or .xlsx file, such as the output of `pair`.

    Returns
    -------
    PairTable
        The pairs, in file order.

    Raises
    ------
    InputError
        If the file cannot be read, is empty, is an observation log, or has an invalid value or a
        missing or repeated id.
    """
    return PairTable.from_batches(read_batches(path, Pair), str(path))
