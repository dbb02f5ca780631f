"""Recommend what would certify more, and explain why a fit certified no router."""

from dataclasses import dataclass
from math import ceil

from cascade.config.targets import Budget, Target
from cascade.data.splits import CAL
from cascade.fitting.certification import MIN_CAL_LABELS, CertificationAnalysis
from cascade.fitting.forecast import MIN_REVIEWS
from cascade.fitting.label_budget import count_val_prompts, extend_looks
from cascade.fitting.recommendations.power_analysis import estimate_sample_size
from cascade.fitting.recommendations.stopping_rule import is_saving_ruled_out, should_stop_labelling
from cascade.fitting.val_sample import compute_min_val_sample
from cascade.utils.diagnostics import Diagnostic

# A quarter of the prompts are calibration prompts. The fifth part allows for sampling variation.
_MIN_PAIR_COUNT = 5 * MIN_CAL_LABELS
_PAIRS_PER_VAL_ROW = 2.2  # half of the prompts are validation prompts, with the same allowance


@dataclass(frozen=True)
class LabelMoreCalRows(Diagnostic):
    missing_count: int

    def format_message(self) -> str:
        return (
            f"Label {self.missing_count} more cal rows: the calibration curve needs "
            f"{MIN_CAL_LABELS}."
        )


@dataclass(frozen=True)
class LabelMoreValRows(Diagnostic):
    review_count: int
    expected_kept_share: float
    low_kept_share: float
    high_kept_share: float

    def format_message(self) -> str:
        return (
            f"More val labels would certify about {self.expected_kept_share:.0%} kept "
            f"({self.low_kept_share:.0%} to {self.high_kept_share:.0%}). Expect to label about "
            f"{self.review_count:,} more."
        )


@dataclass(frozen=True)
class TooFewReviewsToEstimate(Diagnostic):
    best_kept_share: float

    def format_message(self) -> str:
        return (
            f"Val labels could certify up to {self.best_kept_share:.0%} kept; too few answers "
            "are reviewed to estimate the likely share."
        )


@dataclass(frozen=True)
class ValLabelsAddLittle(Diagnostic):
    def format_message(self) -> str:
        return "More val labels will add little, even at the optimistic end of the forecast."


@dataclass(frozen=True)
class ValLabelsCannotHelp(Diagnostic):
    def format_message(self) -> str:
        return "More val labels cannot help."


@dataclass(frozen=True)
class ValSampleTooSmall(Diagnostic):
    val_sample: int
    min_val_sample: int

    def format_message(self) -> str:
        return (
            f"A val sample of {self.val_sample:,} rows cannot certify this target, however good "
            f"the answers are. Set val_sample to at least {self.min_val_sample:,}; "
            f"{2 * self.min_val_sample:,} or more leave room for a few losses."
        )


@dataclass(frozen=True)
class RestartWithLargerValSample(Diagnostic):
    """A val sample cannot be enlarged once it is labelled: that would be a second test on it."""

    val_sample: int
    pair_count: int
    kept_share: float

    def format_message(self) -> str:
        return (
            f"This val sample's size is final. About {self.pair_count:,} new pairs, in a new pairs "
            f"file with a new label file and val_sample = {self.val_sample}, would likely certify "
            f"{self.kept_share:.0%} kept."
        )


@dataclass(frozen=True)
class ExtendValSample(Diagnostic):
    val_count: int
    extended_val_count: int

    def format_message(self) -> str:
        return (
            f"To try for more, extend the val sample from {self.val_count:,} to "
            f"{self.extended_val_count:,} rows in 02_label, or raise label_budget. Every verdict "
            "and what is certified now are kept."
        )


@dataclass(frozen=True)
class CollectMorePairs(Diagnostic):
    pair_count: int
    current_pair_count: int
    kept_share: float

    def format_message(self) -> str:
        return (
            f"About {self.pair_count:,} pairs in all (now {self.current_pair_count:,}), once "
            f"labelled, would likely certify {self.kept_share:.0%} kept. Collect them all before "
            "you refit."
        )


@dataclass(frozen=True)
class DatasetTooSmall(Diagnostic):
    prompt_count: int
    cal_count: int
    val_count: int
    min_val_count: int
    min_pair_count: int

    def format_message(self) -> str:
        return (
            f"{self.prompt_count:,} distinct prompts give {self.cal_count:,} cal and "
            f"{self.val_count:,} val rows, and this target needs at least {MIN_CAL_LABELS} and "
            f"{self.min_val_count:,}, however good the answers are. Collect at least "
            f"{self.min_pair_count:,} pairs; several times as many certify much more."
        )


@dataclass(frozen=True)
class BudgetCoversLargeModel(Diagnostic):
    def format_message(self) -> str:
        return "budget covers the mean cost of the large model, so send every request to that."


@dataclass(frozen=True)
class CertifiedRouterCostsMore(Diagnostic):
    kept_share: float
    saving: float

    def format_message(self) -> str:
        return (
            f"{self.kept_share:.0%} kept is certified, which costs {-self.saving:.0%} more than "
            "the large model alone."
        )


@dataclass(frozen=True)
class CertifiableLimit(Diagnostic):
    target: Target
    limit: float

    def format_message(self) -> str:
        return f"What can be certified now: {self.target.describe_guarantee(self.limit)}."


@dataclass(frozen=True)
class SampleInconclusive(Diagnostic):
    val_count: int

    def format_message(self) -> str:
        return (
            f"These {self.val_count:,} val rows neither certify a saving at this target nor rule "
            "one out. Deciding that takes a much larger sample."
        )


