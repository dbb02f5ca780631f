"""Resolve the events of a label file into one label per answer, and apply the labels to pairs."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from cascade.config.fit import FitOptions
from cascade.data.answer_hashes import hash_texts
from cascade.data.labels.definition import WHOLE_ANSWER, AnswerDefinition
from cascade.data.labels.diagnostics import (
    DisputedPairs,
    IgnoredVerdicts,
    IgnoreReason,
    OtherExtractionVerdicts,
    WholeAnswerVerdicts,
)
from cascade.data.labels.event_log import (
    ACTIONS_WITH_LABELS,
    read_label_events,
    remove_undone_events,
)
from cascade.data.labels.pair_identity import (
    AnswerKey,
    PairIdentity,
    PairIdentityCache,
    list_pair_keys,
)
from cascade.data.labels.policy import HUMAN_SOURCE, LabelPolicy
from cascade.data.labels.task import LabellingTask
from cascade.data.pair_columns import PairLabels
from cascade.data.pair_table import PairTable
from cascade.errors import InputError, UsageError
from cascade.io.files import PathLike
from cascade.schemas.label_event import LabelEvent
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.messages import truncate_repr

type Votes = dict[str, int]  # by reviewer: 1 for correct, 0 for incorrect

# Resolved labels get the source "human", so no other source may contribute to them, whatever a
# fit's `accept_labels` is.
_HUMAN_ONLY_POLICY = LabelPolicy()


def with_labels(
    pairs: PairTable, labels_path: PathLike, *, extract: str | None = None, compare: str = "exact"
) -> PairTable:
    """Apply a label file to pairs.

    Parameters
    ----------
    pairs : PairTable
        The result of `read_pairs`. It is not modified.
    labels_path : str or Path
        A label file written by `Bench` or `cascade sheet import`.
    extract, compare : str, optional
        As for `fit`. A verdict on an extracted value applies only if `extract` selects that value.

    Returns
    -------
    PairTable
        A copy in which the file's verdicts replace the pairs' own labels, with `label_source`
        "human". A pair on which reviewers disagree has no labels until it is settled.

    Raises
    ------
    InputError
        If the file does not exist or has an invalid row.
    """
    definition = AnswerDefinition(extract, compare)
    return ResolvedLabels(pairs, labels_path, definition=definition).apply_to_pairs(pairs)


class ResolvedLabels:
    """A snapshot of the label file at `path`, matched against `pairs`.

    A verdict on an extracted value counts only if `definition` has the same extraction. A verdict
    on a whole answer counts under any, unless that answer also has a verdict on its value, or is
    a large answer that was marked as wrong. `identities` of `pairs` saves reading them again.

    Attributes
    ----------
    all_events : list of LabelEvent
        Every row of the file, including those that were undone.
    events : list of (LabelEvent, PairIdentity)
        The events in effect whose pair exists with unchanged texts, in file order.
    notes : dict
        The latest note by pair digest and reviewer. Undoing a verdict does not remove its note.
    val_sample_sizes : dict
        Each final `val_sample` recorded for a (stage, target). None means all validation rows.
    votes : dict of AnswerKey to Votes
        Each reviewer's latest verdict, without "settle" events.
    effective_votes : dict of AnswerKey to Votes
        The votes that determine the label: a "settle" event replaces all earlier votes.
    displayed_answers : set of AnswerKey
        The answers with a vote that was not copied from an equal answer.
    disputed_answers : set of AnswerKey
        The answers whose effective votes disagree.
    new_labels : dict of PairKey to PairLabels
        The labels of the pairs that the file affects.
    disputed_pairs : list of PairIdentity
        Those of them that have a disputed answer.
    diagnostics : tuple of Diagnostic
        The ignored verdicts and the disputed pairs.
    """

    def __init__(
        self,
        pairs: PairTable,
        path: PathLike,
        *,
        definition: AnswerDefinition = WHOLE_ANSWER,
        missing_ok: bool = False,
        identities: PairIdentityCache | None = None,
    ) -> None:
        self._path = path
        identities = identities or PairIdentityCache(pairs)
        self.val_sample_sizes: dict[tuple[str | None, str | None], list[int | None]] = {}
        self._look_events: list[LabelEvent] = []
        pair_events = []
        self.all_events = read_label_events(path, missing_ok=missing_ok)
        self.notes: dict[str | None, dict[str, str]] = {}
        for event in self.all_events:
            if event.note or event.action == "note":
                self.notes.setdefault(event.digest, {})[str(event.reviewer)] = event.note or ""
        for event in remove_undone_events(self.all_events):
            if event.action == "sample" and event.label_budget is not None:
                self._look_events.append(event)
            elif event.action == "sample":
                key = event.stage, event.target
                self.val_sample_sizes.setdefault(key, []).append(event.val_sample or None)
            else:
                pair_events.append(event)
        indices = pairs.find_indices({event.id for event in pair_events})
        matches, ignored_counts = _match_events(pair_events, identities.list_identities(indices))
        self.events = [
            (_remove_inapplicable_labels(event, definition), pair)
            for event, pair in matches
            if not event.extract or definition.has_extraction(event.extract)
        ]

        self.votes: dict[AnswerKey, Votes] = {}
        self.effective_votes: dict[AnswerKey, Votes] = {}
        self.displayed_answers: set[AnswerKey] = set()
        self._answers_with_value_verdict = {
            answer
            for event, pair in self.events
            if event.extract
            for answer, _, _ in _iter_labels(event, pair)
        }
        for event, pair in self.events:
            self._record_votes(event, pair)
        self.disputed_answers = {
            answer for answer in self.effective_votes if self.get_label(answer) is None
        }
        affected_pairs = self._find_affected_pairs(pairs, identities)
        self.new_labels = {
            pair.key: self._resolve_labels(pair, _get_stored_labels(pairs, pair))
            for pair in affected_pairs
        }
        self.disputed_pairs = [
            pair for pair in affected_pairs if self.new_labels[pair.key].label_source is None
        ]

        diagnostics: list[Diagnostic] = [
            IgnoredVerdicts(count, reason, str(path), pairs.source)
            for reason, count in ignored_counts.items()
        ]
        diagnostics += self._iter_extraction_diagnostics(matches, definition)
        if self.disputed_pairs:
            diagnostics.append(DisputedPairs(len(self.disputed_pairs)))
        self.diagnostics = tuple(diagnostics)

    def _iter_extraction_diagnostics(
        self, matches: Sequence[tuple[LabelEvent, PairIdentity]], definition: AnswerDefinition
    ) -> Iterator[Diagnostic]:
        verdicts_by_extract = defaultdict(set)
        for event, pair in matches:
            if not definition.has_extraction(event.extract) and any(
                event.extract or answer not in self._answers_with_value_verdict
                for answer, _, _ in _iter_labels(event, pair)
            ):
                verdicts_by_extract[event.extract].add((event.digest, event.reviewer))
        for extract, verdicts in verdicts_by_extract.items():
            if extract:
                yield OtherExtractionVerdicts(len(verdicts), extract, str(self._path))
            else:
                yield WholeAnswerVerdicts(len(verdicts))

    def _record_votes(self, event: LabelEvent, pair: PairIdentity) -> None:
        small_key, large_key = pair.answers
        if small_key == large_key and {event.small_correct, event.large_correct} == {0, 1}:
            raise InputError(
                f"{self._path}: pair {truncate_repr(pair.id)} has identical answers, so its labels "
                f"must be equal; got small_correct={event.small_correct} and "
                f"large_correct={event.large_correct}. Correct one of them."
            )
        for answer, label, is_copied in _iter_labels(event, pair):
            if not event.extract and answer in self._answers_with_value_verdict:
                continue
            if not is_copied:
                self.displayed_answers.add(answer)
            reviewer = str(event.reviewer)
            if event.action == "settle":
                self.effective_votes[answer] = {reviewer: label}
                continue
            votes = self.votes.setdefault(answer, {})
            effective_votes = self.effective_votes.setdefault(answer, {})
            # A "settle" event has already taken an overridden vote into account, so repeating that
            # vote does not reopen the dispute.
            if reviewer in effective_votes or votes.get(reviewer) != label:
                votes[reviewer] = effective_votes[reviewer] = label

    def _find_affected_pairs(
        self, pairs: PairTable, identities: PairIdentityCache
    ) -> list[PairIdentity]:
        """Return the pairs that have a verdict, or whose own label contradicts one."""
        affected_pairs = {
            pair.key: pair for event, pair in self.events if event.action in ACTIONS_WITH_LABELS
        }
        # With three tiers, the middle tier's answer is in two pairs. A verdict given on one of
        # them also overrides a stored label on the other.
        request_hashes = hash_texts({pair.request_id for pair in affected_pairs.values()})
        indices = np.flatnonzero(np.isin(pairs.columns.request_hash, request_hashes))
        for pair in identities.list_identities(indices):
            if pair.key not in affected_pairs and self._has_contradicted_label(
                pair, _get_stored_labels(pairs, pair)
            ):
                affected_pairs[pair.key] = pair
        return list(affected_pairs.values())

    def _has_contradicted_label(self, pair: PairIdentity, stored: PairLabels) -> bool:
        stored_labels = (stored.small_correct, stored.large_correct)
        return any(
            label is not None and answer in self.effective_votes and self.get_label(answer) != label
            for answer, label in zip(pair.answers, stored_labels, strict=True)
        )

    def _resolve_labels(self, pair: PairIdentity, stored: PairLabels) -> PairLabels:
        if not self.disputed_answers.isdisjoint(pair.answers):
            return PairLabels(None, None, None)
        small_label, large_label = map(self.get_label, pair.answers)
        if _HUMAN_ONLY_POLICY.accepts_source(stored.label_source):
            small_label = stored.small_correct if small_label is None else small_label
            large_label = stored.large_correct if large_label is None else large_label
        return PairLabels(small_label, large_label, HUMAN_SOURCE)

    def get_label(self, answer: AnswerKey) -> int | None:
        """Return the label of `answer`, or None if it has no effective vote or they disagree."""
        labels = set(self.effective_votes.get(answer, {}).values())
        return labels.pop() if len(labels) == 1 else None

    def get_votes(self, task: LabellingTask, answer_index: int) -> Votes:
        """Return the effective votes on an answer of `task` and on the answers that equal it."""
        # A disputed answer comes last, so that its conflicting votes are the ones that remain.
        answers = sorted(
            task.list_equal_answers(answer_index), key=self.disputed_answers.__contains__
        )
        return {
            reviewer: label
            for answer in answers
            for reviewer, label in self.effective_votes.get(answer, {}).items()
        }

    def list_look_events(self, options: FitOptions) -> list[LabelEvent]:
        """Return the "sample" events that record a look for `options`, oldest first."""
        key = options.stage, options.target.key
        return [event for event in self._look_events if (event.stage, event.target) == key]

    def list_val_sample_sizes(self, options: FitOptions, min_size: int = 1) -> list[int | None]:
        """Return the sizes of at least `min_size` that are recorded for `options`, oldest first."""
        sizes = self.val_sample_sizes.get((options.stage, options.target.key), [])
        return [size for size in sizes if size is None or size >= min_size]

    def apply_val_sample(self, options: FitOptions, min_size: int = 1) -> FitOptions:
        """Return `options` with the `val_sample` that the label file records for them, if any.

        The first recorded size is final, unless it is below `min_size`. Such a size, which version
        0.1.0 accepted, applies only until another one, or a label budget, is requested or recorded.
        """
        requested = options.val_sample
        sizes = self.list_val_sample_sizes(options, min_size)
        has_looks = bool(self.list_look_events(options))
        if has_looks and not sizes and requested is not None:
            raise UsageError(
                f"val_sample is {requested}, but {self._path} was labelled with a label budget. "
                "Choosing the size after seeing labels invalidates the guarantee. Leave val_sample "
                "unset, and raise label_budget to label more."
            )
        if not sizes and not has_looks and requested is None and options.label_budget is None:
            sizes = self.list_val_sample_sizes(options)
        recorded = sizes[0] if sizes else requested
        if requested not in (None, recorded):
            raise UsageError(
                f"val_sample is {requested}, but {self._path} was labelled for "
                f"{recorded or 'all val rows'}. Choosing the size after seeing labels invalidates "
                "the guarantee. Leave val_sample unset."
            )
        return dataclasses.replace(options, val_sample=recorded)

    def apply_to_pairs(self, pairs: PairTable) -> PairTable:
        """Return a copy of `pairs` with the resolved labels and this file's diagnostics."""
        labels = list(map(self.new_labels.get, list_pair_keys(pairs)))
        indices = np.flatnonzero([item is not None for item in labels])
        table = pairs.replace_labels(indices, filter(None, labels))
        return dataclasses.replace(table, diagnostics=pairs.diagnostics + self.diagnostics)

    def get_notes(self, task: LabellingTask) -> dict[str, str]:
        """Return the current note on `task` of each reviewer who has one."""
        return {
            reviewer: note
            for digest in task.digests
            for reviewer, note in self.notes.get(digest, {}).items()
            if note
        }

    def list_reviewer_notes(self, task: LabellingTask) -> list[str]:
        """Return "<reviewer>: <note>" for each reviewer who has a note on `task`."""
        return [f"{reviewer}: {note}" for reviewer, note in self.get_notes(task).items()]


