"""Convert the result of a fit to one router per gated tier."""

from collections.abc import Sequence
from dataclasses import asdict
from math import ceil
from typing import Any

import numpy as np
from msgspec import UNSET
from msgspec.structs import replace

from cascade import __version__
from cascade.config.fit import FitOptions
from cascade.config.stages import BOTH_STAGES
from cascade.data.pair_table import PairTable
from cascade.data.splits import SPLITS, VAL
from cascade.fitting.dataset import FitDataset
from cascade.fitting.decision_rule import DecisionRule
from cascade.fitting.output.provenance import Provenance
from cascade.fitting.output.summary import FitSummary, describe_guarantee
from cascade.fitting.ucci import GRID_STEP
from cascade.router.metadata import (
    Certificate,
    FitMetadata,
    FittedModels,
    FittedServer,
    LatencyQuantile,
    SnapshotInfo,
    SplitInfo,
)
from cascade.router.model import Router, assign_fit_id
from cascade.router.profile import TrafficProfile
from cascade.stats.significance import CONFIDENCE

_MIN_COST = 1e-12  # UCCI's readers refuse a cost of 0, which a local model can have
_LATENCY_QUANTILE = 0.99
# Latencies are read in runs of consecutive rows, because rows are compressed in blocks.
_LATENCY_RUN_COUNT = 40
_LATENCY_RUN_LENGTH = 50


def is_ucci_readable(
    rules: Sequence[DecisionRule], dataset: FitDataset, options: FitOptions
) -> bool:
    """Return whether the routers of a certified fit decide on u alone."""
    is_on_u = all(rule.signal.name == "u" for rule in rules)
    return is_on_u and not options.extract and not dataset.is_validated


def build_routers(
    summary: FitSummary,
    dataset: FitDataset,
    profile: TrafficProfile,
    snapshot_digest: str,
    partner_paths: Sequence[str] = (),
    main_fit_id: str | None = None,
) -> list[Router]:
    """Return the router of each gated tier. `partner_paths` is empty, or has one per router.

    With `main_fit_id`, these are the routers on u that accompany the routers with that id.
    """
    options = summary.options
    # The method "ucci" and a companion were fitted without the extraction, so must not apply it.
    extract = options.extract if summary.is_certified and not summary.is_companion else None
    routers = [
        Router.from_fit(
            x=rule.calibration_curve.x.tolist(),
            y=rule.calibration_curve.y.tolist(),
            theta=rule.theta,
            c_small=max(summary.mean_costs[tier], _MIN_COST),
            c_large=max(summary.mean_costs[tier + 1], _MIN_COST),
            # The tau of a joint fit applies to the served answer, not to either router alone.
            tau=None if options.stage == BOTH_STAGES else options.tau,
            grid_step=GRID_STEP,
            signal=rule.signal,
            metadata=replace(
                _build_metadata(summary, dataset, tier, snapshot_digest, partner_paths),
                fit_id=main_fit_id,
                profile=profile if tier == 0 else None,
                is_companion=summary.is_companion or main_fit_id is not None,
            ),
            created_by=f"cascade {__version__}",
            extract=extract,
            compare=options.compare,
            is_validated=dataset.is_validated,
        )
        for tier, rule in enumerate(summary.decision_rules)
    ]
    return routers if main_fit_id else assign_fit_id(routers)


def _build_metadata(
    summary: FitSummary,
    dataset: FitDataset,
    tier: int,
    snapshot_digest: str,
    partner_paths: Sequence[str],
) -> FitMetadata:
    options = summary.options
    provenance = summary.provenance or Provenance.from_dataset(dataset)
    split_sizes = np.bincount(dataset.split, minlength=len(SPLITS))[: len(SPLITS)].tolist()
    return FitMetadata(
        fitted_at=provenance.fitted_at,
        data_path=provenance.data_path,
        is_demo=provenance.is_demo,
        since=options.since,
        partner_path=partner_paths[tier] if partner_paths else None,
        stage=options.stages[tier],
        method=options.method,
        certified=summary.is_certified,
        certificate=_build_certificate(summary, dataset, tier) if summary.is_certified else None,
        dropped=summary.decision_rules[tier].is_dropped,
        models=FittedModels(small=dataset.models[tier], large=dataset.models[tier + 1]),
        server=FittedServer(
            address=dataset.get_setting(tier, "server"),
            drop_stop_token=dataset.get_setting(tier, "drop_stop_token"),
            max_tokens=dataset.get_setting(tier, "max_tokens"),
        ),
        scope=dataset.scopes[tier],
        latency=_estimate_latency(dataset.tier_pairs[tier]),
        option_gains=summary.option_gains if tier == 0 else (),
        label_sources=dataset.label_sources,
        options=options.to_dict(),
        snapshot=SnapshotInfo(sha256=snapshot_digest, row_count=sum(map(len, dataset.tier_pairs))),
        split=SplitInfo(sizes=dict(zip(SPLITS, split_sizes, strict=True))),
        validation=asdict(summary.validation),
        test=asdict(summary.test),
        diagnostics=[diagnostic.format_message() for diagnostic in summary.diagnostics],
        recommendations=[
            recommendation.format_message() for recommendation in summary.recommendations
        ],
    )


def _build_certificate(summary: FitSummary, dataset: FitDataset, tier: int) -> Certificate:
    target = summary.options.target
    target_field: dict[str, Any] = {target.key: target.value}
    return Certificate(
        **target_field,
        confidence=CONFIDENCE,
        guarantee=describe_guarantee(summary.options),
        looks=dataset.looks or UNSET,
        score_threshold=summary.decision_rules[tier].score_threshold,
        val_prompt_count=summary.validation.n,
        val_labelled_count=int((dataset.get_labelled_mask() & (dataset.split == VAL)).sum()),
    )


def _estimate_latency(pairs: PairTable) -> LatencyQuantile | None:
    """Return a high quantile of the small model's latency, or None if no answer records one."""
    starts = np.linspace(0, len(pairs), _LATENCY_RUN_COUNT, endpoint=False, dtype=np.int64)
    # Neither `np.unique` nor `np.quantile` is used here, because each imports numpy.ma.
    runs = starts[:, np.newaxis] + np.arange(_LATENCY_RUN_LENGTH)
    indices = np.array(sorted(set(runs.ravel().tolist())))
    latencies_ms = [
        pair.small_latency_ms or 0
        for pair in pairs.select_rows(indices[indices < len(pairs)])
        if (pair.small_latency_ms or 0) > 0 and (pair.answer is not None or pair.u is not None)
    ]
    if not latencies_ms:
        return None
    latency_ms = sorted(latencies_ms)[ceil(_LATENCY_QUANTILE * (len(latencies_ms) - 1))]
    return LatencyQuantile(quantile=_LATENCY_QUANTILE, seconds=float(latency_ms) / 1000)
