"""Run Cascade, ucci-router, MAPIE and BARGAIN on one draw from a population.

Each peer's function returns a mask of the population's questions that the small model serves.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import ucci
from BARGAIN import BARGAIN_A, Oracle, Proxy
from mapie.risk_control import BinaryClassificationController, BinaryRisk
from populations import Draw, Population
from simulated_labels import keep_first_cal_labels, reveal_labels

from cascade.config.fit import FitOptions
from cascade.fitting.candidates import CandidateThresholds, build_candidates
from cascade.fitting.certification import CertificationAnalysis
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.fixed_sequence_test import NO_STEP
from cascade.fitting.threshold_sweep import DROPPED
from cascade.stats.significance import ALPHA, CONFIDENCE

MAX_LOSS = 0.02
ALL_LABELS = 10**9  # the label budget that labels every row
_KEEP_NONE_THRESHOLD = -0.5
_SUGGESTED_VAL_SAMPLE = 300  # what the labelling session suggests at MAX_LOSS


class CertifiedRouting(NamedTuple):
    scores: np.ndarray  # [gated tier, question], for the whole population
    thresholds: np.ndarray  # per gated tier; all DROPPED if nothing is certified


def run_cascade(
    population: Population, draw: Draw, options: FitOptions, label_budgets: list[int]
) -> Iterator[CertifiedRouting]:
    """Yield the routing for each budget. Labels are revealed in the labelling queue's order."""
    pairs = population.build_pair_table(draw)
    # The candidates depend only on the calibration labels, so all finite budgets share them.
    cached_candidates = {}
    for budget in label_budgets:
        # Without recorded answers no pair agrees, which is the case that val_sample is for.
        val_sample = None if population.has_answers else max(_SUGGESTED_VAL_SAMPLE, 2 * budget)
        dataset = build_dataset(pairs, replace(options, val_sample=val_sample))
        true_labels = dataset.correct
        is_fully_labelled = budget == ALL_LABELS
        if not is_fully_labelled:
            dataset = keep_first_cal_labels(dataset)
        if is_fully_labelled not in cached_candidates:
            candidates = build_candidates(dataset, options)
            scores = _score_population(population, candidates)
            cached_candidates[is_fully_labelled] = candidates, scores
        candidates, scores = cached_candidates[is_fully_labelled]
        sweep = candidates.build_sweep(dataset, options)
        analysis = CertificationAnalysis(dataset, sweep, options, candidates.scores)
        dataset = reveal_labels(analysis, true_labels, budget)
        step = analysis.replace_dataset(dataset).certified.step
        if step == NO_STEP:
            yield CertifiedRouting(scores, np.full(population.gated_tier_count, DROPPED))
        else:
            yield CertifiedRouting(scores, candidates.thresholds[step])


def _score_population(population: Population, candidates: CandidateThresholds) -> np.ndarray:
    return np.array(
        [
            [signal.compute_row_score(row) for row in rows]
            for signal, rows in zip(candidates.signals, population.pairs_by_tier, strict=True)
        ],
        dtype=float,
    )


def run_ucci_router(population: Population, labelled_indices: np.ndarray) -> np.ndarray:
    """Use its default 30:20 split, with tau at the large model's accuracy minus `MAX_LOSS`."""
    cal_indices, val_indices = np.split(labelled_indices, [round(0.6 * len(labelled_indices))])
    u = population.u[0]
    small_correct, large_correct = population.correct
    router = ucci.UCCIRouter(1, 10, "sequential")
    router.calibrate(u[cal_indices], 1 - small_correct[cal_indices])
    tau = large_correct[val_indices].mean() - MAX_LOSS
    try:
        router.choose_threshold(
            u[val_indices], small_correct[val_indices], large_correct[val_indices], tau
        )
    except ucci.InfeasibleTargetError:
        return np.zeros(len(u), dtype=bool)
    return ~router.route(u).escalate


_KEPT_LOSS_RISK = BinaryRisk(
    risk_occurrence=lambda is_loss, is_kept: (is_loss == 1) & (is_kept == 1),
    risk_condition=lambda is_loss, is_kept: np.ones(len(is_loss), dtype=bool),
    higher_is_better=False,
)


def run_mapie(
    population: Population, draw: Draw, labelled_indices: np.ndarray, is_loss: np.ndarray
) -> np.ndarray:
    """Use Learn-then-Test in fixed sequence, its most powerful form here. Its risks are binary."""
    certainty = 1 - population.u[0]
    thresholds = np.unique(np.quantile(certainty[draw.cal_indices], np.linspace(0, 1, 100)))
    controller = BinaryClassificationController(
        lambda scores: np.column_stack([1 - scores, scores]),
        _KEPT_LOSS_RISK,
        target_level=MAX_LOSS,
        confidence_level=CONFIDENCE,
        best_predict_param_choice="predicted_positive_fraction",
        list_predict_params=thresholds,
        fwer_method="fixed_sequence",
    )
    with warnings.catch_warnings(action="ignore"):
        controller.calibrate(certainty[labelled_indices], is_loss[labelled_indices].astype(int))
    return certainty >= min(controller.valid_predict_params, default=np.inf)


def run_bargain(population: Population, draw: Draw, seed: int) -> np.ndarray:
    """Use the large model as BARGAIN's oracle, so that it needs no labels.

    BARGAIN routes one batch. The highest u that it leaves to the small model is taken as its
    threshold for future traffic.
    """
    u = population.u[0, draw.val_indices]
    answers_differ = population.answers_differ[draw.val_indices]

    class SmallModel(Proxy):
        def get_preds_and_scores(self, indices: np.ndarray, _: object) -> tuple[np.ndarray, ...]:
            return answers_differ[indices].astype(int), 1 - u[indices]

    class LargeModel(Oracle):
        def is_answer_correct(self, indices: np.ndarray, *_: object) -> np.ndarray:
            return ~answers_differ[indices]

        def get_pred(self, records: np.ndarray, _: object = None) -> np.ndarray:
            return np.zeros(len(records), dtype=int)

    method = BARGAIN_A(
        SmallModel(), LargeModel(), target=1 - MAX_LOSS, delta=ALPHA, verbose=False, seed=seed
    )
    _, is_escalated = method.process(np.arange(len(u)), return_oracle_usage=True)
    return population.u[0] <= u[~np.array(is_escalated)].max(initial=_KEEP_NONE_THRESHOLD)
