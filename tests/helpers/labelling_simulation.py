"""Simulate labelling sessions on synthetic populations, and score the forecast and the advice."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from cascade.config.fit import FitOptions
from cascade.config.stages import GATED_STAGES
from cascade.data.pair_table import PairTable
from cascade.data.splits import CAL
from cascade.fitting.candidates import build_candidates
from cascade.fitting.certification import MIN_CAL_LABELS, CertificationAnalysis
from cascade.fitting.dataset import UNKNOWN
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.forecast import MIN_REVIEWS
from cascade.fitting.recommendations.next_steps import (
    ValLabelsAddLittle,
    ValLabelsCannotHelp,
    list_recommendations,
)
from cascade.fitting.recommendations.stopping_rule import MIN_SAVING_INCREASE
from cascade.schemas.pair import Pair

# The small model's error rate by score quantile `q`, given a difficulty `d` between 0 and 1. Only
# the first has the form of the forecast's prior mean.
ERROR_CURVES = {
    "logistic": lambda q, d: 1 / (1 + np.exp(7 - 4.5 * d - 6 * q)),
    "power": lambda q, d: 0.01 + 0.7 * q ** (5 - 4 * d),
    "step": lambda q, d: np.where(q < 0.8 - 0.7 * d, 0.015, 0.6),
    "flat": lambda q, d: np.full_like(q, 0.02 + 0.2 * d),
    "confidently wrong": lambda q, d: 0.01 + 0.5 * q**4 + 0.3 * d * (q < 0.1),
}
SCENARIOS = ("free-form", "short answers", "tied scores", "tau", "three tiers", "repeats")


def draw_population(scenario, seed):
    """Return fully labelled pairs and fit options. The curve, sizes and costs depend on `seed`."""
    random = np.random.default_rng([seed, SCENARIOS.index(scenario)])
    compute_error_rates = list(ERROR_CURVES.values())[seed % len(ERROR_CURVES)]
    is_free_form = scenario in ("free-form", "tau", "repeats")
    gated_tier_count = 2 if scenario == "three tiers" else 1
    count = int(random.choice([600, 1000] if is_free_form else [800, 2000]))
    quantiles = random.random((gated_tier_count, count))
    error_rates = compute_error_rates(quantiles, random.random())
    error_rates[1:] /= 2
    top_error_rate = random.choice([0, 0.01, 0.05 if scenario != "tau" else 0.03])
    is_gated_wrong = random.random(quantiles.shape) < error_rates
    # The top tier errs more often where the tier below it does.
    is_top_wrong = random.random(count) < top_error_rate * np.where(is_gated_wrong[-1], 4, 1)
    is_wrong = np.vstack([is_gated_wrong, is_top_wrong])
    is_reworded = random.random(is_wrong.shape) < (1 if is_free_form else random.uniform(0, 0.2))
    tiers = np.arange(len(is_wrong))[:, None]
    answers = np.where(is_wrong | is_reworded, tiers + 1, 0).astype(str).tolist()
    u = (quantiles.round(1) if scenario == "tied scores" else quantiles).tolist()
    correct = (~is_wrong).astype(int).tolist()
    indices = list(range(count))
    if scenario == "repeats":  # a quarter of the requests repeat 40 prompts, by Zipf's law
        weights = 1 / np.arange(1, 41)
        indices += random.choice(40, count // 3, p=weights / weights.sum()).tolist()
    pairs = [
        Pair(
            id=f"{request}-{stage}",
            request_id=str(request),
            stage=stage,
            prompt=f"question {index}",
            split=("cal", "val", "val", "test")[index % 4],
            u=u[tier][index],
            answer=answers[tier][index],
            large_answer=answers[tier + 1][index],
            small_correct=correct[tier][index],
            large_correct=correct[tier + 1][index],
            label_source="human",
        )
        for tier, stage in enumerate(GATED_STAGES[:gated_tier_count])
        for request, index in enumerate(indices)
    ]
    keywords = {"stage": "local_fast", "c_small": 1, "c_large": float(random.choice([2, 3, 10]))}
    if gated_tier_count == 2:
        keywords |= {"stage": "both", "c_middle": 1.5, "c_large": 2 * keywords["c_large"]}
    if scenario == "tau":
        keywords["tau"] = 0.9
    else:
        keywords["max_loss"] = float(random.choice([0.02, 0.05]))
    return PairTable.from_pairs(pairs, scenario), FitOptions(**keywords)


class Checkpoint(NamedTuple):
    """The forecast and the advice after one verdict, against what full labelling certifies."""

    would_pay: bool  # whether full labelling increases the certified saving
    advises_stop: bool
    is_covered: bool | None  # None while no interval is shown


def simulate_session(pairs, options, *, verdicts_per_checkpoint=1):
    """Reveal the labels of `pairs` in queue order until none can help, whatever the advice is."""
    labelled = build_dataset(pairs, options)
    is_cal_labelled = (labelled.split == CAL) & (np.cumsum(labelled.split == CAL) <= MIN_CAL_LABELS)
    dataset = labelled.replace_labels(np.where(is_cal_labelled, labelled.correct, np.int8(UNKNOWN)))
    candidates = build_candidates(dataset, options)
    sweep = candidates.build_sweep(dataset, options)
    analysis = CertificationAnalysis(dataset, sweep, options, candidates.scores)
    truth = analysis.replace_dataset(labelled).certified
    checkpoints = []
    while analysis.can_improve_with_labels:
        forecast = analysis.forecast
        advice_types = set(map(type, list_recommendations(analysis)))
        is_covered = forecast.low.step <= truth.step <= forecast.high.step
        checkpoints.append(
            Checkpoint(
                would_pay=truth.saving >= max(analysis.certified.saving, 0) + MIN_SAVING_INCREASE,
                advises_stop=bool(advice_types & {ValLabelsAddLittle, ValLabelsCannotHelp}),
                is_covered=is_covered if analysis.simulation.review_count >= MIN_REVIEWS else None,
            )
        )
        val_queue = analysis.val_indices[analysis.pending_reviews.val_positions]
        queue = np.append(analysis.pending_frequent_prompts, val_queue).tolist()
        prompts = list(dict.fromkeys(queue))[:verdicts_per_checkpoint]
        correct = analysis.dataset.correct.copy()
        correct[:, prompts] = labelled.correct[:, prompts]
        analysis = analysis.replace_dataset(dataset.replace_labels(correct))
    return checkpoints


@dataclass(frozen=True)
class SessionScores:
    """Counts over simulated sessions.

    Attributes
    ----------
    paying_count, wrong_stop_count : int
        The sessions in which labelling pays, and those of them that ever advise stopping while it
        still does.
    futile_count, early_stop_count : int
        The other sessions, and those of them that advise stopping before the queue is empty.
    coverage, first_coverage : float
        The share of intervals that contain the outcome, with equal weight on each session, and
        the share of the first intervals.
    reversal_count, flip_count : int
        The changes from "stop" back to "continue", and the changes that the next checkpoint undoes.
    """

    session_count: int
    checkpoint_count: int
    paying_count: int
    wrong_stop_count: int
    futile_count: int
    early_stop_count: int
    coverage: float
    first_coverage: float
    reversal_count: int
    flip_count: int


def score_sessions(sessions):
    sessions = [session for session in sessions if session]
    paying = [session for session in sessions if session[0].would_pay]
    futile = [session for session in sessions if not session[0].would_pay]
    coverages = [
        covered
        for session in sessions
        if (covered := [point.is_covered for point in session if point.is_covered is not None])
    ]
    advice_changes = [np.diff([int(point.advises_stop) for point in s]) for s in sessions]
    return SessionScores(
        session_count=len(sessions),
        checkpoint_count=sum(map(len, sessions)),
        paying_count=len(paying),
        wrong_stop_count=sum(any(p.would_pay and p.advises_stop for p in s) for s in paying),
        futile_count=len(futile),
        early_stop_count=sum(any(point.advises_stop for point in s) for s in futile),
        coverage=float(np.mean([np.mean(covered) for covered in coverages])),
        first_coverage=float(np.mean([covered[0] for covered in coverages])),
        reversal_count=sum(int((changes < 0).sum()) for changes in advice_changes),
        flip_count=sum(bool(a and b) for changes in advice_changes for a, b in pairwise(changes)),
    )
