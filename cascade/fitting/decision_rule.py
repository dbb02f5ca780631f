"""The keep-or-escalate rule of a gated tier, applied to arrays of scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from cascade.router.model import Router, is_within_threshold
from cascade.signals.base import Signal, UncertaintySignal
from cascade.stats.isotonic import CalibrationCurve
from cascade.utils.array_types import BoolArray, FloatArray, IntArray


@dataclass(frozen=True)
class DecisionRule:
    """Keep an answer if the error probability of its score is at most `theta`.

    Attributes
    ----------
    calibration_curve : CalibrationCurve
        Maps a score to an error probability.
    theta : float
        The threshold on the error probability. Negative if the tier is dropped.
    signal : Signal
        Computes the score of an answer.
    score_threshold : float or None
        The highest score that is kept. None if the rule is not certified.
    """

    calibration_curve: CalibrationCurve
    theta: float
    signal: Signal = field(default_factory=UncertaintySignal)
    score_threshold: float | None = None

    @classmethod
    def from_router(cls, router: Router) -> Self:
        certificate = router.metadata.certificate
        return cls(
            calibration_curve=CalibrationCurve(np.array(router.x), np.array(router.y)),
            theta=router.theta,
            signal=router.signal,
            score_threshold=certificate.score_threshold if certificate else None,
        )

    @property
    def is_dropped(self) -> bool:
        """Whether the gate skips this tier."""
        return self.theta < 0

    def get_keep_mask(self, scores: FloatArray) -> BoolArray:
        """Return whether each score is kept. NaN is never kept."""
        return is_within_threshold(self.calibration_curve(scores), self.theta)


def select_serving_tiers(decision_rules: Sequence[DecisionRule], scores: FloatArray) -> IntArray:
    """Return the tier that serves each prompt, given scores of shape (gated tier, prompt)."""
    keep_masks = [
        rule.get_keep_mask(tier_scores)
        for rule, tier_scores in zip(decision_rules, scores, strict=True)
    ]
    return select_first_keeping_tier(keep_masks)


def select_first_keeping_tier(keep_masks: Sequence[BoolArray]) -> IntArray:
    """Return, for each prompt, the first gated tier that keeps it, or else the top tier."""
    return np.argmax([*keep_masks, np.ones_like(keep_masks[0])], axis=0)
