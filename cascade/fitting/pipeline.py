"""Run a fit: from labelled pairs to a router, or to the reason why there is none."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime

import numpy as np

from cascade.config.fit import FitOptions, document_fit_options
from cascade.config.fit_prices import PriceTable
from cascade.config.stages import BOTH_STAGES
from cascade.data.pair_table import convert_to_pair_table
from cascade.data.splits import CAL, TEST, VAL
from cascade.errors import TargetUnreachable
from cascade.fitting.candidates import CandidateThresholds, build_candidates
from cascade.fitting.certification import CertificationAnalysis
from cascade.fitting.checker import apply_checker, is_checker_active
from cascade.fitting.costs.priced_calls import PricedCalls
from cascade.fitting.dataset import FitDataset
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.decision_rule import DecisionRule
from cascade.fitting.label_budget import apply_looks, plan_looks
from cascade.fitting.label_validation import (
    require_extracted_values,
    require_matching_references,
    require_random_labels,
)
from cascade.fitting.output.provenance import Provenance
from cascade.fitting.output.router_builder import is_ucci_readable
from cascade.fitting.preprocessing.diagnostics import PromptsWithoutScore, PromptsWithoutU
from cascade.fitting.preprocessing.ucci_replay import replay_ucci_reader
from cascade.fitting.recommendations.next_steps import (
    explain_certification_failure,
    list_recommendations,
)
from cascade.fitting.result import FitResult
from cascade.fitting.threshold_sweep import DROPPED
from cascade.fitting.traffic.periods import require_single_period
from cascade.fitting.ucci import check_val_label_count, select_theta
from cascade.fitting.val_sample import check_val_sample, compute_min_val_sample
from cascade.io.files import PathLike
from cascade.schemas.pair import Pair
from cascade.signals.base import Signal
from cascade.stats.isotonic import CalibrationCurve, fit_isotonic, make_strictly_increasing
from cascade.stats.looks import Look
from cascade.utils.array_types import FloatArray
from cascade.utils.diagnostics import Diagnostic
lazy from cascade.data.labels.definition import AnswerDefinition
lazy from cascade.data.labels.resolution import ResolvedLabels
lazy from cascade.fitting.joint_candidates import compare_tiers
lazy from cascade.fitting.label_budget.recorded import read_recorded_looks


@dataclass(frozen=True)
class FlatCalibrationCurve(Diagnostic):
    def format_message(self) -> str:
        return (
            "On the labelled cal rows, errors do not rise with the score: it has no usable signal."
        )


@dataclass(frozen=True)
class NoCalibrationErrors(Diagnostic):
    labelled_count: int

    def format_message(self) -> str:
        return (
            f"None of the {self.labelled_count:,} labelled cal answers is wrong, so p_hat is near "
            "0 for every score and is not informative. A certificate does not depend on p_hat."
        )


@dataclass(frozen=True)
class NoRouterOnU(Diagnostic):
    def format_message(self) -> str:
        return (
            "UCCI's readers, such as DuDuClaw, refuse this router, and no router on u alone is "
            "certified."
        )


@dataclass(frozen=True, repr=False)
class PreparedFit:
    """A checked dataset. `options` has the `val_sample` of the label file, if it records one."""

    dataset: FitDataset
    options: FitOptions
    input_paths: tuple[PathLike, ...]
    recorded_looks: tuple[Look, ...] = ()  # those of the label file


@document_fit_options
def fit(
    pairs: Iterable[Pair],
    *,
    labels: PathLike | None = None,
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
    since: str | date | None = None,
) -> FitResult:
    """Fit a router that meets a target, and certify its threshold.

    Parameters
    ----------
    pairs : iterable of Pair
        The result of `read_pairs`, or a selection of its rows.
    labels : path-like, optional
        A label file, written by `Bench` or by `cascade sheet import`.
    {fit_options}

    Returns
    -------
    FitResult
        Its `export` method writes the router file.

    Raises
    ------
    UsageError
        If an option is out of range or conflicts with another.
    InputError
        If the pairs or the labels cannot be used, or the pairs span periods that clearly differ.
        The message then names the `since` to use.
    TargetUnreachable
        If no router meets the target and saves money. The message says what would help.
    """
    options = FitOptions.from_mapping(locals())
    return fit_router(pairs, options, labels=labels)


def fit_router(
    pairs: Iterable[Pair], options: FitOptions, *, labels: PathLike | None = None
) -> FitResult:
    """Run `fit` with options that are already validated."""
    return complete_fit(prepare_fit(pairs, options, labels=labels))


def prepare_fit(
    pairs: Iterable[Pair], options: FitOptions, *, labels: PathLike | None = None
) -> PreparedFit:
    """Build the dataset, and run the checks that do not depend on the costs or the limit."""
    is_certified = options.method != "ucci"
    if is_certified:
        check_val_sample(options.val_sample, options.target)
    pair_table = apply_checker(convert_to_pair_table(pairs), options)
    if labels:
        definition = AnswerDefinition.from_options(options)
        resolved_labels = ResolvedLabels(pair_table, labels, definition=definition)
        options = resolved_labels.apply_val_sample(options, compute_min_val_sample(options.target))
        pair_table = resolved_labels.apply_to_pairs(pair_table)
    dataset = build_dataset(pair_table, options)
    options = PricedCalls(dataset, options).record_prices()
    require_extracted_values(dataset, options)
    require_matching_references(dataset)
    if is_certified:
        require_single_period(dataset, options)
    if not is_checker_active(options):  # a checker is given every row, and reports its failures
        require_random_labels(dataset, CAL)
        require_random_labels(dataset, TEST)
    if not labels:
        return PreparedFit(dataset, options, (pair_table.source,))
    looks = read_recorded_looks(resolved_labels, dataset, options)
    return PreparedFit(dataset, options, (pair_table.source, labels), looks)


def complete_fit(prepared: PreparedFit, candidates: CandidateThresholds | None = None) -> FitResult:
    """Choose the thresholds. `candidates` defaults to the result of `build_candidates`."""
    dataset, options = prepared.dataset, prepared.options
    cost_diagnostics = PricedCalls(dataset, options).iter_diagnostics()
    dataset = replace(dataset, diagnostics=(*cost_diagnostics, *dataset.diagnostics))
    if options.method == "ucci":
        result = _fit_ucci(dataset, options)
    else:
        candidates = candidates or build_candidates(dataset, options)
        looks = plan_looks(dataset, options, prepared.recorded_looks, candidates)
        result = _add_u_result(_fit_certified(apply_looks(dataset, looks), options, candidates))
    return replace(result, input_paths=prepared.input_paths)


def _fit_certified(
    dataset: FitDataset,
    options: FitOptions,
    candidates: CandidateThresholds,
    *,
    with_recommendations: bool = True,
) -> FitResult:
    curves, curve_diagnostics = _fit_calibration_curves(dataset, candidates.scores)
    diagnostics = (*dataset.diagnostics, *_check_scores(dataset, candidates), *curve_diagnostics)
    sweep = candidates.build_sweep(dataset, options)
    analysis = CertificationAnalysis(dataset, sweep, options, candidates.scores)
    if analysis.missing_cal_label_count or not analysis.certified.has_positive_saving:
        guarantee = options.target.describe_guarantee()
        cause = (
            "too few labels to fit a router"
            if analysis.missing_cal_label_count
            else f"no router that saves money is certified for {guarantee}"
        )
        explanations = explain_certification_failure(analysis) if with_recommendations else []
        reasons = [*explanations, *diagnostics]
        raise _create_unreachable_error(f"{dataset.source}: {cause}.", reasons)
    thresholds = candidates.thresholds[analysis.certified.step].tolist()
    decision_rules = map(_build_certified_rule, curves, candidates.signals, thresholds, strict=True)
    with_recommendations &= options.target.requires_labels
    recommendations = list_recommendations(analysis) if with_recommendations else []
    if with_recommendations and options.stage == BOTH_STAGES:
        recommendations.insert(0, compare_tiers(dataset, candidates.scores, options))
    return FitResult(
        options=options,
        dataset=dataset,
        scores=candidates.scores,
        decision_rules=list(decision_rules),
        call_plans=candidates.call_plans,
        option_gains=candidates.option_gains,
        recommendations=tuple(recommendations),
        diagnostics=diagnostics,
        provenance=_describe_new_fit(dataset),
    )


def _add_u_result(result: FitResult) -> FitResult:
    """Return `result` with the certified router on u, if UCCI's readers refuse its own."""
    if is_ucci_readable(result.decision_rules, result.dataset, result.options):
        return result
    dataset, options = (
        replay_ucci_reader(result.dataset),
        result.options.convert_to_plain_u(),
    )
    if np.isnan(dataset.u).all(axis=1).any():
        return result
    candidates = build_candidates(dataset, options)
    try:
        u_result = _fit_certified(dataset, options, candidates, with_recommendations=False)
    except TargetUnreachable:
        return replace(result, diagnostics=(*result.diagnostics, NoRouterOnU()))
    u_result = replace(u_result, is_companion=True, provenance=replace(result.provenance))
    return replace(result, u_result=u_result)