@dataclass(frozen=True)
class SkipSmallTier(Diagnostic):
    def format_message(self) -> str:
        return (
            "At this target the small tier saves little or no money, even on an optimistic "
            "estimate: skip it and call the large model."
        )


def list_recommendations(analysis: CertificationAnalysis) -> list[Diagnostic]:
    """Return which further labels and pairs would certify more."""
    if size_problem := _check_sizes(analysis):
        return [size_problem]
    recommendations: list[Diagnostic] = []
    if analysis.missing_cal_label_count:
        recommendations.append(LabelMoreCalRows(analysis.missing_cal_label_count))
    labelling_advice = _evaluate_val_labelling(analysis)
    recommendations.append(labelling_advice)
    # While labels are coming in, the estimate of a sample size would change with every verdict.
    is_finished = isinstance(labelling_advice, ValLabelsAddLittle | ValLabelsCannotHelp)
    if is_finished and not analysis.missing_cal_label_count:
        recommendations += _recommend_larger_sample(analysis)
    return recommendations


def _check_sizes(analysis: CertificationAnalysis) -> Diagnostic | None:
    """Return a diagnostic if a split is too small for a fit, whatever the answers are."""
    dataset, target = analysis.dataset, analysis.options.target
    cal_count = int((analysis.is_label_counted[0] & (dataset.split == CAL)).sum())
    val_count = len(analysis.val_indices)
    # Gains can certify a sample that is below the minimum for answers without losses or gains.
    min_val_count = 1 if analysis.certified.has_positive_saving else compute_min_val_sample(target)
    available_val_count = count_val_prompts(dataset)
    if cal_count < MIN_CAL_LABELS or available_val_count < min_val_count:
        min_val_count = compute_min_val_sample(target)
        min_pair_count = max(_MIN_PAIR_COUNT, 100 * ceil(_PAIRS_PER_VAL_ROW * min_val_count / 100))
        return DatasetTooSmall(
            len(dataset), cal_count, available_val_count, min_val_count, min_pair_count
        )
    if val_count >= min_val_count:
        return None
    return _recommend_extension(analysis) or ValSampleTooSmall(val_count, min_val_count)


def _recommend_extension(analysis: CertificationAnalysis) -> Diagnostic | None:
    if (look := extend_looks(analysis.dataset)) is None:
        return None
    extended_count = look.size or count_val_prompts(analysis.dataset)
    return ExtendValSample(len(analysis.val_indices), extended_count)


def _evaluate_val_labelling(analysis: CertificationAnalysis) -> Diagnostic:
    if not analysis.can_improve_with_labels or not analysis.best_case.has_positive_saving:
        return ValLabelsCannotHelp()
    if should_stop_labelling(analysis):
        return ValLabelsAddLittle()
    if analysis.simulation.review_count < MIN_REVIEWS:
        return TooFewReviewsToEstimate(analysis.best_case.kept_share)
    forecast = analysis.forecast
    # Labelling ends at the first step that fails, which is the one after the certified step.
    review_count = analysis.count_pending_reviews(forecast.expected.step + 1)
    return LabelMoreValRows(
        review_count,
        forecast.expected.kept_share,
        forecast.low.kept_share,
        forecast.high.kept_share,
    )


def _recommend_larger_sample(analysis: CertificationAnalysis) -> list[Diagnostic]:
    estimate = estimate_sample_size(analysis)
    if estimate is None:
        return []
    if extension := _recommend_extension(analysis):
        return [extension]
    kept_share = estimate.operating_point.kept_share
    if analysis.options.val_sample:
        val_sample = estimate.val_prompt_count
        return [RestartWithLargerValSample(val_sample, estimate.prompt_count, kept_share)]
    return [CollectMorePairs(estimate.prompt_count, len(analysis.dataset), kept_share)]


def explain_certification_failure(analysis: CertificationAnalysis) -> list[Diagnostic]:
    """Return why no router with a positive saving can be fitted, and what would change that."""
    target, certified = analysis.options.target, analysis.certified
    if isinstance(target, Budget) and target.value >= analysis.sweep.cost_model.baseline_cost:
        return [BudgetCoversLargeModel()]
    if certified.has_positive_saving:  # only calibration labels are missing
        return list_recommendations(analysis)

    reasons: list[Diagnostic] = []
    size_problem = _check_sizes(analysis)
    if isinstance(size_problem, DatasetTooSmall) and size_problem.cal_count < MIN_CAL_LABELS:
        return [size_problem]
    if certified.kept_share:
        reasons.append(CertifiedRouterCostsMore(certified.kept_share, certified.saving))
    if (limit := analysis.find_certifiable_limit()) is not None:
        reasons.append(CertifiableLimit(target, limit))
    if isinstance(size_problem, ValSampleTooSmall | ExtendValSample):
        return [size_problem, *reasons]
    if size_problem:
        return [size_problem, *reasons, *_recommend_larger_sample(analysis)]
    if target.requires_labels:
        reasons += _advise_on_failure(analysis)
    return reasons


def _advise_on_failure(analysis: CertificationAnalysis) -> list[Diagnostic]:
    """Return the recommendations, followed by what remains if labels are unlikely to be enough."""
    advice = list_recommendations(analysis)
    match advice[-1]:
        case LabelMoreValRows() if not analysis.expected.has_positive_saving:
            advice += _recommend_larger_sample(analysis)
        case ValLabelsAddLittle() | ValLabelsCannotHelp() if is_saving_ruled_out(analysis):
            advice.append(SkipSmallTier())
        case ValLabelsAddLittle() | ValLabelsCannotHelp() if not analysis.missing_cal_label_count:
            advice.append(SampleInconclusive(len(analysis.val_indices)))
    return advice
