"""Load what the monitor needs of a fit, which is far less than its snapshot."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from cascade.config.fit import FitOptions
from cascade.config.loader import ProjectConfig
from cascade.data.timestamps import parse_timestamp
from cascade.errors import InputError
from cascade.fitting.output.persistence import read_fit_routers
from cascade.fitting.output.provenance import Provenance
from cascade.fitting.result_loader import load_result, restore_options
from cascade.io.line_reader import read_line_blocks
from cascade.llm.model_names import is_same_model
from cascade.router.files import SNAPSHOT_SUFFIX, add_suffix
from cascade.router.model import Router
from cascade.router.profile import TrafficProfile


class _SnapshotRow(msgspec.Struct, gc=False):
    request_id: str | None = None


@dataclass(frozen=True, kw_only=True)
class MonitoredFit:
    """A fit without the tier that it dropped, if any, because the gate never calls that tier.

    Attributes
    ----------
    options : FitOptions
        The fit's options, adjusted to the active tiers and to using every live pair.
    routers : list of Router
        One per active gated tier.
    roles : list of str
        The key in `profile.calls` of each active tier, including the top one.
    models : list of (str or None)
        The model name recorded for each of those tiers.
    has_dropped_tier : bool
        Whether the fit has more tiers than this.
    profile : TrafficProfile
        The figures with which live traffic is compared.
    provenance : Provenance
    fit_id : str
        The `router_id` of the rows that these routers decided.
    last_timestamp : float
        The time of the fit's last request. NaN if no request has one.
    request_ids : set of str
        The fit's requests, if `last_timestamp` does not identify them.
    """

    options: FitOptions
    routers: list[Router]
    roles: list[str]
    models: list[str | None]
    has_dropped_tier: bool
    profile: TrafficProfile
    provenance: Provenance
    fit_id: str
    last_timestamp: float
    request_ids: frozenset[str | None]

    def find_other_model(self, models: Sequence[str | None]) -> int | None:
        """Return the first tier whose name in `models` is known not to be the fit's model."""
        for tier, (model, fitted_model) in enumerate(zip(models, self.models, strict=True)):
            if is_other_model(model, fitted_model):
                return tier
        return None


def is_other_model(name: str | None, other_name: str | None) -> bool:
    """Return whether both names are known, and refer to different models."""
    return bool(name and other_name and not is_same_model(name, other_name))


def load_monitored_fit(
    path: Path, config: ProjectConfig, trusted_names: Mapping[str, str | None]
) -> MonitoredFit:
    """Read the router files at `path`. `trusted_names` are `extract` and `checker` arguments."""
    router_by_path = read_fit_routers(path)
    first_path, first_router = next(iter(router_by_path.items()))
    metadata = first_router.metadata
    options = restore_options(path, metadata, config, trusted_names)
    routers = [router.trust_extract(options.extract) for router in router_by_path.values()]
    models = [*(each.metadata.models.small for each in routers), routers[-1].metadata.models.large]
    provenance = Provenance(
        data_path=metadata.data_path or str(add_suffix(first_path, SNAPSHOT_SUFFIX)),
        models=models,
        is_demo=metadata.is_demo,
        fitted_at=metadata.fitted_at,
        router_paths=[path],
    )
    profile = metadata.profile
    if profile is None or not profile.calls.keys() >= set(options.roles):  # as in version 0.1.0
        result = load_result(path, config=config, **trusted_names)
        profile, provenance = result.profile, result.provenance

    tiers = [tier for tier, router in enumerate(routers) if router.theta >= 0] or [0]
    roles = [options.roles[tier] for tier in (*tiers, -1)]
    has_dropped_tier = len(tiers) < len(routers)
    if has_dropped_tier:
        c_small = options.costs[tiers[0]] if options.has_call_costs else None
        options = replace(options, stage=options.stages[tiers[0]], c_small=c_small, c_middle=None)
    return MonitoredFit(
        options=replace(options, val_sample=None, method="certified"),
        routers=[routers[tier] for tier in tiers],
        roles=roles,
        models=[models[tier] for tier in (*tiers, -1)],
        has_dropped_tier=has_dropped_tier,
        profile=profile,
        provenance=provenance,
        fit_id=first_router.fit_id,
        last_timestamp=parse_timestamp(profile.last_time),
        request_ids=_read_request_ids(first_path) if profile.has_untimed_requests else frozenset(),
    )


def _read_request_ids(router_path: Path) -> frozenset[str | None]:
    path = add_suffix(router_path, SNAPSHOT_SUFFIX)
    decode_row = msgspec.json.Decoder(_SnapshotRow).decode
    try:
        return frozenset(
            decode_row(line).request_id for _, lines in read_line_blocks(path) for line in lines
        )
    except ValueError as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{path}: the snapshot is damaged ({error}). Fit again.") from error
