"""The queue of prompts whose labels can change the threshold that a fit certifies."""

from collections.abc import Collection, Mapping

import numpy as np

from cascade.comparison.extractor import AnswerExtractor
from cascade.config.fit import FitOptions
from cascade.data.labels.pair_identity import PairKey
from cascade.data.labels.resolution import ResolvedLabels
from cascade.data.labels.task import LabellingTask
from cascade.data.pair_table import PairTable
from cascade.data.splits import CAL, TEST
from cascade.errors import InputError
from cascade.fitting.certification import CertificationAnalysis
from cascade.fitting.checker import is_checker_active
from cascade.fitting.dataset import UNKNOWN, FitDataset
from cascade.fitting.label_validation import require_random_labels
from cascade.fitting.recommendations.next_steps import list_recommendations
from cascade.fitting.val_sample import compute_min_val_sample
from cascade.labelling.budget_tracker import BudgetTracker
from cascade.labelling.incremental_dataset import IncrementalDataset
from cascade.utils.array_types import BoolArray, IntArray
from cascade.utils.diagnostics import Diagnostic


class CertificationQueue:
    """A `LabellingQueue` of the calibration prompts that a fit needs, then those that certify.

    The latter are the frequent prompts of any split, followed by validation prompts.

    Attributes
    ----------
    options : FitOptions
        `requested_options` with the `val_sample` that the label file records, if it records one.
    is_val_sample_recorded : bool
        Whether the label file records a final `val_sample` for this stage and type of target.
    waits_for_budget : bool
        Whether an undecided budget withholds the validation prompts even if none is required.
    budget : BudgetTracker
        Limits the number of validation prompts in the queue.
    """

    def __init__(
        self, pairs: PairTable, requested_options: FitOptions, resolved_labels: ResolvedLabels
    ) -> None:
        self._pairs = pairs
        self.waits_for_budget = False
        self._requested_options = requested_options
        self._min_val_sample_size = min_size = compute_min_val_sample(requested_options.target)
        self._rebuild_dataset(resolved_labels.apply_val_sample(requested_options, min_size))
        self.apply_labels(resolved_labels)

    def _rebuild_dataset(self, options: FitOptions) -> None:
        self.incremental_dataset = IncrementalDataset(self._pairs, options)
        self.budget = BudgetTracker(options)
        self.options = options

    @property
    def analysis(self) -> CertificationAnalysis:
        """The analysis of the labels that were last applied."""
        return self.budget.analysis

    @property
    def prompt_index_by_pair_key(self) -> Mapping[PairKey, int]:
        return self.incremental_dataset.prompt_index_by_pair_key

    @property
    def extractor(self) -> AnswerExtractor:
        return self.options.extractor

    @property
    def diagnostics(self) -> tuple[Diagnostic, ...]:
        return (*self.incremental_dataset.dataset.diagnostics, *self._label_diagnostics)

    def get_task(self, prompt_index: int) -> LabellingTask:
        return self.incremental_dataset.get_task(prompt_index)

    def apply_labels(self, resolved_labels: ResolvedLabels) -> None:
        min_size = self._min_val_sample_size
        options = resolved_labels.apply_val_sample(self._requested_options, min_size)
        if options != self.options:
            self._rebuild_dataset(options)
        self.incremental_dataset.apply_labels(resolved_labels)
        self.budget.apply_labels(resolved_labels, self.incremental_dataset.dataset)
        self._label_diagnostics = resolved_labels.diagnostics
        self.is_val_sample_recorded = bool(resolved_labels.list_val_sample_sizes(options, min_size))

    def list_next_prompts(self, excluded_indices: Collection[int]) -> list[int]:
        prompt_indices: list[int] = self._select_cal_prompts(excluded_indices).tolist()
        budget = self.budget
        needs_budget = budget.is_undecided if self.waits_for_budget else budget.is_required
        if not (needs_budget or budget.is_waiting_for_cal):
            is_pending = _get_pending_mask(self.incremental_dataset.dataset, excluded_indices)
            frequent_indices = self.analysis.pending_frequent_prompts
            prompt_indices += frequent_indices[is_pending[frequent_indices]].tolist()
            val_indices = self._select_val_prompts(excluded_indices)
            prompt_indices += val_indices[: budget.remaining_count].tolist()
        return list(dict.fromkeys(prompt_indices))

    def list_test_prompts(self, excluded_indices: Collection[int]) -> list[int]:
        dataset = self.incremental_dataset.dataset
        is_pending = _get_pending_mask(dataset, excluded_indices)
        # Prompts that always escalate are included: the test figures need a random sample.
        return np.flatnonzero(is_pending & (dataset.split == TEST)).tolist()

    def _select_cal_prompts(self, excluded_indices: Collection[int]) -> IntArray:
        """Return as many calibration prompts as the calibration curve lacks, in hash order."""
        dataset = self.incremental_dataset.dataset
        lacks_gated_tier_label = (dataset.correct[:-1] == UNKNOWN).any(axis=0)
        is_counted = self.analysis.is_label_counted.all(axis=0)
        is_pending = _get_pending_mask(dataset, excluded_indices)
        is_candidate = is_pending & (dataset.split == CAL) & lacks_gated_tier_label & is_counted
        return np.flatnonzero(is_candidate)[: self.analysis.missing_cal_label_count]

    def _select_val_prompts(self, excluded_indices: Collection[int]) -> IntArray:
        """Return the validation prompts whose labels could certify more, most confident first."""
        analysis = self.analysis
        if not analysis.can_improve_with_labels:
            return np.empty(0, dtype=np.int64)
        reviews = analysis.pending_reviews
        is_reachable = reviews.first_steps <= analysis.best_case.step
        prompt_indices = analysis.val_indices[reviews.val_positions[is_reachable]]
        # A prompt occurs once for each of its unlabelled answers. Keep its first occurrence.
        _, first_positions = np.unique(prompt_indices, return_index=True)
        prompt_indices = prompt_indices[np.sort(first_positions)]
        return prompt_indices[_get_pending_mask(analysis.dataset, excluded_indices)[prompt_indices]]

    def list_recommendations(self) -> list[str]:
        recommendations = []
        for split in () if is_checker_active(self.options) else (CAL, TEST):
            # A fit would raise this error. Report it now, while the reviewer can still fix it.
            try:
                require_random_labels(self.incremental_dataset.dataset, split)
            except InputError as error:
                recommendations.append(str(error))
        budget, analysis = self.budget, self.analysis
        if budget.is_required:
            return [*recommendations, "Validation labelling starts once label_budget is set."]
        if budget.is_waiting_for_cal and self._select_cal_prompts(()).size:
            return [*recommendations, "Validation labelling starts after calibration."]
        if budget.remaining_count == 0 and analysis.can_improve_with_labels:
            recommendations.append(
                f"The label budget of {budget.label_budget:,} is used up. Raise label_budget to "
                "go on. Every verdict is kept."
            )
        return recommendations + [
            recommendation.format_message() for recommendation in list_recommendations(analysis)
        ]


def _get_pending_mask(dataset: FitDataset, excluded_indices: Collection[int]) -> BoolArray:
    """Return the mask of prompts that lack a label, have all answers and are not excluded."""
    is_pending: BoolArray = ~dataset.get_labelled_mask() & ~dataset.answer_missing.any(axis=0)
    is_pending[list(excluded_indices)] = False
    return is_pending
