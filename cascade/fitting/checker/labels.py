"""Apply the checker's labels to the rows that no person has labelled."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
from xxhash import xxh3_128_intdigest

from cascade.config.fit import DatasetOptions
from cascade.data.answer_hashes import MISSING_HASH
from cascade.data.labels.policy import CHECKER_SOURCE, LabelPolicy
from cascade.data.pair_columns import PairLabels, RowMetadata
from cascade.data.pair_table import PairTable
from cascade.fitting.checker.protocol import Case, Outcome
from cascade.fitting.preprocessing.row_filter import select_fit_rows
from cascade.schemas.pair import Pair
from cascade.utils.array_types import BoolArray
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.progress import DelayedProgressBar
lazy from cascade.fitting.checker.pool import run_checker

_MAX_REPORTED_FAILURES = 5


@dataclass(frozen=True)
class CheckerNotAccepted(Diagnostic):
    def format_message(self) -> str:
        return 'The checker was not run: to count its labels, set accept_labels="checker".'


@dataclass(frozen=True)
class CheckerFailures(Diagnostic):
    failure_counts: tuple[tuple[str, int], ...]  # the number of pairs by cause, largest first

    @property
    def pair_count(self) -> int:
        return sum(count for _, count in self.failure_counts)

    def format_message(self) -> str:
        listed_counts = self.failure_counts[:_MAX_REPORTED_FAILURES]
        causes = "; ".join(f"{failure} ({count:,})" for failure, count in listed_counts)
        return (
            f"The checker left {self.pair_count:,} pairs unlabelled: it {causes}. They count as "
            "the worst case in the guarantee, and are not in the test accuracy."
        )


def is_checker_active(options: DatasetOptions) -> bool:
    """Return whether `options` names a checker whose labels count."""
    return options.checker is not None and options.accept_labels == CHECKER_SOURCE


def apply_checker(pairs: PairTable, options: DatasetOptions) -> PairTable:
    """Return `pairs` with the checker's labels on the rows that a fit with `options` uses.

    Apply a label file afterwards, so that its verdicts and disputes replace these labels.
    """
    if options.checker is None:
        return pairs
    if not is_checker_active(options):
        return replace(pairs, diagnostics=(*pairs.diagnostics, CheckerNotAccepted()))
    offsets = [rows.columns.row_offset for rows in select_fit_rows(pairs, options).tier_pairs]
    is_used = np.isin(pairs.columns.row_offset, np.concatenate(offsets))
    return label_rows(pairs, is_used, options.checker)


def label_rows(
    pairs: PairTable,
    is_selected: BoolArray,
    checker: str,
    get_columns: Callable[[Pair], Mapping[str, Any]] = Pair.get_extra_columns,
) -> PairTable:
    """Return a copy in which `checker` labels the selected rows of requests with no human label.

    A row on which a call fails has no labels. `get_columns` returns a row's own columns.
    """
    indices = np.flatnonzero(is_selected & ~_find_reviewed_requests(pairs))
    rows = pairs.select_rows(indices)
    row_keys: list[list[int | None]] = []  # of the small and the large answer; None if missing
    outcomes: dict[int | None, Outcome] = {None: Outcome()}

    def iter_distinct_cases(progress: DelayedProgressBar) -> Iterator[tuple[int, Case]]:
        """Yield equal cases once, so that a flaky checker cannot give one answer two labels."""
        for pair in rows:
            columns = {**get_columns(pair), "reference": pair.reference}
            row_keys.append([None, None])
            for position, answer in enumerate((pair.answer, pair.large_answer)):
                if answer is None:
                    continue
                case = Case(pair.prompt or "", answer, columns)
                key = row_keys[-1][position] = xxh3_128_intdigest(msgspec.json.encode(case))
                if key not in outcomes:
                    outcomes[key] = Outcome()
                    yield key, case
            progress.add_progress()

    with DelayedProgressBar("Checking", len(rows), "pair") as progress:
        outcomes.update(run_checker(checker, iter_distinct_cases(progress)))

    failure_counts: Counter[str] = Counter()

    def get_labels(keys: list[int | None]) -> PairLabels:
        small, large = (outcomes[key] for key in keys)
        if failure := small.failure or large.failure:
            failure_counts[failure] += 1
            small = large = Outcome()
        source = None if failure else CHECKER_SOURCE
        return PairLabels(small.label, large.label, source)

    table = pairs.replace_labels(indices, map(get_labels, row_keys))
    diagnostics = [CheckerFailures(tuple(failure_counts.most_common()))] if failure_counts else []
    return replace(table, diagnostics=(*pairs.diagnostics, *diagnostics))


def _find_reviewed_requests(pairs: PairTable) -> BoolArray:
    """Return the rows with a human label, and their requests' other rows, which share an answer."""

    def has_human_label(row: RowMetadata) -> bool:
        has_label = (row.small_correct, row.large_correct) != (None, None)
        return has_label and LabelPolicy().accepts_source(row.label_source)

    is_reviewed: BoolArray = pairs.map_metadata(has_human_label)
    hashes = pairs.columns.request_hash
    return is_reviewed | np.isin(hashes, hashes[is_reviewed & (hashes != MISSING_HASH)])
