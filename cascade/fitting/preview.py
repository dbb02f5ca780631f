"""Report what the pairs certify without any label, and what labels could add."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from cascade.config.fit import FitOptions, document_fit_options
from cascade.config.fit_prices import PriceTable
from cascade.data.pair_table import convert_to_pair_table
from cascade.errors import UsageError
from cascade.fitting.candidates import build_candidates
from cascade.fitting.certification import MIN_CAL_LABELS, CertificationAnalysis, OperatingPoint
from cascade.fitting.costs.priced_calls import PricedCalls
from cascade.fitting.dataset import UNKNOWN
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.label_budget import apply_looks, count_val_prompts, plan_looks
from cascade.fitting.output.provenance import Provenance
from cascade.fitting.output.summary import LEARNED_SIGNAL_HINT, describe_guarantee
from cascade.fitting.recommendations.comparison_proposal import (
    ComparisonProposal,
    propose_comparison,
)
from cascade.fitting.traffic.periods import require_single_period
from cascade.fitting.val_sample import check_val_sample
from cascade.schemas.pair import Pair
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.summary import SummaryMixin

_REVIEW_COUNTS = (50, 100, 300)
_DEFAULT_COSTS = frozendict(small=1.0, middle=3.0, large=10.0)


@dataclass(frozen=True, repr=False)
class Preview(SummaryMixin):
    """The certification analysis of a dataset from which all labels were removed.

    `proposal` has settings under which the answers would agree more often, if they seldom do.
    `has_known_costs` is false if the costs are the defaults, in which case no saving is displayed.
    """

    analysis: CertificationAnalysis
    proposal: ComparisonProposal | None = None
    has_known_costs: bool = False
    cost_diagnostics: tuple[Diagnostic, ...] = ()

    def format_lines(self) -> Iterator[str]:
        analysis = self.analysis
        dataset, certified = analysis.dataset, analysis.certified
        yield (
            f"With no label, agreement alone certifies {certified.kept_share:.0%} kept"
            f"{self._describe_saving(certified)}, with {describe_guarantee(analysis.options)}."
        )
        yield Provenance.from_dataset(dataset).format_message()
        agreement_rate = dataset.answers_equal[0, -1].mean()
        yield f"The answers agree on {agreement_rate:.0%} of {len(dataset):,} prompts."
        if self.proposal:
            yield self.proposal.format_message()
        if dataset.looks:
            yield (
                f"A label_budget of {analysis.options.label_budget:,} suits "
                f"{len(analysis.val_indices):,} of the {count_val_prompts(dataset):,} val rows. "
                "Cal labels can still change that size."
            )
        if analysis.can_improve_with_labels:
            max_count = analysis.count_pending_reviews(analysis.best_case.step)
            review_counts = [*(count for count in _REVIEW_COUNTS if count < max_count), max_count]
            points = map(analysis.compute_best_case, review_counts)
            best_cases = ", ".join(
                f"{point.kept_share:.0%}{self._describe_saving(point)} with {count:,}"
                for point, count in zip(points, review_counts, strict=True)
            )
            yield f"Val labels could raise that to at most {best_cases}."
        for diagnostic in self.cost_diagnostics:
            yield diagnostic.format_message()
        yield f"Exporting a router also takes {MIN_CAL_LABELS} labelled cal rows."
        if analysis.options.signal == "u":
            yield LEARNED_SIGNAL_HINT

    def _describe_saving(self, point: OperatingPoint) -> str:
        if not self.has_known_costs:
            return ""
        return f" ({point.saving:.0%} saved)" if point.has_positive_saving else " (no saving)"


@document_fit_options
def preview(
    pairs: Iterable[Pair],
    *,
    stage: str,
    c_small: float | None = None,
    c_large: float | None = None,
    c_middle: float | None = None,
    prices: PriceTable | None = None,
    verifier: str | None = None,
    max_loss: float | None = None,
    tau: float | None = None,
    budget: float | None = None,
    method: str = FitOptions.method,
    signal: str = FitOptions.signal,
    val_sample: int | None = None,
    label_budget: int | None = None,
    accept_labels: str = FitOptions.accept_labels,
    checker: str | None = None,
    extract: str | None = None,
    compare: str = FitOptions.compare,
    small_model: str | None = None,
    large_model: str | None = None,
    since: str | None = None,
) -> Preview:
    """Report what `pairs` would certify if none of them had a label.

    If the costs are unknown, `c_small` defaults to 1, `c_middle` to 3 and `c_large` to 10.

    Parameters
    ----------
    pairs : iterable of Pair
        The result of `read_pairs`, or a selection of its rows.
    {fit_options}

    Returns
    -------
    Preview
        Displays the certified share, its saving if the costs are known, and what labels could add.
        If the answers seldom agree, it proposes an `extract` or `compare` setting.
    """
    options = FitOptions.from_mapping(
        {name: value for name, value in locals().items() if value is not None}
    )
    check_val_sample(options.val_sample, options.target)
    dataset = build_dataset(convert_to_pair_table(pairs), options)
    require_single_period(dataset, options)
    try:
        has_known_costs, diagnostics = True, tuple(PricedCalls(dataset, options).iter_diagnostics())
    except UsageError:
        has_known_costs, diagnostics = False, ()
        options = replace(options, **{f"c_{role}": _DEFAULT_COSTS[role] for role in options.roles})  # type: ignore[arg-type]
    unlabelled = dataset.replace_labels(np.full_like(dataset.correct, UNKNOWN))
    candidates = build_candidates(unlabelled, options)
    if options.accept_labels != "checker":  # its labels cost no review, and are not computed here
        unlabelled = apply_looks(unlabelled, plan_looks(dataset, options, candidates=candidates))
    sweep = candidates.build_sweep(unlabelled, options)
    analysis = CertificationAnalysis(unlabelled, sweep, options, candidates.scores)
    return Preview(analysis, propose_comparison(dataset, options), has_known_costs, diagnostics)
