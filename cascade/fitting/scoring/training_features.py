"""The features of the calibration prompts, as matrices from which models are trained."""

from array import array
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace
lazy from scipy.sparse import csr_array

from cascade.comparison.extractor import AnswerExtractor
from cascade.fitting.dataset import FitDataset
from cascade.router.scope import MAX_VARIANT_COUNT
from cascade.schemas.pair import CandidateAnswer
from cascade.schemas.row_details import decode_candidate_answers
from cascade.signals.call_policy import PROMPT_STATISTIC_COUNT, Verifier, compute_prompt_statistics
from cascade.signals.feature_groups import (
    AGREEMENT_INDEX,
    BUCKET_GROUPS,
    FEATURES_VERSION,
    STATISTIC_GROUPS,
    VERIFIER,
    list_usable_groups,
)
from cascade.signals.inputs import OPTIONAL_INPUTS, build_signal_input
from cascade.signals.learned import ModelWeights, extract_reply_features
from cascade.signals.word_features import BUCKET_COUNT, hash_request
from cascade.stats.linear_models import FeatureMatrix, LinearModel
from cascade.stats.logistic_regression import build_indicator_matrix, join_columns
from cascade.utils.array_types import BoolArray, FloatArray, IntArray

type _SparseMatrix = csr_array  # a dataclass evaluates its annotations, which would import scipy

BUCKET_WEIGHT_DECIMALS = 5  # keeps the router file small
# A reply that lacks a group's input escalates. A group that almost every reply has is always used.
# One that at least half have is used if that outweighs the replies that it loses.
_MIN_GROUP_SHARES = (0.98, 0.5)
_MIN_STANDARD_DEVIATION = 1e-9


class TrainedModel(NamedTuple):
    """Weights, and each prompt's weighted sum under weights that were not fitted on it.

    A value is NaN if the prompt's reply lacks an input that the weights require.
    """

    weights: ModelWeights
    out_of_fold_values: FloatArray


@dataclass(frozen=True, repr=False)
class TrainingFeatures:
    """The features of `prompts`, with one row per prompt. No text is kept.

    Attributes
    ----------
    prompts : array of shape (prompt,)
    is_usable : array of shape (prompt,)
        Whether the reply can be kept, and the top tier has an answer to compare it with.
    statistics, buckets : dict
        The reply's features by group name. A row of `statistics` is NaN if the reply is not usable
        or lacks an input of that group.
    prompt_statistics, prompt_buckets : array
        The features of the request alone, for the pre-router.
    verifier : Verifier or None
        The model and the settings of the answers in the verifier's group.
    """

    prompts: IntArray
    is_usable: BoolArray
    statistics: dict[str, FloatArray]
    buckets: dict[str, _SparseMatrix]
    prompt_statistics: FloatArray
    prompt_buckets: _SparseMatrix
    verifier: Verifier | None

    @classmethod
    def from_dataset(
        cls,
        dataset: FitDataset,
        tier: int,
        prompts: IntArray,
        extractor: AnswerExtractor,
        verifier_name: str | None = None,
    ) -> Self:
        """Compute the features in one pass over the rows."""
        count = len(prompts)
        is_usable = (dataset.is_eligible[tier] & ~dataset.answer_missing[-1])[prompts]
        statistics = {
            name: np.full((count, group.size), np.nan) for name, group in STATISTIC_GROUPS.items()
        }
        buckets = {name: [array("H")] * count for name in BUCKET_GROUPS}
        prompt_statistics = np.empty((count, PROMPT_STATISTIC_COUNT))
        prompt_buckets = [array("H")] * count
        any_verifier = Verifier(name=verifier_name) if verifier_name else None
        verifier_calls: list[CandidateAnswer] = []
        position_by_prompt = {prompt: position for position, prompt in enumerate(prompts.tolist())}
        for prompt, row in dataset.iter_pairs(tier, prompts):
            position = position_by_prompt[prompt]
            texts = row.prompt or "", row.system_prompt or ""
            prompt_statistics[position] = compute_prompt_statistics(*texts)
            prompt_buckets[position] = array("H", sorted(hash_request(*texts)))
            if not is_usable[position]:
                continue
            signal_input = build_signal_input(row, OPTIONAL_INPUTS, any_verifier)
            if (features := extract_reply_features(signal_input, extractor)) is None:
                is_usable[position] = False
                continue
            if verifier_name and signal_input.verifier_answer is not None:
                call = decode_candidate_answers(row)[verifier_name]
                verifier_calls.append(replace(call, answer=None))
            missing_inputs = signal_input.list_missing_inputs(OPTIONAL_INPUTS)
            for name in list_usable_groups(tuple(missing_inputs)):
                statistics[name][position] = features.get_statistics(name)
            for name in BUCKET_GROUPS:
                buckets[name][position] = array("H", sorted(features.get_buckets(name)))
        return cls(
            prompts,
            is_usable,
            statistics,
            {name: build_indicator_matrix(rows, BUCKET_COUNT) for name, rows in buckets.items()},
            prompt_statistics,
            build_indicator_matrix(prompt_buckets, BUCKET_COUNT),
            _describe_verifier(verifier_name, verifier_calls) if verifier_name else None,
        )

    @property
    def usable_count(self) -> int:
        return int(self.is_usable.sum())

    @property
    def verifier_agreement(self) -> FloatArray:
        """1 where the verifier agrees with the small model, 0 where it does not, or else NaN."""
        return self.statistics[VERIFIER][:, AGREEMENT_INDEX]

    def get_row_mask(self, group_names: Sequence[str]) -> BoolArray:
        """Return which rows have all of the statistic groups `group_names`."""
        masks = [np.isfinite(self.statistics[name]).all(axis=1) for name in group_names]
        return np.asarray(np.all(masks, axis=0))

    def list_group_sets(self) -> list[tuple[str, ...]]:
        """Return the distinct sets of statistic groups, without the verifier's, worth a model."""
        counts = {name: self.get_row_mask([name]).sum() for name in self.statistics}
        del counts[VERIFIER]
        group_sets = (
            tuple(name for name, count in counts.items() if count >= share * self.usable_count)
            for share in _MIN_GROUP_SHARES
        )
        return list(dict.fromkeys(group_sets))