def _check_scores(dataset: FitDataset, candidates: CandidateThresholds) -> list[Diagnostic]:
    """Report the prompts that lack an input of the first tier's signal."""
    is_scorable = dataset.is_eligible[0] | dataset.answer_missing[0]
    plan = candidates.call_plans[0]
    if plan.is_skipped is not None:
        is_scorable &= ~plan.is_skipped
    if plan.token_cap is not None:
        token_counts = dataset.tier_pairs[0].columns.completion_tokens
        is_scorable &= ~(token_counts[dataset.representative_indices] >= plan.token_cap)
    prompt_count = int((is_scorable & np.isnan(candidates.scores[0])).sum())
    diagnostic_type = PromptsWithoutU if candidates.signals[0].name == "u" else PromptsWithoutScore
    return [diagnostic_type(prompt_count)] if prompt_count else []


def _describe_new_fit(dataset: FitDataset) -> Provenance:
    return Provenance.from_dataset(
        dataset, fitted_at=datetime.now(UTC).isoformat(timespec="seconds")
    )


def _build_certified_rule(
    curve: CalibrationCurve, signal: Signal, threshold: float
) -> DecisionRule:
    """Return a rule that keeps exactly the scores that are at most `threshold`."""
    if threshold == DROPPED:
        return DecisionRule(curve, DROPPED, signal, threshold)
    increasing_curve, theta = make_strictly_increasing(curve, threshold)
    return DecisionRule(increasing_curve, theta, signal, threshold)


