"""The label budget of a session: the looks that it plans, and the labels that it has used."""

from dataclasses import replace

from cascade.config.fit import FitOptions
from cascade.config.targets import MaxLoss, MinAccuracy
from cascade.data.labels.resolution import ResolvedLabels
from cascade.data.splits import CAL, VAL
from cascade.fitting.candidates import CandidateThresholds
from cascade.fitting.certification import CertificationAnalysis
from cascade.fitting.dataset import UNKNOWN, FitDataset
from cascade.fitting.label_budget import (
    BudgetForecast,
    count_val_prompts,
    extend_looks,
    plan_looks,
    suggest_label_budget,
)
from cascade.fitting.label_budget.recorded import count_val_verdicts, read_recorded_looks
from cascade.fitting.val_sample import compute_min_val_sample
from cascade.labelling.analysis_cache import AnalysisCache
from cascade.stats.looks import Look

# Equal answers need no label. If fewer than this share of the calibration set has them, the
# answers are treated as free-form, and labelling the whole validation set would take too long.
_FREE_FORM_AGREEMENT_RATE = 0.3
# No budget is required for this many validation prompts, or twice the minimum that can certify.
_SMALL_VAL_COUNT = 300


class BudgetTracker:
    """Combines the option `label_budget` with the looks that the label file records.

    Attributes
    ----------
    recorded_looks : tuple of Look
    used_count : int
        The number of validation prompts that have a verdict.
    """

    def __init__(self, options: FitOptions) -> None:
        self._options = options
        self._analysis_cache = AnalysisCache(options)
        # Each of these takes a simulation, and is valid as long as its candidates are current.
        self._candidates: CandidateThresholds | None = None
        self._plans: dict[tuple[tuple[Look, ...], int], tuple[Look, ...]] = {}
        self._suggestion: BudgetForecast | None = None

    def apply_labels(self, resolved_labels: ResolvedLabels, dataset: FitDataset) -> None:
        """Update the tracker with the label file, whose labels `dataset` already has."""
        self._dataset = dataset
        self.recorded_looks = read_recorded_looks(resolved_labels, dataset, self._options)
        self.used_count = count_val_verdicts(resolved_labels, dataset)

    @property
    def is_applicable(self) -> bool:
        """Whether the target needs validation labels, and no `val_sample` fixes their sample."""
        return self._options.target.requires_labels and self._options.val_sample is None

    @property
    def recorded_budget(self) -> int | None:
        return self.recorded_looks[-1].label_budget if self.recorded_looks else None

    @property
    def unrecorded_budget(self) -> int | None:
        """The option `label_budget`, if the label file does not record one that is as large."""
        label_budget = self._options.label_budget
        return label_budget if label_budget is not None and self.is_raise(label_budget) else None

    @property
    def label_budget(self) -> int | None:
        """The total number of validation labels to ask for. None means no limit."""
        return self.recorded_budget if self.unrecorded_budget is None else self.unrecorded_budget

    @property
    def remaining_count(self) -> int | None:
        return None if self.label_budget is None else max(self.label_budget - self.used_count, 0)

    @property
    def is_undecided(self) -> bool:
        """Whether a budget could still choose the validation sample, and none is set."""
        if not self.is_applicable or self.recorded_looks or self.label_budget is not None:
            return False
        return not self._dataset.get_labelled_mask()[self._dataset.split == VAL].all()

    @property
    def is_required(self) -> bool:
        """Whether no budget is set although most validation prompts would need a label."""
        if not self.is_undecided:
            return False
        dataset, target = self._dataset, self._options.target
        if count_val_prompts(dataset) <= max(_SMALL_VAL_COUNT, 2 * compute_min_val_sample(target)):
            return False
        return isinstance(target, MinAccuracy) or (
            isinstance(target, MaxLoss)
            and _has_free_form_answers(dataset)
            and bool((dataset.correct[:, dataset.split == VAL] == UNKNOWN).all())
        )

    @property
    def is_waiting_for_cal(self) -> bool:
        """Whether the first look is not planned yet, because that takes the calibration labels."""
        return (
            not self.recorded_looks
            and self.label_budget is not None
            and self.analysis.missing_cal_label_count > 0
        )

    @property
    def analysis(self) -> CertificationAnalysis:
        """The analysis with the looks that a fit would take."""
        cache, label_budget = self._analysis_cache, self.unrecorded_budget
        looks = self.recorded_looks if label_budget is None else self._plan_looks(label_budget)
        return cache.get_analysis(self._dataset, looks)

    def is_raise(self, label_budget: int) -> bool:
        """Return whether recording `label_budget` would set or raise the budget."""
        recorded_budget = self.recorded_budget
        return self.is_applicable and (recorded_budget is None or label_budget > recorded_budget)

    def list_looks_to_record(self, label_budget: int) -> tuple[Look, ...]:
        """Return the new looks for `label_budget`, or else the current one with that budget."""
        recorded_looks = self.recorded_looks
        if new_looks := self._plan_looks(label_budget)[len(recorded_looks) :]:
            return new_looks
        if not recorded_looks:
            return ()
        analysis = self._analysis_cache.get_analysis(self._dataset, recorded_looks)
        next_look = extend_looks(analysis.dataset, label_budget)
        if next_look and not analysis.can_improve_with_labels:
            return (next_look,)
        return (replace(recorded_looks[-1], label_budget=label_budget),)

    def suggest_budget(self) -> BudgetForecast:
        """Return a first budget, with what the calibration set predicts for it."""
        candidates = self._get_candidates()
        if self._suggestion is None:
            self._suggestion = suggest_label_budget(self._dataset, self._options, candidates)
        return self._suggestion

    def _plan_looks(self, label_budget: int) -> tuple[Look, ...]:
        candidates = self._get_candidates()
        key = self.recorded_looks, label_budget
        if key not in self._plans:
            options = replace(self._options, label_budget=label_budget)
            self._plans[key] = plan_looks(self._dataset, options, self.recorded_looks, candidates)
        return self._plans[key]

    def _get_candidates(self) -> CandidateThresholds:
        candidates = self._analysis_cache.get_candidates(self._dataset)
        if candidates is not self._candidates:
            self._candidates, self._plans, self._suggestion = candidates, {}, None
        return candidates


def _has_free_form_answers(dataset: FitDataset) -> bool:
    matches_top_tier = dataset.answers_equal[:-1, -1, dataset.split == CAL].any(axis=0)
    return bool(matches_top_tier.sum() < _FREE_FORM_AGREEMENT_RATE * matches_top_tier.size)
