"""Caches the certification analysis of a dataset whose labels and looks change."""

import numpy as np

from cascade.config.fit import FitOptions
from cascade.data.splits import CAL
from cascade.fitting.candidates import CandidateThresholds, build_candidates
from cascade.fitting.certification import CertificationAnalysis
from cascade.fitting.dataset import FitDataset, LabelArray
from cascade.fitting.label_budget import apply_looks
from cascade.stats.looks import Look


class AnalysisCache:
    """Recomputes the analysis when labels change, and its candidate thresholds only if needed.

    The datasets that it receives may differ in their labels only.
    """

    def __init__(self, options: FitOptions) -> None:
        self._options = options
        self._candidates: CandidateThresholds | None = None
        # The calibration labels from which `_candidates` was built.
        self._cal_labels: LabelArray = np.empty(0, dtype=np.int8)
        self._analysis: CertificationAnalysis | None = None
        self._dataset: FitDataset | None = None  # that of `_analysis`, before its looks

    def get_candidates(self, dataset: FitDataset) -> CandidateThresholds:
        """Return the candidate thresholds of `dataset`. They are the same for every look."""
        if self._candidates is not None and dataset is self._dataset:
            return self._candidates
        cal_labels = dataset.correct[:, dataset.split == CAL]
        # The candidates can depend on calibration labels. Rebuilding them is slow, so it is
        # deferred until the calibration set has all the labels that it needs.
        if self._candidates is None or not (
            np.array_equal(cal_labels, self._cal_labels)
            or (self._analysis and self._replace_labels(dataset).missing_cal_label_count)
        ):
            self._candidates = build_candidates(dataset, self._options)
            self._cal_labels, self._analysis, self._dataset = cal_labels, None, None
        return self._candidates

    def get_analysis(self, dataset: FitDataset, looks: tuple[Look, ...]) -> CertificationAnalysis:
        """Return the analysis of `dataset` with `looks`."""
        candidates = self.get_candidates(dataset)
        if self._analysis is None or self._analysis.dataset.looks != looks:
            sample = apply_looks(dataset, looks)
            sweep = candidates.build_sweep(sample, self._options)
            self._analysis = CertificationAnalysis(sample, sweep, self._options, candidates.scores)
        elif dataset is not self._dataset:
            self._analysis = self._replace_labels(dataset)
        self._dataset = dataset
        return self._analysis

    def _replace_labels(self, dataset: FitDataset) -> CertificationAnalysis:
        assert self._analysis is not None
        return self._analysis.replace_dataset(apply_looks(dataset, self._analysis.dataset.looks))
