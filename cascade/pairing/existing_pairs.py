"""Merge newly joined pairs with those in the output file, losing no pair, label or edit.

A pair's texts are never replaced, because a label file may hold verdicts on them.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec

from cascade.comparison.extractor import AnswerExtractor
from cascade.comparison.registry import NORMALIZERS
from cascade.data.labels.pair_identity import compute_pair_digest
from cascade.data.labels.policy import REFERENCE_SOURCE
from cascade.data.labels.reference import compute_reference_labels
from cascade.data.timestamps import parse_timestamp
from cascade.errors import InputError
from cascade.io.record_reader import read_records
from cascade.io.spill_file import SpillFile
from cascade.llm.model_names import is_same_model
from cascade.pairing.diagnostics import (
    EditPreserved,
    LabelsPreserved,
    PairAddedBeside,
    PairNotInLog,
    ReferenceLabelsReplaced,
    StoredPairPreferred,
)
from cascade.pairing.pair_rows import (
    COPIED_LAYOUT,
    JOINED_LAYOUT,
    PairRowLayout,
    UserColumns,
    apply_reference_labels,
)
from cascade.pairing.split_registry import SplitRegistry
from cascade.schemas.demo import is_demo_row
from cascade.schemas.pair import Pair
from cascade.schemas.row_details import decode_candidate_answers, get_options_identity
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.messages import truncate_repr

type MergedPair = tuple[Pair, UserColumns, PairRowLayout]

_decode_spilled_pair = msgspec.json.Decoder(tuple[Pair, dict[str, Any]]).decode
_REQUEST_FIELDS = ("system_prompt", "prompt")
_TEXT_FIELDS = (*_REQUEST_FIELDS, "answer", "large_answer")
_get_texts = attrgetter(*_TEXT_FIELDS)
_get_label_fields = attrgetter("small_correct", "large_correct", "label_source")

# The fields that keep their existing value if the log has none, with the default that means
# "none". The sampling flags are excluded, because subsampling is recomputed from the whole log. So
# are the token limits, for which none is a value.
_INHERITED_FIELDS = [
    (field, default)
    for field, default in JOINED_LAYOUT.optional_defaults.items()
    if field not in ("sampled", "thinned", "max_tokens", "large_max_tokens")
]


class ExistingPairIndex:
    """The pairs of the file at `path`, if it exists, indexed by stage and id.

    Call `merge_pair` for each joined pair, then `iter_unmatched_pairs` once. Both update
    `diagnostics`. The pairs are held in `spill_file`.
    """

    def __init__(self, path: Path, spill_file: SpillFile, extractor: AnswerExtractor) -> None:
        self.diagnostics: Counter[Diagnostic] = Counter()
        self._spill_file = spill_file
        self._extractor = extractor
        # Those with which an earlier run may have derived the stored labels.
        self._earlier_extractors = [
            AnswerExtractor(extract, compare)
            for extract in dict.fromkeys((extractor.extract, None))
            for compare in NORMALIZERS
        ]
        self._handles: dict[str, int] = {}
        self._path = path
        self._splits = SplitRegistry()
        self._demo_flags: set[bool] = set()
        if path.exists():
            self._add_pairs(path)

    def _add_pairs(self, path: Path) -> None:
        field_count = len(Pair.__struct_fields__)
        for line_number, pair in read_records(path, Pair, is_log=False):
            if pair.id is None or pair.stage is None or pair.is_observation():
                raise InputError(
                    f"{path}, line {line_number}: expected a pair with an id and a stage, so new "
                    "pairs cannot be merged into this file. Choose another output file."
                )
            key = _build_key(pair)
            if key in self._handles:
                raise InputError(
                    f"{path}, line {line_number}: id {truncate_repr(pair.id)} is also on an "
                    f"earlier line of stage {pair.stage}. Delete one of the two rows."
                )
            self._require_one_origin(pair)
            self._splits.add_stored_pair(pair)
            if pair.small_answer is not None:
                pair.answer, pair.small_answer = pair.small_answer or pair.answer or "", None
            user_columns = {}
            if type(pair) is not Pair:
                user_columns = pair.get_extra_columns()
                pair = Pair(*msgspec.structs.astuple(pair)[:field_count])
            self._handles[key] = self._spill_file.write_value((pair, user_columns))

    def _read_pair(self, handle: int) -> tuple[Pair, UserColumns]:
        return _decode_spilled_pair(self._spill_file.read_value(handle))

    def merge_pair(self, new: Pair, new_columns: UserColumns) -> MergedPair:
        """Return the pair to write for the joined pair `new`, which may be modified in place."""
        self._require_one_origin(new)
        layout = JOINED_LAYOUT
        if self._handles and (match := self._take_matching_pair(new)):
            old, old_columns = match
            if _must_stay_unchanged(old, new):
                self.diagnostics[StoredPairPreferred()] += 1
                new, new_columns, layout = old, old_columns, COPIED_LAYOUT
            else:
                new_columns = self._update_pair(old, old_columns, new, new_columns)
        self._splits.assign_split(new)
        return new, new_columns, layout

    def _take_matching_pair(self, new: Pair) -> tuple[Pair, UserColumns] | None:
        """Return the stored pair with the texts and models of `new`, and give `new` its id.

        If other pairs have the id of `new`, it gets the first free one of "<id>#2", "<id>#3"...
        """
        log_id, log_request_id = new.id, new.request_id
        is_request_id_taken = False
        for number in count(2):
            key = _build_key(new)
            if key not in self._handles:
                break
            old, old_columns = self._read_pair(self._handles[key])
            if _is_same_pair(old, new):
                del self._handles[key]
                new.request_id = old.request_id or new.request_id
                return old, old_columns
            is_request_id_taken |= not _are_compatible(old, new, _REQUEST_FIELDS)
            new.id = f"{log_id}#{number}"
        if new.id != log_id:
            self.diagnostics[PairAddedBeside()] += 1
        if is_request_id_taken:
            # Equal answers under one request_id share a label, so another request needs its own.
            new.request_id = f"{log_request_id}#{number - 1}"
        return None

    def _update_pair(
        self, old: Pair, old_columns: UserColumns, new: Pair, new_columns: UserColumns
    ) -> UserColumns:
        """Copy to `new` what only `old` has, and return the user's columns of both."""
        # The existing labels may have been derived from either reference.
        references = {old.reference, new.reference}
        new_columns = self._apply_edits(old, old_columns, new, new_columns)
        self._merge_labels(old, new, references)
        new.split = old.split or new.split
        if old.candidates != new.candidates and (answers := decode_candidate_answers(old)):
            answers |= decode_candidate_answers(new)
            new.candidates = msgspec.Raw(msgspec.json.encode(answers))
        for field, default in _INHERITED_FIELDS:
            if getattr(new, field) is default:
                setattr(new, field, getattr(old, field))
        if not old_columns:
            return new_columns
        return new_columns | {
            name: value for name, value in old_columns.items() if name not in new_columns
        }

    def iter_unmatched_pairs(self) -> Iterator[MergedPair]:
        """Yield the existing pairs that no call of `merge_pair` matched, in file order."""
        self.diagnostics[PairNotInLog()] += len(self._handles)
        for handle in self._handles.values():
            pair, user_columns = self._read_pair(handle)
            self._splits.assign_split(pair)
            yield pair, user_columns, COPIED_LAYOUT

    def _require_one_origin(self, pair: Pair) -> None:
        """Raise `InputError` if the file would hold both the demo's pairs and the user's."""
        self._demo_flags.add(is_demo_row(pair))
        if len(self._demo_flags) > 1:
            raise InputError(
                f"{self._path} would hold both the demo's pairs and your own. Pair your own log "
                "into a file of its own: set `out`, or delete the demo's rows (their ids start "
                "with callback-)."
            )

    def _apply_edits(
        self, old: Pair, old_columns: UserColumns, new: Pair, new_columns: UserColumns
    ) -> UserColumns:
        """Copy the user's edits from `old` to `new`, and return `new_columns` with their edits.

        A logged row never changes, so a difference in `reference`, in `sampled` or in a user's
        column is an edit. If `time` or `answer` differs, the request was collected again instead.
        """
        if old.time != new.time or old.answer != new.answer:
            return new_columns
        edited_columns = {
            name: value
            for name, value in old_columns.items()
            if name in new_columns and value != new_columns[name]
        }
        is_reference_edited = old.reference not in (None, new.reference)
        is_excluded_by_user = _is_unsampled(old) and not _is_unsampled(new)
        if not (edited_columns or is_reference_edited or is_excluded_by_user):
            return new_columns
        self.diagnostics[EditPreserved()] += 1
        if is_reference_edited:
            new.reference = old.reference
        if is_excluded_by_user:
            new.sampled = False
            new.thinned = None
        if new.label_source in (None, REFERENCE_SOURCE):
            apply_reference_labels(new, self._extractor)
        return new_columns | edited_columns

    def _merge_labels(self, old: Pair, new: Pair, references: set[str | None]) -> None:
        """Copy the labels of `old` to `new`, unless they can be derived again from a reference."""
        if old.small_correct is None and old.large_correct is None:
            return
        if new.label_source and _has_derived_labels(old, references, self._earlier_extractors):
            if _get_label_fields(old) != _get_label_fields(new):
                self.diagnostics[ReferenceLabelsReplaced()] += 1
            return
        self.diagnostics[LabelsPreserved()] += 1
        new.small_correct, new.large_correct, new.label_source = _get_label_fields(old)


