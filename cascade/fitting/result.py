"""The result of a fit: its routers and their metrics."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from cascade.config.fit import FitOptions
from cascade.config.loader import ProjectConfig
from cascade.data.labels.policy import CHECKER_SOURCE, REFERENCE_SOURCE
from cascade.data.splits import TEST, VAL
from cascade.errors import UsageError
from cascade.fitting.cost_model import CostModel
from cascade.fitting.costs.call_plan import CallPlan
from cascade.fitting.costs.priced_calls import PricedCalls
from cascade.fitting.dataset import FitDataset
from cascade.fitting.decision_rule import DecisionRule, select_serving_tiers
from cascade.fitting.metrics import (
    EvaluationMetrics,
    RequestMetrics,
    RoutedDataset,
    ValidationMetrics,
)
from cascade.fitting.output.persistence import (
    FitOutput,
    write_fit_files,
    write_snapshot,
)
from cascade.fitting.output.profile import build_traffic_profile
from cascade.fitting.output.provenance import Provenance
from cascade.fitting.output.router_builder import build_routers, is_ucci_readable
from cascade.fitting.output.summary import FitSummary
from cascade.fitting.preprocessing.ucci_replay import replay_ucci_reader
from cascade.fitting.threshold_sweep import DROPPED
from cascade.io.files import PathLike
from cascade.router.model import Router
from cascade.router.profile import TrafficProfile
from cascade.router.saving_options import OptionGain
from cascade.stats.isotonic import CalibrationCurve
from cascade.utils.array_types import FloatArray, IntArray
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.summary import SummaryMixin


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FitResult(SummaryMixin):
    """The fitted routers, the data on which they were fitted, and their metrics.

    Attributes
    ----------
    options : FitOptions
    dataset : FitDataset
    scores : array of shape (gated tier, prompt)
    decision_rules : list of DecisionRule
        One per gated tier.
    call_plans : tuple of CallPlan
        As in `CandidateThresholds`.
    option_gains : tuple of OptionGain
        What each option for a larger saving was expected to contribute, on the calibration set.
    recommendations : tuple of Diagnostic
        Which further labels or pairs would certify more.
    diagnostics : tuple of Diagnostic
        Those of the dataset, followed by those of the fit.
    provenance : Provenance
        The data, models, time and router files of the fit.
    input_paths : tuple of path-like
        The files that `export` must not overwrite.
    u_result : FitResult or None
        The certified router on u, if there is one and UCCI's readers refuse this result's routers.
    is_companion : bool
        Whether this is the `u_result` of another result.
    """

    options: FitOptions
    dataset: FitDataset
    scores: FloatArray
    decision_rules: list[DecisionRule]
    call_plans: tuple[CallPlan, ...] = ()
    option_gains: tuple[OptionGain, ...] = ()
    recommendations: tuple[Diagnostic, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    provenance: Provenance
    input_paths: tuple[PathLike, ...] = ()
    u_result: FitResult | None = None
    is_companion: bool = False

    @cached_property
    def routers(self) -> list[Router]:
        """One router per gated tier, as `export` writes them."""
        return build_routers(*self._build_output(), write_snapshot(self.dataset, []))

    @cached_property
    def profile(self) -> TrafficProfile:
        """The figures with which the monitor compares live traffic."""
        return build_traffic_profile(
            self.summary, self._routed_dataset, self.priced_calls, self.scores
        )

    def _build_output(self) -> FitOutput:
        return FitOutput(self.summary, self.dataset, self.profile)

    @property
    def router(self) -> Router:
        """The router of a fit with one gated tier."""
        if len(self.decision_rules) > 1:
            raise UsageError("A fit with stage='both' has two routers. Use `routers`.")
        return self.routers[0]

    def export(self, path: PathLike, *, config: ProjectConfig | None = None) -> list[Path]:
        """Write each router file with its sidecar and its snapshot: all files, or none.

        The routers of `u_result` are written too, with "-u" appended to each file's stem. If
        there are none, such a file of an earlier fit becomes a router that escalates every request.
        The new files and those that they replace are kept for `cascade router rollback`.

        Parameters
        ----------
        path : path-like
            The router file. With stage "both", the config's two router files are written if `path`
            is one of them; otherwise "-fast" and "-strong" are appended to its stem.
        config : ProjectConfig, optional
            The default is the `inference.toml` nearest to the working directory or to `path`.

        Returns
        -------
        list of Path
            The router file of each gated tier.

        Raises
        ------
        InputError
            If a file cannot be written, is an input of the fit, or is not a router file,
            or if a fit on the demo's data would replace a user's router or be served.
        """
        main, u_result = self._build_output(), self.u_result
        companion = u_result._build_output() if u_result else None
        router_paths, companion_paths = write_fit_files(
            Path(path),
            main,
            companion,
            self.input_paths,
            build_fallback=self._build_escalating_companion,
            config=config,
        )
        has_u_router = u_result or (
            self.summary.is_certified
            and is_ucci_readable(self.decision_rules, self.dataset, self.options)
        )
        self.provenance.disabled_paths = () if has_u_router else companion_paths
        if u_result:
            u_result.provenance.router_paths = companion_paths
        self.provenance.router_paths = router_paths
        return router_paths

    def _build_escalating_companion(self) -> FitOutput:
        """Return routers on u that keep no answer, which meet any accuracy target."""
        dataset = replay_ucci_reader(self.dataset)
        rule = DecisionRule(
            CalibrationCurve(np.array([0.0, 1.0]), np.ones(2)), DROPPED, score_threshold=DROPPED
        )
        result = FitResult(
            options=self.options.convert_to_plain_u(),
            dataset=dataset,
            scores=dataset.u,
            decision_rules=[rule] * len(self.decision_rules),
            provenance=replace(self.provenance),
            is_companion=True,
        )
        return result._build_output()

    @cached_property
    def priced_calls(self) -> PricedCalls:
        """The cost of each whole call, and the prices behind it."""
        return PricedCalls(self.dataset, self.options)

    @cached_property
    def cost_model(self) -> CostModel:
        """The costs of all prompts as the routers call the tiers."""
        return self.priced_calls.build_cost_model(self.call_plans)

    @cached_property
    def serving_tiers(self) -> IntArray:
        """The tier that serves each prompt of the dataset."""
        return select_serving_tiers(self.decision_rules, self.scores)

    @cached_property
    def _routed_dataset(self) -> RoutedDataset:
        is_dropped = [rule.is_dropped for rule in self.decision_rules]
        serving_costs = self.cost_model.compute_serving_costs(is_dropped)
        return RoutedDataset(self.dataset, self.serving_tiers, serving_costs, self.cost_model)

    def compute_metrics(self, prompts: IntArray) -> EvaluationMetrics:
        """Return the metrics on the prompts of the dataset with the indices `prompts`."""
        return self._routed_dataset.compute_evaluation_metrics(prompts)

    @cached_property
    def test(self) -> EvaluationMetrics:
        """The metrics on the test set."""
        return self.compute_metrics(self.dataset.get_split_indices(TEST))

    @cached_property
    def validation(self) -> ValidationMetrics:
        """The metrics on the validation set."""
        return self._routed_dataset.compute_validation_metrics(self.dataset.get_split_indices(VAL))

    @property
    def kept_share(self) -> float:
        """The share of distinct validation prompts that do not reach the top tier."""
        return self.validation.kept_share

    @property
    def saving(self) -> float:
        """The saving on the distinct validation prompts."""
        return self.validation.saving

    @property
    def _has_repeated_prompts(self) -> bool:
        return bool(self.dataset.request_counts.max() > 1)

    @cached_property
    def by_request(self) -> RequestMetrics:
        """The kept share and the saving with every repeat of a prompt counted."""
        if self._has_repeated_prompts:
            return self._routed_dataset.compute_request_metrics()
        return RequestMetrics(self.kept_share, self.saving)

    @cached_property
    def summary(self) -> FitSummary:
        return FitSummary(
            options=self.options,
            decision_rules=self.decision_rules,
            option_gains=self.option_gains,
            mean_costs=self.priced_calls.mean_costs,
            is_in_dollars=self.priced_calls.is_in_dollars,
            validation=self.validation,
            by_request=self.by_request,
            test=self.test,
            has_repeated_prompts=self._has_repeated_prompts,
            has_reference_labels=REFERENCE_SOURCE in self.dataset.label_sources,
            recommendations=self.recommendations,
            diagnostics=self.diagnostics,
            provenance=self.provenance,
            has_checker_labels=CHECKER_SOURCE in self.dataset.label_sources,
            is_companion=self.is_companion,
            u_summary=self.u_result.summary if self.u_result else None,
        )

    def headline(self) -> str:
        """Return one sentence with the kept share, the saving and the guarantee."""
        return self.summary.format_headline()

    def verdict(self) -> str:
        """Return the headline, followed by whether the test set agrees with it."""
        return self.summary.format_verdict()

    def details(self) -> Iterator[str]:
        """Yield the recommendations and the diagnostics as sentences."""
        yield from self.summary.list_details()

    def format_lines(self) -> Iterator[str]:
        yield self.verdict()
        yield from self.details()

    def to_dict(self) -> dict[str, Any]:
        """Return the output of `cascade fit --json`."""
        return self.summary.to_dict()