def _describe_verifier(name: str, calls: Sequence[CandidateAnswer]) -> Verifier:
    """Return the model of `calls`, which all have the same, and their most frequent settings."""
    settings_counts = Counter(
        tuple(sorted(call.request_settings.items()))
        for call in calls
        if call.request_settings is not None
    )
    limits = {call.max_tokens for call in calls}
    return Verifier(
        name=name,
        model=calls[0].model_id if calls else None,
        settings=tuple(map(dict, sorted(dict(settings_counts.most_common(MAX_VARIANT_COUNT))))),
        max_tokens=None if None in limits else max(filter(None, limits), default=None),
    )


class Standardizer:
    """Scales the columns of `statistics` to mean 0 and variance 1."""

    def __init__(self, statistics: FloatArray) -> None:
        self._means, self._scales = statistics.mean(axis=0), statistics.std(axis=0)
        self._scales[self._scales < _MIN_STANDARD_DEVIATION] = np.inf  # the weight becomes 0
        self.standardized = (statistics - self._means) / self._scales

    def convert_to_raw(self, model: LinearModel) -> LinearModel:
        """Return `model`, whose first columns are the standardized ones, for the raw columns."""
        weights, count = model.weights.copy(), len(self._means)
        weights[:count] /= self._scales
        return LinearModel(float(model.intercept - weights[:count] @ self._means), weights)


class DesignMatrix:
    """The rows of `features` that have the groups `group_names`, with standardized statistics."""

    def __init__(self, features: TrainingFeatures, group_names: Sequence[str]) -> None:
        self.row_mask = features.get_row_mask(group_names)
        self.group_names = group_names
        self._standardizer = Standardizer(
            np.hstack([features.statistics[name][self.row_mask] for name in group_names])
        )
        # The solver's time grows with the number of columns, so unused buckets get none.
        self._used_buckets: dict[str, IntArray] = {}
        self._indicators: dict[str, csr_array] = {}
        for name, matrix in features.buckets.items():
            rows = matrix[self.row_mask]
            self._used_buckets[name] = np.unique(rows.indices)
            self._indicators[name] = rows[:, self._used_buckets[name]]

    def count_active_buckets(self, bucket_group: str) -> float:
        """Return the mean number of buckets of a row."""
        return float(self._indicators[bucket_group].nnz / self.row_mask.sum())

    def build_columns(self, bucket_groups: Sequence[str]) -> FeatureMatrix:
        """Return the statistics, followed by the indicators of `bucket_groups`."""
        indicators = [self._indicators[name] for name in bucket_groups]
        return join_columns(self._standardizer.standardized, indicators)

    def build_penalties(
        self, bucket_groups: Sequence[str], statistic_penalty: float, bucket_penalty: float
    ) -> FloatArray:
        """Return the L2 penalty of each column of `build_columns(bucket_groups)`."""
        bucket_count = sum(len(self._used_buckets[name]) for name in bucket_groups)
        counts = self._standardizer.standardized.shape[1], bucket_count
        return np.repeat([statistic_penalty, bucket_penalty], counts)

    def convert_to_weights(self, model: LinearModel, bucket_groups: Sequence[str]) -> ModelWeights:
        """Return a model of `build_columns(bucket_groups)` as weights of the raw features."""
        model = self._standardizer.convert_to_raw(model)
        sizes = [STATISTIC_GROUPS[name].size for name in self.group_names]
        sizes += [len(self._used_buckets[name]) for name in bucket_groups]
        parts = iter(np.split(model.weights, np.cumsum(sizes)))
        statistic_weights = {name: next(parts).tolist() for name in self.group_names}
        bucket_weights = {}
        for name in bucket_groups:
            all_weights = np.zeros(BUCKET_COUNT)
            all_weights[self._used_buckets[name]] = next(parts).round(BUCKET_WEIGHT_DECIMALS)
            bucket_weights[name] = all_weights.tolist()
        return ModelWeights(FEATURES_VERSION, model.intercept, statistic_weights, bucket_weights)
