"""The learned signal of router files that Cascade 0.1.0 wrote. No fit trains it."""

from math import isfinite
from operator import mul
from typing import ClassVar

from msgspec import Struct

from cascade.signals.call_policy import DEFAULT_CALL_POLICY, CallPolicy
from cascade.signals.features import FEATURES_VERSION, STATISTIC_COUNT, extract_features
from cascade.signals.inputs import TOP2_LOGPROBS, SignalInput, U, build_signal_input
from cascade.signals.learned import convert_to_probability
from cascade.signals.word_features import BUCKET_COUNT
lazy from cascade.schemas.observation import Observation
lazy from cascade.schemas.pair import Pair


class LearnedSignalV1(Struct, frozen=True):
    """The weights of a logistic model. Field names are the keys of a router file's `model`.

    Construction raises `ValueError` unless the weights match the version-1 features.
    """

    name: ClassVar[str] = "learned"
    call_policy: ClassVar[CallPolicy] = DEFAULT_CALL_POLICY
    required_inputs: ClassVar[tuple[str, ...]] = (U,)
    read_inputs: ClassVar[tuple[str, ...]] = (U, TOP2_LOGPROBS)

    features_version: int
    intercept: float
    statistic_weights: list[float]
    word_weights: list[float]  # indexed by bucket; empty if the model uses no text features

    def __post_init__(self) -> None:
        if self.features_version != FEATURES_VERSION:
            raise ValueError(
                f"features_version must be {FEATURES_VERSION}; got {self.features_version}, "
                "which requires a newer version of Cascade"
            )
        if len(self.statistic_weights) != STATISTIC_COUNT:
            raise ValueError(
                f"statistic_weights must have {STATISTIC_COUNT} values; "
                f"got {len(self.statistic_weights)}"
            )
        if len(self.word_weights) not in (0, BUCKET_COUNT):
            raise ValueError(
                f"word_weights must have 0 or {BUCKET_COUNT} values; got {len(self.word_weights)}"
            )
        if not isfinite(self.intercept + sum(self.statistic_weights + self.word_weights)):
            raise ValueError("intercept, statistic_weights and word_weights must be finite")

    def compute_score(self, signal_input: SignalInput) -> float | None:
        """Return the model's probability for the answer, or None if it has no u."""
        if signal_input.u is None:
            return None
        statistics, buckets = extract_features(signal_input)
        # sum(map(...)) runs these loops in C, which matters on the request path.
        logit: float = self.intercept + sum(
            map(mul, statistics, self.statistic_weights, strict=True)
        )
        if self.word_weights:
            logit += sum(map(self.word_weights.__getitem__, buckets))
        return convert_to_probability(logit)

    def compute_row_score(self, row: Pair | Observation) -> float | None:
        """Return the score of a stored answer, or None if it has no u."""
        if row.u is None:
            return None
        return self.compute_score(build_signal_input(row, self.read_inputs))
