"""The learned signal: a logistic model, evaluated in pure Python so the gate needs no numpy."""

from dataclasses import dataclass
from functools import cached_property
from math import exp, isfinite, sumprod
from typing import ClassVar

from msgspec import Struct

from cascade.comparison.extractor import AnswerExtractor
from cascade.signals.call_policy import DEFAULT_CALL_POLICY, CallPolicy
from cascade.signals.feature_groups import (
    BUCKET_GROUPS,
    FEATURES_VERSION,
    STATISTIC_GROUPS,
    ReplyFeatures,
    list_required_inputs,
)
from cascade.signals.inputs import COMPLETION_TOKENS, SignalInput, build_signal_input
from cascade.signals.word_features import BUCKET_COUNT
lazy from cascade.schemas.observation import Observation
lazy from cascade.schemas.pair import Pair

_MAX_EXPONENT = 700.0  # math.exp overflows above 709


class ModelWeights(Struct, frozen=True):
    """The weights of a logistic model, by feature group. This is a router file's `model`.

    Construction raises `ValueError` unless the weights match the current features.
    """

    features_version: int
    intercept: float
    statistic_weights: dict[str, list[float]]
    bucket_weights: dict[str, list[float]]

    def __post_init__(self) -> None:
        if self.features_version != FEATURES_VERSION:
            raise ValueError(
                f"features_version must be {FEATURES_VERSION}; got {self.features_version}, "
                "which requires another version of Cascade"
            )
        _check_weights(
            self.statistic_weights, {name: group.size for name, group in STATISTIC_GROUPS.items()}
        )
        _check_weights(self.bucket_weights, dict.fromkeys(BUCKET_GROUPS, BUCKET_COUNT))
        if not isfinite(self.intercept):
            raise ValueError(f"intercept must be finite; got {self.intercept}")

    def compute_sum(self, features: ReplyFeatures) -> float:
        """Return the intercept plus the weighted sum of `features`."""
        total = self.intercept
        for name, weights in self.statistic_weights.items():
            total += sumprod(features.get_statistics(name), weights)
        for name, weights in self.bucket_weights.items():
            total += sum(map(weights.__getitem__, features.get_buckets(name)))
        return total


def _check_weights(weights_by_group: dict[str, list[float]], sizes: dict[str, int]) -> None:
    for name, weights in weights_by_group.items():
        if name not in sizes:
            raise ValueError(f"the feature group {name!r} requires a newer version of Cascade")
        if len(weights) != sizes[name] or not isfinite(sum(weights)):
            raise ValueError(f"the feature group {name!r} must have {sizes[name]} finite weights")


@dataclass(frozen=True, repr=False)
class LearnedSignal:
    """Scores a reply with `weights`. `extract` and `compare` define the reply's value.

    With `cost_weights`, which predict the logarithm of the large call's relative cost, the score
    ranks replies by their risk per dollar saved.
    """

    name: ClassVar[str] = "learned"

    weights: ModelWeights
    extract: str | None = None
    compare: str = "exact"
    cost_weights: ModelWeights | None = None
    call_policy: CallPolicy = DEFAULT_CALL_POLICY

    @cached_property
    def extractor(self) -> AnswerExtractor:
        """This is created on first use, so that loading a router file imports no function."""
        return AnswerExtractor(self.extract, self.compare)

    @cached_property
    def required_inputs(self) -> tuple[str, ...]:
        groups = [*self.weights.statistic_weights]
        groups += self.cost_weights.statistic_weights if self.cost_weights else ()
        inputs = list_required_inputs(groups)
        if self.call_policy.token_cap and COMPLETION_TOKENS not in inputs:
            return (*inputs, COMPLETION_TOKENS)
        return inputs

    @property
    def read_inputs(self) -> tuple[str, ...]:
        return self.required_inputs

    def compute_score(self, signal_input: SignalInput) -> float | None:
        """Return None if `call_policy` escalates, or if an input or the value is missing."""
        if (
            self.call_policy.is_pre_routed(signal_input.prompt, signal_input.system_prompt)
            or self.call_policy.reaches_token_cap(signal_input.completion_tokens)
            or signal_input.list_missing_inputs(self.required_inputs)
        ):
            return None
        features = extract_reply_features(signal_input, self.extractor)
        if features is None:
            return None
        risk = convert_to_probability(self.weights.compute_sum(features))
        if self.cost_weights is None:
            return risk
        # This increases with risk / cost, and is between 0 and 1.
        return risk / (risk + exp(min(self.cost_weights.compute_sum(features), _MAX_EXPONENT)))

    def compute_row_score(self, row: Pair | Observation) -> float | None:
        return self.compute_score(
            build_signal_input(row, self.read_inputs, self.call_policy.verifier)
        )


def extract_reply_features(
    signal_input: SignalInput, extractor: AnswerExtractor
) -> ReplyFeatures | None:
    """Return the features of a reply, or None if its extraction fails.

    Without `extract`, a row with no answer has features too, because some files hold only scores.
    """
    extraction = extractor.extract_fields(signal_input.answer)
    if extraction is None and (extractor.extract or signal_input.answer):
        return None
    return ReplyFeatures(signal_input, extraction, extractor)


def convert_to_probability(logit: float) -> float:
    return 1.0 / (1.0 + exp(_MAX_EXPONENT if logit < -_MAX_EXPONENT else -logit))