def _is_same_pair(old: Pair, new: Pair) -> bool:
    """Return whether the texts and models are equal wherever both pairs have them."""
    models = (old.small_model, new.small_model), (old.large_model, new.large_model)
    return _are_compatible(old, new, _TEXT_FIELDS) and all(
        not first or not second or is_same_model(first, second) for first, second in models
    )


def _are_compatible(old: Pair, new: Pair, fields: Sequence[str]) -> bool:
    """Return whether `fields`, the tools and the response format are equal where both have them."""
    if old.request_options != new.request_options:
        old_identity, new_identity = get_options_identity(old), get_options_identity(new)
        if old_identity and new_identity and old_identity != new_identity:
            return False
    get_texts = attrgetter(*fields)
    old_texts, new_texts = get_texts(old), get_texts(new)
    return old_texts == new_texts or all(
        first is None or second is None or first == second
        for first, second in zip(old_texts, new_texts, strict=True)
    )


def _must_stay_unchanged(old: Pair, new: Pair) -> bool:
    """Return whether updating `old` would lose a text or a later recording, or orphan a verdict."""
    if old.time != new.time and parse_timestamp(old.time) > parse_timestamp(new.time):
        return True
    old_texts, new_texts = _get_texts(old), _get_texts(new)
    if old_texts == new_texts:
        return False
    if any(first and second is None for first, second in zip(old_texts, new_texts, strict=True)):
        return True
    # A verdict in a label file refers to the digest. Only a pair with both answers gets one.
    has_both_answers = old.answer is not None and old.large_answer is not None
    return has_both_answers and compute_pair_digest(old) != compute_pair_digest(new)


def _build_key(pair: Pair) -> str:
    # One string per pair takes less memory than a tuple of two.
    return f"{pair.stage} {pair.id}"


def _is_unsampled(pair: Pair) -> bool:
    """Return whether the gate or the user, rather than subsampling, set `sampled` to false."""
    return pair.sampled is False and not pair.thinned


def _has_derived_labels(
    pair: Pair, references: set[str | None], extractors: Sequence[AnswerExtractor]
) -> bool:
    """Return whether the labels follow from one of `references` under one of `extractors`.

    Replacing such labels loses nothing. Any other labels were edited, even if their source is
    still "reference".
    """
    answers = (pair.answer, pair.large_answer)
    labels = [pair.small_correct, pair.large_correct]
    return pair.label_source == REFERENCE_SOURCE and any(
        compute_reference_labels(answers, reference, extractor) == labels
        for reference in references
        for extractor in extractors
    )
