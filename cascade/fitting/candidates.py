"""Choose the signals and the candidate thresholds on the calibration set.

The guarantee requires that the candidates and their order do not depend on the validation set.
"""

from dataclasses import dataclass
from math import ceil

import numpy as np

from cascade.config.fit import FitOptions
from cascade.config.targets import Budget
from cascade.data.splits import CAL, VAL
from cascade.errors import InputError
from cascade.fitting.cost_model import CostModel
from cascade.fitting.costs.call_plan import CallPlan
from cascade.fitting.costs.priced_calls import PricedCalls
from cascade.fitting.dataset import FitDataset
from cascade.fitting.savings.replay import replay_signal
from cascade.fitting.threshold_sweep import MAX_CANDIDATES, ThresholdSweep
from cascade.router.saving_options import OptionGain
from cascade.signals.base import Signal, UncertaintySignal
from cascade.utils.array_types import FloatArray
lazy from cascade.fitting.joint_candidates import compute_joint_thresholds
lazy from cascade.fitting.savings.selection import choose_signal


@dataclass(frozen=True, repr=False)
class CandidateThresholds:
    """The thresholds to test, and the scores to which they apply.

    Attributes
    ----------
    scores : array of shape (gated tier, prompt)
        As from `replay_signal`. NaN where the answer escalates at any threshold.
    signals : list of Signal
        The signal of each gated tier.
    thresholds : array of shape (step, gated tier)
        In the order of testing.
    call_plans : tuple of CallPlan
        One per gated tier.
    option_gains : tuple of OptionGain
        What each option that was tried for the first tier is expected to contribute.
    """

    scores: FloatArray
    signals: list[Signal]
    thresholds: FloatArray
    call_plans: tuple[CallPlan, ...]
    option_gains: tuple[OptionGain, ...] = ()

    def build_cost_model(self, dataset: FitDataset, options: FitOptions) -> CostModel:
        """Return the costs of all prompts of `dataset` under `call_plans`."""
        return PricedCalls(dataset, options).build_cost_model(self.call_plans)

    def build_sweep(self, dataset: FitDataset, options: FitOptions) -> ThresholdSweep:
        """Apply the thresholds to the validation prompts of `dataset`."""
        is_val = dataset.split == VAL
        cost_model = self.build_cost_model(dataset, options).select_prompts(is_val)
        return ThresholdSweep(self.thresholds, self.scores[:, is_val], cost_model)


def build_candidates(dataset: FitDataset, options: FitOptions) -> CandidateThresholds:
    """Score every prompt, and order the thresholds from the safest for the target onwards."""
    if options.signal == "u":
        require_u(dataset, options)
    signals, replays, option_gains = [], [], []
    for tier in range(len(dataset.tier_pairs)):
        choice = None if options.is_plain_u else choose_signal(dataset, tier, options)
        signals.append(choice.signal if choice else UncertaintySignal())
        replays.append(replay_signal(signals[-1], dataset, tier, choice))
        option_gains.append(choice.option_gains if choice else ())
    scores = np.array([replay.scores for replay in replays])
    if len(scores) == 2:
        thresholds = compute_joint_thresholds(dataset, scores, options)
    else:
        thresholds = compute_candidate_thresholds(scores[0, dataset.split == CAL])
        if isinstance(options.target, Budget):  # keeping every answer is the cheapest
            thresholds = thresholds[::-1]
    call_plans = tuple(replay.call_plan for replay in replays)
    return CandidateThresholds(scores, signals, thresholds, call_plans, option_gains[0])


def require_u(dataset: FitDataset, options: FitOptions) -> None:
    """Raise InputError if a gated tier has no answer with a u."""
    for rows, stage in zip(dataset.tier_pairs, options.stages, strict=True):
        if np.isnan(rows.columns.u).all():
            raise InputError(
                f"{rows.format_location(0)}: no {stage} pair has a u "
                f"({rows[0].u_reason or 'no such value'}), which signal='u' requires. Set signal "
                "to 'auto', which needs no logprobs, or collect the answers with top-2 logprobs."
            )


def compute_candidate_thresholds(scores: FloatArray) -> FloatArray:
    """Return about `MAX_CANDIDATES` or fewer quantiles of `scores`, ascending, of shape (step, 1).

    The last threshold is 1, which keeps every prompt that has a score.
    """
    sorted_scores = np.sort(scores[~np.isnan(scores)])
    stride = max(ceil(len(sorted_scores) / MAX_CANDIDATES), 1)
    return np.array(sorted({*sorted_scores[::stride].tolist(), 1.0}))[:, None]
