"""Choose a gated tier's signal and calls, one option at a time, on the calibration set.

An option is used only if it raises the expected saving by more than its noise. Every score and
prediction that is compared is out of fold. No certificate depends on how good the choice is.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import msgspec
import numpy as np

from cascade.config.fit import FitOptions
from cascade.config.stages import BOTH_STAGES
from cascade.config.targets import Budget, MinAccuracy, Target
from cascade.data.splits import VAL
from cascade.fitting.costs.priced_calls import PricedCalls
from cascade.fitting.dataset import UNKNOWN, UNUSED, FitDataset
from cascade.fitting.savings.cost_prediction import train_cost_model
from cascade.fitting.savings.forecast import ExpectedSaving, SavingForecast
from cascade.fitting.savings.outcome_rates import estimate_outcome_rates
from cascade.fitting.savings.pre_routing import compute_call_gains, iter_pre_routers
from cascade.fitting.scoring.signal_training import (
    MIN_TRAINING_PROMPTS,
    select_training_prompts,
    train_risk_models,
)
from cascade.fitting.scoring.training_features import TrainedModel, TrainingFeatures
from cascade.router.saving_options import OPTION_NAMES, OptionGain, OptionName
from cascade.signals.base import Signal, UncertaintySignal
from cascade.signals.call_policy import DEFAULT_CALL_POLICY, CallPolicy
from cascade.signals.learned import LearnedSignal
from cascade.stats.logistic_regression import compute_sigmoid
from cascade.utils.array_types import BoolArray, FloatArray, IntArray

_MIN_GAIN = 0.005  # of the baseline cost
# The gain that an option needs, in standard errors. A learned score has passed a more precise test
# already: that of its ranking. A verifier needs the most, as it adds a call that can fail.
_MIN_Z_BY_OPTION = frozendict(
    learned_score=0.0, verifier=1.0, cost_ranking=0.5, token_cap=0.5, pre_router=0.5
)
# The best cap depends on which prompts are skipped, and the reverse.
_REVISED_OPTIONS: tuple[OptionName, ...] = ("token_cap", "pre_router")
_UNCAPPED_SHARES = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98)
_MIN_TOKEN_CAP = 16  # OpenAI rejects a lower limit
_MIN_KNOWN_OUTCOME_SHARE = 0.2
_MIN_COUNTED_SHARE = 0.98  # a reply without a token count escalates under a cap


@dataclass(frozen=True, repr=False)
class SignalChoice:
    """A signal, and what the calibration set shows of it.

    Attributes
    ----------
    signal : Signal
    prompts : array of shape (prompt,)
        The calibration prompts on which it was chosen.
    scores : array of shape (prompt,)
        Their out-of-fold scores. NaN where the answer escalates at any threshold.
    is_pre_routed : array of shape (prompt,)
        Out of fold too.
    expected_saving : float
        The share of the baseline cost that the router is expected to save; negative if it costs
        more. NaN if the calibration set is too small, or the target is a budget.
    option_gains : tuple of OptionGain
        The options that were tried, in that order.
    """

    signal: Signal
    prompts: IntArray
    scores: FloatArray
    is_pre_routed: BoolArray
    expected_saving: float = np.nan
    option_gains: tuple[OptionGain, ...] = ()


@dataclass(frozen=True, repr=False)
class _Setting:
    """One combination of options, with arrays by calibration prompt."""

    risk_model: TrainedModel
    is_pre_routed: BoolArray
    cost_model: TrainedModel | None = None
    call_policy: CallPolicy = DEFAULT_CALL_POLICY

    def replace_policy(self, **changes: object) -> _Setting:
        return replace(self, call_policy=msgspec.structs.replace(self.call_policy, **changes))


def choose_signal(dataset: FitDataset, tier: int, options: FitOptions) -> SignalChoice:
    """Return the best signal that `options` permits for the gated `tier`. This reads cal only."""
    return SignalSearch(dataset, tier, options).choose_signal()


def estimate_accuracy_loss_limit(
    dataset: FitDataset, cal_indices: IntArray, target: Target
) -> float:
    """Return the accuracy that `target` allows the cascade to lose against the top tier."""
    if not isinstance(target, MinAccuracy):
        return target.limit
    top_labels = dataset.correct[-1, cal_indices]
    top_accuracy = (top_labels == 1).sum() / max((top_labels != UNKNOWN).sum(), 1)
    return float(top_accuracy - target.value)


def _list_permitted_options(options: FitOptions) -> list[OptionName]:
    names = set(OPTION_NAMES)
    if options.signal == "u":
        names &= {"verifier"}
    if options.stage == BOTH_STAGES or isinstance(options.target, Budget):
        names &= {"learned_score"}
    return [name for name in OPTION_NAMES if name in names]


class SignalSearch:
    """A greedy search over the options, which starts from u if the answers have one."""

    def __init__(self, dataset: FitDataset, tier: int, options: FitOptions) -> None:
        self._dataset, self._tier, self._options = dataset, tier, options
        self._names = _list_permitted_options(options)
        self._prompts = select_training_prompts(dataset, tier)
        verifier_name = options.verifier if "verifier" in self._names else None
        self._features = TrainingFeatures.from_dataset(
            dataset, tier, self._prompts, options.extractor, verifier_name
        )
        self._models = train_risk_models(
            dataset, tier, self._features, is_u_only=options.signal == "u"
        )
        self._priced_calls = PricedCalls(dataset, options)
        self._large_costs = self._priced_calls.call_costs[-1, self._prompts]
        rows = dataset.representative_indices[self._prompts]
        self._token_counts = dataset.tier_pairs[tier].columns.completion_tokens[rows]

    def choose_signal(self, excluded_names: Collection[str] = ()) -> SignalChoice:
        """Return the best signal that uses no option in `excluded_names`."""
        models = self._models
        setting = _Setting(models.learned or models.baseline, np.zeros(len(self._prompts), bool))
        if self._features.usable_count < MIN_TRAINING_PROMPTS or isinstance(
            self._options.target, Budget
        ):
            return self._build_choice(setting)
        if self._options.signal == "auto" and models.is_baseline_u:
            setting = replace(setting, risk_model=models.baseline)
        names = [name for name in self._names if name not in excluded_names]
        gains: dict[OptionName, OptionGain] = {}
        if models.is_baseline_u and not self._has_enough_outcomes():
            setting, names = replace(setting, risk_model=models.baseline), []
            if self._options.verifier:
                gains["verifier"] = OptionGain("verifier", is_used=False, expected_gain=None)
        for name in names:
            setting = self._try_option(name, setting, gains)
        if setting.call_policy.pre_router:
            for name in filter(names.__contains__, _REVISED_OPTIONS):
                setting = self._try_option(name, setting, gains)
        return replace(
            self._build_choice(setting),
            expected_saving=self._estimate_saving(setting).value,
            option_gains=tuple(gains.values()),
        )

    def _has_enough_outcomes(self) -> bool:
        """Return whether enough prompts agree or have a label, which free-form answers seldom do.

        Otherwise nearly every prompt counts as a loss, so a model or an option would fit noise.
        """
        dataset, prompts = self._dataset, self._prompts
        is_labelled = dataset.get_labelled_mask()[prompts]
        is_known = dataset.answers_equal[self._tier, -1, prompts] | is_labelled
        return bool(is_known[self._features.is_usable].mean() >= _MIN_KNOWN_OUTCOME_SHARE)

    def _try_option(
        self, name: OptionName, setting: _Setting, gains: dict[OptionName, OptionGain]
    ) -> _Setting:
        """Return `setting` with the best value of the option if that pays, and update `gains`."""
        trials = [
            (self._estimate_saving(item), item) for item in self._iter_settings(name, setting)
        ]
        if not trials:
            if name == "verifier" and self._options.verifier:
                gains[name] = OptionGain(name, is_used=False, expected_gain=None)
            return setting
        saving = self._estimate_saving(setting)
        best_saving, best_setting = max(trials, key=lambda trial: trial[0].value)
        gain = best_saving.value - saving.value
        if (previous := gains.get(name)) and previous.is_used:
            gains[name] = OptionGain(name, True, (previous.expected_gain or 0) + max(gain, 0))
            return best_setting if gain > 0 else setting
        min_gain = max(_MIN_GAIN, _MIN_Z_BY_OPTION[name] * best_saving.compute_gain_error(saving))
        if name == "cost_ranking" and setting.risk_model is not self._models.baseline:
            min_gain = 0.0  # it changes no call, and the gate computes its features already
        gains[name] = OptionGain(name, gain > min_gain, gain)
        return best_setting if gain > min_gain else setting

    def _iter_settings(self, name: OptionName, setting: _Setting) -> Iterator[_Setting]:
        """Yield `setting` with each value of the option `name` that is worth a forecast."""
        method_by_name: dict[OptionName, Callable[[_Setting], Iterator[_Setting]]] = {
            "learned_score": self._iter_learned_settings,
            "verifier": self._iter_verifier_settings,
            "cost_ranking": self._iter_cost_settings,
            "token_cap": self._iter_capped_settings,
            "pre_router": self._iter_pre_routed_settings,
        }
        return method_by_name[name](setting)

    @cached_property
    def _forecast(self) -> SavingForecast:
        dataset, models = self._dataset, self._models
        risk_models = (models.baseline, models.learned, models.verified)
        predictors = [model.out_of_fold_values for model in risk_models if model]
        log_counts = np.log1p(self._token_counts)
        predictors += [
            log_counts,
            log_counts**2,
            np.log1p(self._large_costs / self._large_costs.mean()),
        ]
        rates = estimate_outcome_rates(
            dataset, self._tier, self._prompts, predictors, self._features.verifier_agreement
        )
        limit = estimate_accuracy_loss_limit(dataset, self._prompts, self._options.target)
        val_count = int(np.isin(dataset.split, (VAL, UNUSED)).sum()) + dataset.withheld_val_count
        return SavingForecast(rates, self._large_costs, limit, val_count)

    def _estimate_saving(self, setting: _Setting) -> ExpectedSaving:
        return self._forecast.estimate_saving(
            self._compute_scores(setting), self._compute_costs(setting), setting.is_pre_routed
        )

    def _compute_scores(self, setting: _Setting) -> FloatArray:
        """Return the out-of-fold `LearnedSignal.compute_score`, as if no prompt were skipped."""
        scores = compute_sigmoid(setting.risk_model.out_of_fold_values)
        if setting.cost_model:
            scores /= scores + np.exp(setting.cost_model.out_of_fold_values)
        if token_cap := setting.call_policy.token_cap:
            scores[~(self._token_counts < token_cap)] = np.nan
        return scores

    def _compute_costs(self, setting: _Setting) -> FloatArray:
        """Return what each prompt pays before the top tier, unless it is skipped."""
        costs = self._priced_calls.compute_tier_costs(self._tier, setting.call_policy.token_cap)
        if setting.call_policy.verifier:
            costs = costs + self._priced_calls.verifier_costs
        return costs[self._prompts]

    def _iter_learned_settings(self, setting: _Setting) -> Iterator[_Setting]:
        if (model := self._models.learned) and model is not setting.risk_model:
            yield replace(setting, risk_model=model)

    def _iter_verifier_settings(self, setting: _Setting) -> Iterator[_Setting]:
        if model := self._models.verified:
            yield replace(setting, risk_model=model).replace_policy(
                verifier=self._features.verifier
            )

    def _iter_cost_settings(self, setting: _Setting) -> Iterator[_Setting]:
        design = self._models.get_design(setting.risk_model)
        if design and (cost_model := train_cost_model(design, self._large_costs)):
            yield replace(setting, cost_model=cost_model)

    def _iter_capped_settings(self, setting: _Setting) -> Iterator[_Setting]:
        counts = np.sort(self._token_counts[self._token_counts > 0])
        if len(counts) >= _MIN_COUNTED_SHARE * len(self._prompts):
            caps = {int(counts[int(share * len(counts))]) + 1 for share in _UNCAPPED_SHARES}
            for token_cap in sorted(cap for cap in caps if _MIN_TOKEN_CAP <= cap < counts[-1]):
                yield setting.replace_policy(token_cap=token_cap)

    def _iter_pre_routed_settings(self, setting: _Setting) -> Iterator[_Setting]:
        costs = self._compute_costs(setting)
        if costs.sum() > _MIN_GAIN * self._large_costs.sum():  # all that skipping could save
            call_gains = compute_call_gains(self._forecast, self._estimate_saving(setting), costs)
            for pre_router, is_skipped in iter_pre_routers(self._features, call_gains):
                yield replace(setting, is_pre_routed=is_skipped).replace_policy(
                    pre_router=pre_router
                )

    def _build_choice(self, setting: _Setting) -> SignalChoice:
        models, extractor = self._models, self._options.extractor
        is_plain_u = (
            models.is_baseline_u
            and setting.risk_model is models.baseline
            and (setting.cost_model, setting.call_policy) == (None, DEFAULT_CALL_POLICY)
        )
        if is_plain_u and self._options.signal != "learned":
            scores = self._dataset.u[self._tier, self._prompts]
            return SignalChoice(UncertaintySignal(), self._prompts, scores, setting.is_pre_routed)
        signal = LearnedSignal(
            setting.risk_model.weights,
            extractor.extract,
            extractor.compare,
            setting.cost_model.weights if setting.cost_model else None,
            setting.call_policy,
        )
        scores = np.where(setting.is_pre_routed, np.nan, self._compute_scores(setting))
        return SignalChoice(signal, self._prompts, scores, setting.is_pre_routed)
