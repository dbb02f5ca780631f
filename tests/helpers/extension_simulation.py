"""Simulate a user who extends the validation sample for as long as a further look exists."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from helpers.synthetic_data import make_rows

from cascade.config.fit import FitOptions
from cascade.data.pair_table import PairTable
from cascade.data.splits import CAL, VAL
from cascade.fitting.candidates import build_candidates
from cascade.fitting.certification import MIN_CAL_LABELS, CertificationAnalysis
from cascade.fitting.dataset import UNKNOWN
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.fixed_sequence_test import NO_STEP
from cascade.fitting.label_budget import apply_looks, extend_looks, plan_looks
from cascade.stats.significance import ALPHA

MAX_LOSS = 0.02


class Population(NamedTuple):
    """u is uniform, and the small model is wrong with probability `error_scale * u`."""

    error_scale: float
    large_error_rate: float
    rewording_rate: float  # the share of answers that differ although both are correct

    def compute_true_loss(self, threshold):
        return self.error_scale * threshold**2 / 2 - self.large_error_rate * threshold

    def draw_prompts(self, dataset, random, is_drawn):
        """Return `dataset` with a new u, new answers and all labels for the prompts `is_drawn`."""
        u, small_noise, large_noise, wording_noise = random.random((4, len(dataset)))
        correct = np.array(
            [small_noise >= self.error_scale * u, large_noise >= self.large_error_rate], np.int8
        )
        answers_equal = np.ones_like(dataset.answers_equal)
        answers_equal[0, 1] = answers_equal[1, 0] = correct.all(axis=0) & (
            wording_noise >= self.rewording_rate
        )
        return replace(
            dataset,
            u=np.where(is_drawn, u, dataset.u),
            correct=np.where(is_drawn, correct, dataset.correct),
            answers_equal=np.where(is_drawn, answers_equal, dataset.answers_equal),
        )


POPULATIONS = {
    "no gains": Population(0.2, 0.0, 0.4),
    "gains": Population(0.3, 0.03, 0.3),
    "free-form": Population(0.1, 0.0, 1.0),
}


class Outcome(NamedTuple):
    """Whether a fit misses its target, after all looks."""

    look_count: int
    is_missed: bool
    is_missed_at_whole_level: bool  # the control: every look is tested at 5%


def simulate_extensions(population, *, label_budget, prompt_count, fit_count, seed):
    """Return the outcomes of `fit_count` validation sets, with one calibration set.

    The user labels every sample completely, which misses at least as often as any way of stopping
    earlier, because a label never lowers the certified threshold.
    """
    random = np.random.default_rng(seed)
    options = FitOptions(
        stage="local_fast", c_small=1, c_large=20, max_loss=MAX_LOSS, label_budget=label_budget
    )
    dataset = build_dataset(PairTable.from_rows(make_rows(prompt_count)), options)
    is_cal, is_val = dataset.split == CAL, dataset.split == VAL
    dataset = population.draw_prompts(dataset, random, is_cal)
    is_labelled = is_cal & (is_cal.cumsum() <= MIN_CAL_LABELS)
    dataset = dataset.replace_labels(np.where(is_labelled, dataset.correct, np.int8(UNKNOWN)))
    candidates = build_candidates(dataset, options)
    dataset = apply_looks(dataset, plan_looks(dataset, options, candidates=candidates))
    while look := extend_looks(dataset):
        dataset = apply_looks(dataset, (*dataset.looks, look))
    control_looks = tuple(replace(look, alpha=ALPHA) for look in dataset.looks)

    def misses_target(sample):
        sweep = replace(candidates, scores=sample.u).build_sweep(sample, options)
        step = CertificationAnalysis(sample, sweep, options, sample.u).certified.step
        threshold = candidates.thresholds[step, 0]
        return step != NO_STEP and population.compute_true_loss(threshold) > MAX_LOSS

    samples = (population.draw_prompts(dataset, random, is_val) for _ in range(fit_count))
    return [
        Outcome(
            len(dataset.looks),
            misses_target(sample),
            misses_target(replace(sample, looks=control_looks)),
        )
        for sample in samples
    ]
