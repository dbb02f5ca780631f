"""`monitor`: test whether a router's guarantee still holds on the traffic logged since its fit."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from cascade.config.applications import DEFAULT_APPLICATION
from cascade.config.loader import ProjectConfig, load_optional_config
from cascade.config.stages import build_candidate_stage
from cascade.config.targets import Target
from cascade.data.log_files import LogPaths, find_log_files
from cascade.io.files import PathLike
from cascade.io.spill_file import SpillFile
from cascade.monitoring.bill import compute_bill
from cascade.monitoring.call_log import CallLog
from cascade.monitoring.diagnostics import (
    BiasedSample,
    GuaranteeConfirmed,
    GuaranteeViolated,
    InconclusiveSample,
    LabelsNeeded,
    ModelChanged,
    NoSampledRequests,
    SamplingStopped,
    UncheckedPair,
)
from cascade.monitoring.disagreement import Disagreement, measure_disagreement
from cascade.monitoring.losses import LiveLosses, compute_live_losses
from cascade.monitoring.monitored_fit import MonitoredFit, is_other_model, load_monitored_fit
from cascade.monitoring.next_steps import (
    CertifyAccuracy,
    EnableShadows,
    FitAgain,
    LabelPairs,
    estimate_change_time,
    project_request_count,
)
from cascade.monitoring.prices import select_live_prices
from cascade.monitoring.result import MonitorResult, MonitorStatus
from cascade.monitoring.sample import LiveSample, read_live_sample
from cascade.monitoring.traffic import build_traffic
from cascade.pairing.diagnostics import ShadowLimitReached
from cascade.pairing.join import JoinedLog
from cascade.pairing.subsampling import BiasedSampleError
from cascade.router.files import get_companion_path, is_same_path
from cascade.stats.sequential_test import is_mean_above_limit, is_mean_below_limit
from cascade.utils.diagnostics import Diagnostic

# Sampling has stopped if the requests since the last sampled one exceed both limits. The factor
# applies to the mean of the last gaps between sampled requests.
_MIN_UNSAMPLED_COUNT = 2000
_MAX_GAP_FACTOR = 30
_RECENT_GAP_COUNT = 20


class _Conclusion(NamedTuple):
    status: MonitorStatus
    reason: Diagnostic
    next_step: Diagnostic | None = None
    has_alarm: bool = False


def monitor(
    logs: LogPaths,
    router: PathLike,
    *,
    labels: PathLike | None = None,
    config: ProjectConfig | PathLike | None = None,
    extract: str | None = None,
    checker: str | None = None,
) -> MonitorResult:
    """Check a router's guarantee, saving and drift on live traffic.

    The tests are sequential, so calling this repeatedly does not increase their error rate.

    Parameters
    ----------
    logs : str, Path or a list of them
        Observation logs or glob patterns. Their rotated files are read too. Requests that the fit
        used, or that are not newer than its last request, are ignored, and so are the rows of
        `collect` and `import`.
    router : str or Path
        The path that was passed to `FitResult.export` or `cascade fit --out`.
    labels : str or Path, optional
        The label file for the pairs in `MonitorResult.to_label`. It need not exist yet.
    config : ProjectConfig or path-like, optional
        Gives the tiers' current prices. With applications, only the requests of the one that has
        `router` are read. The default is the `inference.toml` nearest to the working directory.
    extract, checker : str, optional
        The functions that may be imported, as for `load_result`. If the fit counted a checker's
        labels, that checker labels the sampled requests too.

    Returns
    -------
    MonitorResult

    Raises
    ------
    InputError
        If no file matches `logs`; if a log, the router or the label file is invalid; or if only
        one of the log and the router is the demo's.
    """
    config = find_router_application(load_optional_config(config), Path(router))
    fit = load_monitored_fit(Path(router), config, {"extract": extract, "checker": checker})
    prices = select_live_prices(fit, config)
    log_paths = find_log_files(logs)
    source = ", ".join(map(str, log_paths))
    call_log = CallLog(fit, prices, config, source)
    sample = disagreement = None
    with SpillFile() as spill_file:
        log = JoinedLog(
            log_paths,
            fit.options.stage,
            spill_file,
            skip_strong=fit.has_dropped_tier,
            row_filter=call_log.add_row,
        )
        traffic = build_traffic(call_log, fit)
        conclusion = _check_models(call_log, fit)
        try:
            if conclusion is None:
                sample = read_live_sample(log, traffic, fit, source=source, labels_path=labels)
        except BiasedSampleError as error:
            conclusion = _Conclusion(
                MonitorStatus.TOO_EARLY, BiasedSample(str(error)), EnableShadows()
            )
    bill, serving_costs = compute_bill(traffic, fit, prices)
    request_count = traffic.gated_count
    diagnostics = traffic.count_diagnostics() + call_log.diagnostics
    diagnostics[ShadowLimitReached()] = log.shadow_skipped_count
    if sample is not None:
        diagnostics[UncheckedPair()] = sample.unchecked_count
        disagreement = measure_disagreement(fit.profile.disagreement, sample)
        losses = compute_live_losses(sample, fit, serving_costs[:request_count])
        conclusion = _check_sample(sample, losses, request_count, fit.options.target, disagreement)
    elif conclusion is None:
        conclusion = _Conclusion(MonitorStatus.TOO_EARLY, NoSampledRequests(), EnableShadows())
    needs_labels = conclusion.status is MonitorStatus.NEEDS_LABELS
    return MonitorResult(
        **conclusion._asdict(),
        application=(config.application or DEFAULT_APPLICATION)
        if config.application_names
        else None,
        to_label=sample.select_unlabelled_pairs() if sample and needs_labels else [],
        disagreement=disagreement,
        sampled_count=len(sample or ()),
        log_paths=log_paths,
        labels_path=Path(labels) if labels else None,
        fit=fit,
        kept=traffic.compute_serving_tiers()[:request_count] < len(fit.routers),
        live_u=traffic.select_scored_u(),
        bill=bill,
        diagnostics=+diagnostics,  # Unary plus removes the zero counts.
    )


def find_router_application(config: ProjectConfig, router_path: Path) -> ProjectConfig:
    """Return the config of the application that has `router_path`, unless `config` selects one."""
    for name in () if config.application else config.application_names:
        application = config.select_application(name)
        for path in application.paths.router_by_stage.values():
            if any(is_same_path(router_path, each) for each in (path, get_companion_path(path))):
                return application
    return config


def _check_models(call_log: CallLog, fit: MonitoredFit) -> _Conclusion | None:
    """Conclude `REFIT` if a stage's latest answer is from another model than in the fit."""
    model_by_stage = dict(zip((*fit.options.stages, call_log.top_stage), fit.models, strict=True))
    if verifier := fit.routers[0].verifier:
        model_by_stage[build_candidate_stage(verifier.name)] = verifier.model
    for stage, fitted_model in model_by_stage.items():
        model, start_time = call_log.get_latest_model(stage)
        if is_other_model(model, fitted_model):
            reason = ModelChanged(str(model), str(fitted_model))
            return _Conclusion(MonitorStatus.REFIT, reason, FitAgain(start_time))
    return None