def _get_stored_labels(pairs: PairTable, pair: PairIdentity) -> PairLabels:
    return PairLabels.from_row(pairs.get_metadata(pair.row_index))


def _iter_labels(event: LabelEvent, pair: PairIdentity) -> Iterator[tuple[AnswerKey, int, bool]]:
    """Yield each answer that `event` labels, its label, and whether that label is a copy."""
    labels = event.small_correct, event.large_correct
    positions = event.small_position, event.large_position
    for answer, label, position in zip(pair.answers, labels, positions, strict=True):
        if label is not None:
            yield answer, int(label), bool(event.compare) and position is None


def _remove_inapplicable_labels(event: LabelEvent, definition: AnswerDefinition) -> LabelEvent:
    """Remove the labels of `event` that do not hold under `definition`."""
    # A whole answer can be wrong outside the extracted value. For the large answer, counting that
    # label would hide a loss.
    if definition.extract and not event.extract and event.large_correct == 0:
        event = msgspec.structs.replace(event, large_correct=None)
    # A label that was copied to an equal answer holds only under the same `compare`.
    if event.compare in (None, "exact", definition.compare):
        return event
    return msgspec.structs.replace(
        event,
        small_correct=event.small_correct if event.small_position else None,
        large_correct=event.large_correct if event.large_position else None,
    )