def _fit_ucci(dataset: FitDataset, options: FitOptions) -> FitResult:
    candidates = build_candidates(dataset, options)  # raises if no pair has a u
    dataset = replace(
        dataset, diagnostics=(*dataset.diagnostics, *_check_scores(dataset, candidates))
    )
    # This method uses the labelled validation rows alone, so they too must be a random sample.
    require_random_labels(dataset, VAL)
    curves, curve_diagnostics = _fit_calibration_curves(dataset, dataset.u)
    if not curves:
        message = f"{dataset.source}: no cal row has a label. Label some cal rows."
        raise _create_unreachable_error(message, dataset.diagnostics)
    diagnostics = (*dataset.diagnostics, *curve_diagnostics, *check_val_label_count(dataset))
    try:
        theta, theta_diagnostics = select_theta(dataset, curves[0], options)
    except TargetUnreachable as error:
        raise _create_unreachable_error(str(error), diagnostics) from None
    return FitResult(
        options=options,
        dataset=dataset,
        scores=dataset.u,
        decision_rules=[DecisionRule(curves[0], theta)],
        diagnostics=(*diagnostics, *theta_diagnostics),
        provenance=_describe_new_fit(dataset),
    )


def _fit_calibration_curves(
    dataset: FitDataset, scores: FloatArray
) -> tuple[list[CalibrationCurve], list[Diagnostic]]:
    """Return the curve of each gated tier that has a labelled calibration row, and warnings."""
    curves: list[CalibrationCurve] = []
    diagnostics: list[Diagnostic] = []
    for tier_scores, tier_labels, is_usable in zip(
        scores, dataset.correct[:-1], dataset.get_calibration_mask(scores), strict=True
    ):
        if not is_usable.any():
            continue
        curve = fit_isotonic(tier_scores[is_usable], 1.0 - tier_labels[is_usable])
        curves.append(curve)
        if 0 < curve.y[0] == curve.y[-1] < 1:
            diagnostics.append(FlatCalibrationCurve())
        elif curve.y[-1] == 0:
            diagnostics.append(NoCalibrationErrors(int(is_usable.sum())))
    return curves, diagnostics


def _create_unreachable_error(message: str, diagnostics: Sequence[Diagnostic]) -> TargetUnreachable:
    details = [diagnostic.format_message() for diagnostic in diagnostics]
    return TargetUnreachable("\n  ".join([message, *details]))