def _check_sample(
    sample: LiveSample,
    losses: LiveLosses,
    request_count: int,
    target: Target,
    disagreement: Disagreement | None,
) -> _Conclusion:
    """Run the sequential tests on the losses of the served answers, in order of arrival."""
    sampled_count, limit = len(sample), losses.limit
    has_alarm = disagreement is not None and disagreement.has_risen
    is_accuracy_unchecked = has_alarm and not target.requires_labels
    if is_mean_above_limit(losses.best, limit):
        next_step = FitAgain(estimate_change_time(sample, losses, disagreement))
        reason = GuaranteeViolated(sampled_count, target)
        return _Conclusion(MonitorStatus.REFIT, reason, next_step, has_alarm)

    if stopped := _detect_stopped_sampling(sample, request_count):
        return _Conclusion(MonitorStatus.TOO_EARLY, stopped, EnableShadows(), has_alarm)

    may_be_violated = is_mean_above_limit(losses.worst, limit)
    if (
        not may_be_violated
        and losses.mean <= target.limit
        and is_mean_below_limit(losses.worst, limit)
    ):
        # The worst case counts every differing answer as a loss, so a rise is within the limit.
        # A budget, however, limits only the cost.
        confirmation = GuaranteeConfirmed(sampled_count, target)
        if is_accuracy_unchecked:
            return _Conclusion(MonitorStatus.HOLDS, confirmation, CertifyAccuracy(), has_alarm)
        return _Conclusion(MonitorStatus.HOLDS, confirmation)

    # Ask for labels only if they could show a violation, or if the guarantee would be confirmed
    # were none of the unlabelled answers a loss.
    if sample.needs_label.any() and (
        has_alarm or may_be_violated or is_mean_below_limit(losses.neutral, limit)
    ):
        request = LabelsNeeded(sampled_count, target)
        return _Conclusion(MonitorStatus.NEEDS_LABELS, request, LabelPairs(), has_alarm)

    return _Conclusion(
        MonitorStatus.TOO_EARLY,
        InconclusiveSample(sampled_count, target, losses.mean),
        CertifyAccuracy()
        if is_accuracy_unchecked
        else project_request_count(losses, request_count),
        has_alarm,
    )


def _detect_stopped_sampling(sample: LiveSample, request_count: int) -> SamplingStopped | None:
    """Detect that the sample no longer covers the traffic, so that its status would be stale."""
    unsampled_count = request_count - 1 - int(sample.request_indices[-1])
    recent_gaps = np.diff(sample.request_indices, prepend=-1)[-_RECENT_GAP_COUNT:]
    if unsampled_count > max(_MIN_UNSAMPLED_COUNT, _MAX_GAP_FACTOR * recent_gaps.mean()):
        return SamplingStopped(unsampled_count)
    return None