def _match_events(
    events: Sequence[LabelEvent], pairs: Sequence[PairIdentity]
) -> tuple[list[tuple[LabelEvent, PairIdentity]], Counter[IgnoreReason]]:
    """Return each event with the pairs that have its digest, and count the ignored verdicts."""
    pairs_by_digest: dict[str | None, list[PairIdentity]] = defaultdict(list)
    known_ids = set()
    for pair in pairs:
        pairs_by_digest[pair.digest].append(pair)
        known_ids.add(pair.id)
    matches = []
    # Keyed by (digest, reviewer), so that a reviewer's repeated verdicts on a pair count once.
    ignore_reasons = {}
    for event in events:
        # Events written by Cascade have no label_source: a reviewer gave them.
        if event.label_source and not _HUMAN_ONLY_POLICY.accepts_source(event.label_source):
            ignore_reasons[event.digest, event.reviewer] = IgnoreReason.NOT_HUMAN
        elif event.digest in pairs_by_digest:
            matches += [(event, pair) for pair in pairs_by_digest[event.digest]]
        elif event.action in ACTIONS_WITH_LABELS:
            ignore_reasons[event.digest, event.reviewer] = (
                IgnoreReason.PAIR_CHANGED if event.id in known_ids else IgnoreReason.PAIR_NOT_FOUND
            )
    return matches, Counter(ignore_reasons.values())
