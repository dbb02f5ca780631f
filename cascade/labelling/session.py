"""The labelling session that collects the labels for certifying a router."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import compress
from typing import override

import numpy as np

from cascade.config.fit import FitOptions, document_fit_options, parse_option
from cascade.config.fit_prices import PriceTable
from cascade.config.targets import MaxLoss
from cascade.data.labels.definition import AnswerDefinition
from cascade.data.labels.pair_identity import AnswerKey, get_answer_keys
from cascade.data.labels.task import LabellingTask
from cascade.data.pair_table import PairTable
from cascade.data.splits import CAL, TEST
from cascade.errors import UsageError
from cascade.fitting.certification import CertificationAnalysis
from cascade.fitting.checker import apply_checker
from cascade.fitting.costs.priced_calls import PricedCalls
from cascade.fitting.dataset import FitDataset
from cascade.fitting.output.provenance import Provenance
from cascade.fitting.output.summary import describe_guarantee
from cascade.fitting.pipeline import fit_router
from cascade.fitting.result import FitResult
from cascade.fitting.traffic.periods import require_single_period
from cascade.fitting.val_sample import check_val_sample
from cascade.io.files import PathLike
from cascade.labelling.base_session import LabellingSession
from cascade.labelling.budget_tracker import BudgetTracker
from cascade.labelling.certification_queue import CertificationQueue
from cascade.labelling.label_file import LabelFile
from cascade.schemas.label_event import LabelEvent


@document_fit_options
class Bench(LabellingSession[CertificationQueue]):
    """A labelling session that queues only the prompts whose labels can change a fit.

    It takes the options of `fit`, except that `method` must be "certified". Creating a bench
    writes no file.

    Parameters
    ----------
    pairs : PairTable
        The pairs to label, from `read_pairs`.
    labels : str or path
        The .jsonl label file to append to. It need not exist.
    reviewer : str, optional
        The name to record with each verdict. If blank, `BenchWidget` asks for one.
    {fit_options}

    Raises
    ------
    UsageError
        If an option is invalid, or `val_sample` is too small or is not the label file's.
    InputError
        If the pairs or the label file cannot be used.
    """

    def __init__(
        self,
        pairs: PairTable,
        *,
        labels: PathLike,
        reviewer: str = "",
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
    ) -> None:
        self._requested_options = FitOptions.from_mapping(locals())
        if method != "certified":
            raise UsageError(f"method must be 'certified' for labelling; got {method!r}.")
        check_val_sample(self._requested_options.val_sample, self._requested_options.target)
        self._unchecked_pairs = pairs
        pairs = apply_checker(pairs, self._requested_options)
        label_file = LabelFile(
            labels, pairs, AnswerDefinition.from_options(self._requested_options)
        )
        queue = CertificationQueue(pairs, self._requested_options, label_file.read_labels())
        super().__init__(label_file, queue, reviewer)
        # Both raise where a fit would, before any time is spent on labels.
        require_single_period(queue.incremental_dataset.dataset, self.options)
        PricedCalls(queue.incremental_dataset.dataset, self.options)

    @property
    def options(self) -> FitOptions:
        """The fit options, with the `val_sample` that the label file records."""
        return self._queue.options

    @property
    def dataset(self) -> FitDataset:
        """The dataset with the labels and the looks of the last `refresh_labels`."""
        return self._queue.analysis.dataset

    @property
    def analysis(self) -> CertificationAnalysis:
        """What the current labels certify, and what more labels could certify."""
        self.refresh_labels()
        return self._queue.analysis

    @property
    def budget(self) -> BudgetTracker:
        """The state of the label budget."""
        self.refresh_labels()
        return self._queue.budget

    def record_label_budget(self, label_budget: int) -> None:
        """Set or raise the total number of validation labels, and record the sample for it.

        Raising the budget extends the sample if a larger one suits the budget, or if no label in
        the current one can certify more. A budget below the recorded one has no effect.
        """
        label_budget = parse_option("label_budget", label_budget)
        budget = self.budget
        if not budget.is_raise(label_budget):
            return
        if missing_count := budget.analysis.missing_cal_label_count:
            raise UsageError(
                f"label_budget cannot be recorded until {missing_count:,} more cal rows have a "
                "label, because they determine the size of the validation sample."
            )
        self._label_file.append_events(
            self._create_sample_event(look.size, label_budget)
            for look in budget.list_looks_to_record(label_budget)
        )
        self.refresh_labels()

    def record_requested_budget(self) -> None:
        """Record the `label_budget` argument, if it is new and calibration is complete."""
        label_budget = self._queue.budget.unrecorded_budget
        if label_budget is not None and not self.analysis.missing_cal_label_count:
            self.record_label_budget(label_budget)

    @contextmanager
    def withhold_val_prompts(self) -> Iterator[None]:
        """Within the context, queue no validation prompt until the label budget is decided."""
        self._queue.waits_for_budget = True
        try:
            yield
        finally:
            self._queue.waits_for_budget = False

    def record_val_sample_size(self, size: int | None) -> None:
        """Record `size` in the label file, unless a size or a label budget is recorded already.

        A `size` of None selects the whole validation set. A recorded size is final.
        """
        options = replace(self._requested_options, val_sample=size)  # validates `size`
        check_val_sample(options.val_sample, options.target)
        if not self.budget.recorded_looks and not self._queue.is_val_sample_recorded:
            self._label_file.append_events([self._create_sample_event(options.val_sample)])

    def _create_sample_event(self, size: int | None, label_budget: int | None = None) -> LabelEvent:
        return LabelEvent(
            reviewer=self.reviewer,
            action="sample",
            stage=self.options.stage,
            target=self.options.target.key,
            val_sample=size,
            label_budget=label_budget,
        )

    @override
    def _list_useful_answers(self, prompt_index: int, task: LabellingTask) -> list[AnswerKey]:
        """Omit answers that are never served, and a large answer that is presumed correct."""
        analysis = self._queue.analysis
        dataset = analysis.dataset
        if dataset.split[prompt_index] == TEST:  # the report gives the accuracy of every tier
            return task.answers
        is_useful = ~np.isnan(analysis.scores[:, prompt_index])
        if dataset.split[prompt_index] == CAL:  # the next fit may choose another cap or pre-router
            is_useful = analysis.is_label_counted[:, prompt_index]
        answers = [get_answer_keys(pair)[0] for pair in compress(task.pairs, is_useful)]
        is_max_loss = isinstance(self.options.target, MaxLoss)
        if not (is_max_loss and dataset.answer_defective[-1, prompt_index]):
            answers.append(get_answer_keys(task.pairs[-1])[1])
        return answers

    @override
    def prepare_labelling(self, prompt_indices: Iterable[int]) -> None:
        """Record the `val_sample` or `label_budget` argument, if one was given."""
        self.record_requested_budget()
        size = self._requested_options.val_sample
        if size is not None and not self._queue.is_val_sample_recorded:
            self.record_val_sample_size(size)

    def fit_router(self) -> FitResult:
        """Return what `fit` returns for these pairs, options and labels."""
        self.refresh_labels()
        labels_path = self.labels_path if self.labels_path.exists() else None
        return fit_router(self._unchecked_pairs, self.options, labels=labels_path)

    @override
    def format_lines(self) -> Iterator[str]:
        certified = self.analysis.certified
        outcome = (
            f"{certified.kept_share:.0%} kept and {certified.saving:.0%} saved"
            if certified.has_positive_saving
            else "no saving"
        )
        labelled_count = int(self.dataset.get_labelled_mask().sum())
        yield (
            f"{labelled_count:,} of {len(self.dataset):,} prompts are labelled. "
            f"Certified so far: {outcome}, with {describe_guarantee(self.options)}."
        )
        yield Provenance.from_dataset(self.dataset).format_message()
        yield from self.list_recommendations()
        for diagnostic in self.diagnostics:
            yield diagnostic.format_message()
