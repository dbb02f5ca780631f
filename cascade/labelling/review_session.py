"""The labelling session for a given list of pairs, such as those that the monitor requests."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import override

from cascade.comparison.extractor import AnswerExtractor
from cascade.config.fit import parse_option
from cascade.data.labels.definition import AnswerDefinition
from cascade.data.labels.pair_identity import (
    PairKey,
    compute_pair_digest,
    get_pair_key,
    list_pair_keys,
)
from cascade.data.labels.policy import LabelPolicy
from cascade.data.labels.resolution import ResolvedLabels
from cascade.data.labels.reviewed_pairs import append_reviewed_pairs, read_reviewed_pairs
from cascade.data.labels.task import LabellingTask
from cascade.data.pair_columns import RowMetadata
from cascade.data.pair_table import PairTable
from cascade.io.files import PathLike
from cascade.labelling.base_session import LabellingSession
from cascade.labelling.label_file import LabelFile
from cascade.schemas.demo import is_demo_row
from cascade.schemas.pair import Pair
from cascade.utils.diagnostics import Diagnostic


class ReviewQueue:
    """A `LabellingQueue` of the unlabelled requests in the first `requested_count` of `pairs`.

    Each request is one task, even if another request has the same prompt. The other pairs
    appear only in the history and in the queues "second" and "disputes".
    """

    # The label file also has verdicts on other pairs, so its findings would be misleading.
    diagnostics: tuple[Diagnostic, ...] = ()

    def __init__(self, pairs: PairTable, requested_count: int, extractor: AnswerExtractor) -> None:
        self.extractor = extractor
        self._pairs = pairs
        keys = list_pair_keys(pairs)
        rows_by_request = defaultdict(list)
        for row_index, pair in enumerate(pairs):
            rows_by_request[pair.request_id or pair.id].append(row_index)
        # For each request, the indices of its rows, in the order of the tiers.
        self._requests = [
            sorted(rows, key=lambda row_index: keys[row_index][0] or "")
            for rows in rows_by_request.values()
        ]
        self.prompt_index_by_pair_key = {
            keys[row_index]: index
            for index, rows in enumerate(self._requests)
            for row_index in rows
        }
        self._requested_indices = sorted(
            {self.prompt_index_by_pair_key[key] for key in keys[:requested_count]}
        )
        self._pending_indices: list[int] = []

    def get_task(self, prompt_index: int) -> LabellingTask:
        pairs = [self._pairs[row_index] for row_index in self._requests[prompt_index]]
        return LabellingTask.from_extractor(pairs, self.extractor)

    def apply_labels(self, resolved_labels: ResolvedLabels) -> None:
        is_labelled = (
            resolved_labels.apply_to_pairs(self._pairs).map_metadata(_is_labelled).tolist()
        )
        self._pending_indices = [
            index
            for index in self._requested_indices
            if not all(is_labelled[row_index] for row_index in self._requests[index])
        ]

    def list_next_prompts(self, excluded_indices: Collection[int]) -> list[int]:
        return [index for index in self._pending_indices if index not in excluded_indices]

    def list_test_prompts(self, excluded_indices: Collection[int]) -> list[int]:
        return []

    def list_recommendations(self) -> list[str]:
        if self._pending_indices:
            return [f"{len(self._pending_indices):,} left to label."]
        return ["Nothing is left to label. Run the notebook again to update the monitor's result."]


class ReviewBench(LabellingSession[ReviewQueue]):
    """A labelling session that queues every unlabelled pair in `rows`.

    The pairs are not a random sample, so the session neither certifies nor fits a router. The
    pairs that it labels or exports are copied to `<labels>.pairs`, so that later sessions can show
    their verdicts.

    Parameters
    ----------
    rows : sequence of Pair
        The pairs to label, usually `monitor(...).to_label`. It may be empty.
    labels : str or path
        The .jsonl label file to append to. It need not exist.
    reviewer : str, optional
        The name to record with each verdict. If blank, `BenchWidget` asks for one.
    extract, compare : str, optional
        The options of the monitored fit. By default the reviewer judges whole answers.
    """

    def __init__(
        self,
        rows: Sequence[Pair] | PairTable,
        *,
        labels: PathLike,
        reviewer: str = "",
        extract: str | None = None,
        compare: str = "exact",
    ) -> None:
        extractor = AnswerExtractor(parse_option("extract", extract) if extract else None, compare)
        pair_keys: set[PairKey] = set()

        def iter_new_pairs(pairs: Iterable[Pair]) -> Iterator[Pair]:
            for pair in pairs:
                if (key := get_pair_key(pair)) not in pair_keys:
                    pair_keys.add(key)
                    yield pair

        stored_pairs = [
            pair
            for pair in read_reviewed_pairs(labels)
            if not rows or is_demo_row(pair) == is_demo_row(rows[0])
        ]
        self._stored_digests = set(map(compute_pair_digest, stored_pairs))
        requested_count = len(set(map(get_pair_key, rows)))
        # An empty table can only be created by slicing.
        all_pairs = chain(rows, reversed(stored_pairs)) if rows or stored_pairs else [Pair(id="-")]
        table = PairTable.from_pairs(iter_new_pairs(all_pairs), "the pairs to review")
        pairs = table if rows or stored_pairs else table[:0]
        label_file = LabelFile(labels, pairs, AnswerDefinition.from_options(extractor))
        super().__init__(label_file, ReviewQueue(pairs, requested_count, extractor), reviewer)

    @override
    def prepare_labelling(self, prompt_indices: Iterable[int]) -> None:
        """Store the pairs of these prompts beside the label file."""
        new_pairs = {
            digest: pair
            for task in map(self.get_task, prompt_indices)
            for digest, pair in zip(task.digests, task.pairs, strict=True)
            if digest not in self._stored_digests
        }
        if new_pairs:
            append_reviewed_pairs(self.labels_path, list(new_pairs.values()))
            self._stored_digests.update(new_pairs)

    @override
    def format_lines(self) -> Iterator[str]:
        yield from self.list_recommendations()


def _is_labelled(pair: RowMetadata) -> bool:
    has_labels = pair.small_correct is not None and pair.large_correct is not None
    return has_labels and LabelPolicy().accepts_source(pair.label_source)
