"""Inter-reviewer agreement: Cohen's kappa, and the answers with conflicting votes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import override

from cascade.data.labels.definition import AnswerDefinition
from cascade.data.labels.resolution import ResolvedLabels
from cascade.data.labels.task import LabellingTask
from cascade.data.pair_table import PairTable
from cascade.io.files import PathLike
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.messages import truncate_repr
from cascade.utils.summary import SummaryMixin


@dataclass(frozen=True)
class PairwiseAgreement:
    """The votes of two reviewers on the answers that both labelled. Settle events are ignored."""

    reviewers: tuple[str, str]
    vote_counts: Counter[tuple[int, int]]  # by the first and the second reviewer's label

    @property
    def agreement_rate(self) -> float:
        """The proportion of answers on which both reviewers gave the same label."""
        return (self.vote_counts[0, 0] + self.vote_counts[1, 1]) / self.vote_counts.total()

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa, or None if both reviewers gave one and the same label to every answer."""
        counts = self.vote_counts
        first_rate = (counts[1, 0] + counts[1, 1]) / counts.total()
        second_rate = (counts[0, 1] + counts[1, 1]) / counts.total()
        expected_rate = first_rate * second_rate + (1 - first_rate) * (1 - second_rate)
        if expected_rate == 1:
            return None
        return (self.agreement_rate - expected_rate) / (1 - expected_rate)

    def format_message(self) -> str:
        kappa = "undefined" if self.kappa is None else f"{self.kappa:.2f}"
        return (
            f"{' and '.join(self.reviewers)} agree on {self.agreement_rate:.0%} of "
            f"{self.vote_counts.total():,} answers (kappa {kappa})."
        )


@dataclass(frozen=True)
class DisputedAnswer:
    """An answer whose reviewers gave conflicting labels."""

    pair_id: str | None
    text: str
    votes: Mapping[str, int]  # by reviewer: 1 for correct, 0 for wrong


@dataclass(frozen=True, repr=False)
class Agreement(SummaryMixin):
    """The agreement between the reviewers of one label file.

    Attributes
    ----------
    answer_counts : mapping of str to int
        The number of answers that each reviewer labelled.
    pairwise_agreements : list of PairwiseAgreement
        One entry for every two reviewers who labelled a common answer.
    disputed_answers : list of DisputedAnswer
        The conflicts that have not been settled.
    diagnostics : tuple of Diagnostic
        The non-fatal findings about the label file.
    """

    answer_counts: Mapping[str, int]
    pairwise_agreements: list[PairwiseAgreement]
    disputed_answers: list[DisputedAnswer]
    diagnostics: tuple[Diagnostic, ...]

    @override
    def format_lines(self) -> Iterator[str]:
        counts = [f"{name} {count:,}" for name, count in sorted(self.answer_counts.items())]
        yield f"Answers labelled: {', '.join(counts) or 'none'}."
        for agreement in self.pairwise_agreements:
            yield agreement.format_message()
        if not self.pairwise_agreements:
            yield "No answer was labelled by two reviewers, so kappa is undefined."
        for diagnostic in self.diagnostics:
            yield diagnostic.format_message()
        for answer in self.disputed_answers:
            yield f"{answer.pair_id}: {truncate_repr(answer.text)} ({format_votes(answer.votes)})"


def measure_agreement(
    pairs: PairTable, labels_path: PathLike, *, extract: str | None = None, compare: str = "exact"
) -> Agreement:
    """Measure how well the reviewers of a label file agree.

    Parameters
    ----------
    pairs : PairTable
        The pairs that were labelled, from `read_pairs`.
    labels_path : str or path
        The label file.
    extract, compare : str, optional
        As for `fit`. Verdicts on another extracted value are left out.

    Returns
    -------
    Agreement
    """
    resolved_labels = ResolvedLabels(
        pairs, labels_path, definition=AnswerDefinition(extract, compare)
    )
    return Agreement(
        answer_counts=Counter(
            reviewer for votes in _list_displayed_votes(resolved_labels) for reviewer in votes
        ),
        pairwise_agreements=compute_pairwise_agreements(resolved_labels),
        disputed_answers=[
            DisputedAnswer(pair.id, text, resolved_labels.effective_votes[answer])
            for pair in resolved_labels.disputed_pairs
            for task in [LabellingTask([pairs[pair.row_index]])]
            for answer, text in zip(task.answers, task.texts, strict=True)
            if answer in resolved_labels.disputed_answers
        ],
        diagnostics=resolved_labels.diagnostics,
    )


def compute_pairwise_agreements(resolved_labels: ResolvedLabels) -> list[PairwiseAgreement]:
    """Return the agreement of every two reviewers who labelled a common answer, sorted by name."""
    vote_counts: dict[tuple[str, str], Counter[tuple[int, int]]] = defaultdict(Counter)
    for votes in _list_displayed_votes(resolved_labels):
        for first, second in combinations(sorted(votes), 2):
            vote_counts[first, second][votes[first], votes[second]] += 1
    return [PairwiseAgreement(names, vote_counts[names]) for names in sorted(vote_counts)]


def _list_displayed_votes(resolved_labels: ResolvedLabels) -> list[Mapping[str, int]]:
    """Return the votes by answer, without the copies that would count one verdict twice."""
    return [
        votes
        for answer, votes in resolved_labels.votes.items()
        if answer in resolved_labels.displayed_answers
    ]


def format_votes(votes: Mapping[str, int]) -> str:
    """Return the label of each reviewer, as in "a: correct, b: wrong"."""
    return ", ".join(
        f"{reviewer}: {'correct' if label else 'wrong'}"
        for reviewer, label in sorted(votes.items())
    )
