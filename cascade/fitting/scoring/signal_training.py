"""Train, on the calibration set, models that give the answers likely to lose a high score."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from cascade.data.splits import CAL
from cascade.fitting.dataset import FitDataset
from cascade.fitting.scoring.training_features import DesignMatrix, TrainedModel, TrainingFeatures
from cascade.signals.feature_groups import FEATURES_VERSION, VALUE_BY_WORD, VERIFIER, WORDS
from cascade.signals.learned import ModelWeights
from cascade.stats.linear_models import FeatureMatrix, predict_out_of_fold
from cascade.stats.logistic_regression import fit_dense_logistic, fit_logistic
from cascade.utils.array_types import BoolArray, FloatArray, IntArray

MAX_TRAINING_PROMPTS = 20_000
MIN_TRAINING_PROMPTS = 50
# The time to compute features grows with the replies' length. Long replies are scored mostly by a
# few dozen statistics, whose weights need fewer prompts than those of words.
_MAX_TRAINING_CHARACTERS = 4_000_000
_MAX_LONG_REPLY_PROMPTS = 2000
_LENGTH_SAMPLE_SIZE = 100
_MIN_HARMLESS_SHARE = 0.05  # of the differing answers
_MIN_LOG_U_WEIGHT = 0.05  # keeps the order of u, however little it predicts
_CONSTANT_WEIGHTS = ModelWeights(FEATURES_VERSION, 0.0, {}, {})


@dataclass(frozen=True)
class _Hyperparameters:
    """The starting point of the search. A penalty is an L2 penalty on each weight."""

    target_index: int = 0
    statistic_penalty: float = 3.0
    bucket_groups: tuple[str, ...] = (WORDS,)
    bucket_penalty: float = 1.0


# The values that the search tries, one hyperparameter at a time. A full grid would take several
# times as long, and the labelling widget waits for it.
_ALTERNATIVES: frozendict[str, Sequence[Any]] = frozendict(
    statistic_penalty=(30.0,),
    bucket_penalty=(4.0, 0.25),
    bucket_groups=((), (WORDS, VALUE_BY_WORD)),
)


@dataclass(frozen=True, repr=False)
class RiskModels:
    """Logistic models of a loss, and the features on which they were trained.

    Attributes
    ----------
    baseline : TrainedModel
        It ranks the answers as u does. If none has a u, it is constant.
    learned : TrainedModel or None
        None unless it ranks better than u by more than one standard error.
    verified : TrainedModel or None
        It also reads the verifier's answer. None if there are too few of those.
    """

    baseline: TrainedModel
    learned: TrainedModel | None = None
    verified: TrainedModel | None = None
    design: DesignMatrix | None = None
    verified_design: DesignMatrix | None = None

    @property
    def is_baseline_u(self) -> bool:
        return self.baseline.weights is not _CONSTANT_WEIGHTS

    def get_design(self, model: TrainedModel) -> DesignMatrix | None:
        """Return the features that the gate has at hand if it uses `model`."""
        return self.verified_design if model is self.verified else self.design


def select_training_prompts(dataset: FitDataset, tier: int) -> IntArray:
    """Return the first calibration prompts, which are a random sample, as many as are worth it."""
    prompts = dataset.get_split_indices(CAL)[:MAX_TRAINING_PROMPTS]
    sample = prompts[:_LENGTH_SAMPLE_SIZE]
    character_count = sum(len(row.answer or "") for _, row in dataset.iter_pairs(tier, sample))
    count = _MAX_TRAINING_CHARACTERS * len(sample) // max(character_count, 1)
    return prompts[: max(count, _MAX_LONG_REPLY_PROMPTS)]


def train_risk_models(
    dataset: FitDataset, tier: int, features: TrainingFeatures, *, is_u_only: bool = False
) -> RiskModels:
    """Return the models that rank the losses of the gated `tier` best out of fold.

    With `is_u_only`, a model reads nothing of the small model's reply but u and its value.
    """
    losses = dataset.compute_accuracy_losses(features.prompts)[tier].astype(np.float64)
    answers_equal = dataset.answers_equal[tier, -1, features.prompts]
    trainer = _Trainer(losses, answers_equal, features.is_usable)
    models = RiskModels(_train_baseline(features, trainer.targets[-1]))
    group_names: Sequence[str] = ("u",)
    parameters = _Hyperparameters(len(trainer.targets) - 1, bucket_groups=())
    designs = [
        DesignMatrix(features, names)
        for names in ([] if is_u_only else features.list_group_sets())
        if features.get_row_mask(names).sum() >= MIN_TRAINING_PROMPTS
    ]
    if designs:
        design, parameters = min(
            ((design, trainer.search_hyperparameters(design)) for design in designs),
            key=lambda trial: trainer.compute_trial_loss(*trial),
        )
        model, group_names = trainer.train_model(design, parameters), design.group_names
        gains = trainer.compute_ranking_losses(models.baseline.out_of_fold_values)
        gains -= trainer.compute_ranking_losses(model.out_of_fold_values)
        is_better = not models.is_baseline_u or gains.sum() > np.sqrt(len(gains)) * gains.std()
        models = replace(models, learned=model if is_better else None, design=design)
    group_names = (*group_names, VERIFIER)
    if features.get_row_mask(group_names).sum() < MIN_TRAINING_PROMPTS:
        return models
    design = DesignMatrix(features, group_names)
    return replace(models, verified=trainer.train_model(design, parameters), verified_design=design)


def _train_baseline(features: TrainingFeatures, targets: FloatArray) -> TrainedModel:
    """Return a model on log(u). Its two weights overfit too little to need folds."""
    log_u = features.statistics["u"][:, 1]
    has_u = ~np.isnan(log_u)
    if not has_u.any():
        return TrainedModel(_CONSTANT_WEIGHTS, np.where(features.is_usable, 0.0, np.nan))
    model = fit_dense_logistic(log_u[has_u, None], targets[has_u], penalty=1.0)
    weight = max(float(model.weights[0]), _MIN_LOG_U_WEIGHT)
    weights = ModelWeights(FEATURES_VERSION, model.intercept, {"u": [0.0, weight]}, {})
    return TrainedModel(weights, model.intercept + weight * log_u)


class _Trainer:
    """Trains models for prompts that are in random order, and compares their rankings."""

    def __init__(self, losses: FloatArray, answers_equal: BoolArray, is_usable: BoolArray) -> None:
        self._is_usable = is_usable
        self._losses = losses[is_usable]
        # The binary targets to try: "the answers differ", and "keeping the answer loses". The
        # second is omitted unless labels show that enough of the differing answers do not lose.
        is_different, is_loss = (~answers_equal).astype(np.float64), losses.clip(0)
        harmless_count = (is_different != is_loss)[is_usable].sum()
        self.targets = [is_different]
        if harmless_count >= _MIN_HARMLESS_SHARE * is_different[is_usable].sum() > 0:
            self.targets.append(is_loss)
        self._predict_logits = cache(self._compute_logits)

    def search_hyperparameters(self, design: DesignMatrix) -> _Hyperparameters:
        best = _Hyperparameters()
        for name, values in {"target_index": range(len(self.targets)), **_ALTERNATIVES}.items():
            best = min(
                [best, *(replace(best, **{name: value}) for value in values)],
                key=lambda trial: self.compute_trial_loss(design, trial),
            )
        return best

    def compute_trial_loss(self, design: DesignMatrix, parameters: _Hyperparameters) -> float:
        return float(self.compute_ranking_losses(self._predict_logits(design, parameters)).sum())

    def train_model(self, design: DesignMatrix, parameters: _Hyperparameters) -> TrainedModel:
        model = fit_logistic(*self._build_problem(design, parameters))
        weights = design.convert_to_weights(model, parameters.bucket_groups)
        return TrainedModel(weights, self._predict_logits(design, parameters))

    def compute_ranking_losses(self, scores: FloatArray) -> FloatArray:
        """Return each loss weighted by how early a rising threshold would keep it.

        Lower is better. An answer without a score ranks last. It counts as a loss, because it can
        never be kept.
        """
        scores = scores[self._is_usable]
        sorted_scores = np.sort(scores)
        lowest_ranks = np.searchsorted(sorted_scores, scores)
        highest_ranks = np.searchsorted(sorted_scores, scores, "right")
        mid_ranks = (lowest_ranks + highest_ranks) / 2
        return np.where(np.isnan(scores), 1.0, self._losses) * (1 - mid_ranks / len(scores)) ** 2

    def _compute_logits(self, design: DesignMatrix, parameters: _Hyperparameters) -> FloatArray:
        logits = np.full(len(design.row_mask), np.nan)
        problem = self._build_problem(design, parameters)
        logits[design.row_mask] = predict_out_of_fold(fit_logistic, *problem)
        return logits

    def _build_problem(
        self, design: DesignMatrix, parameters: _Hyperparameters
    ) -> tuple[FeatureMatrix, FloatArray, FloatArray]:
        """Return the features, the targets and the penalties."""
        groups = parameters.bucket_groups
        return (
            design.build_columns(groups),
            self.targets[parameters.target_index][design.row_mask],
            design.build_penalties(groups, parameters.statistic_penalty, parameters.bucket_penalty),
        )
