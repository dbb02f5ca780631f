"""Reject a config that the gate cannot serve, and warn of settings that are probably mistakes."""

from collections.abc import Iterator

from cascade.config.loader import ProjectConfig
from cascade.errors import InputError


def validate_gate_config(config: ProjectConfig, *, dry_run: bool) -> None:
    """Raise `InputError` if `config` has fewer than two tiers, or no log for a dry run."""
    if len(config.tiers) < 2:
        raise InputError(
            f"{config.path}: the gate needs two tiers; got {[tier.name for tier in config.tiers]}. "
            "Configure at least two of [tiers.fast], [tiers.strong] and [tiers.cloud]."
        )
    if dry_run and config.observations_path is None:
        raise InputError(
            f"{config.path}: a dry run requires an observation log. "
            'Add ucci_observations = "data/live.jsonl" under [router].'
        )


def list_config_warnings(
    config: ProjectConfig, *, dry_run: bool, has_shadow_tiers: bool
) -> Iterator[str]:
    """Yield a warning for each setting that has no effect, disables gating or cancels a saving."""
    top_tier = config.tiers[-1]
    if config.ignored_keys and not config.application:
        yield (
            f"{config.path}: ignoring {', '.join(config.ignored_keys)}. "
            "Every request starts at the first tier."
        )
    if not config.is_gate_enabled:
        yield (
            f"enabled is false, so the {top_tier.name} tier answers every request and no prompt "
            "is logged."
        )
        return
    if dry_run:
        yield (
            f"Dry run: the {top_tier.name} tier answers every request, and the gate's decisions "
            f"are logged to {config.observations_path}."
        )
    if top_tier.router_path:
        yield (
            f"{top_tier.name} tier: {top_tier.router_path} is unused because there is no tier to "
            "escalate to. Add [tiers.cloud]."
        )
    are_shadows_requested = config.router.ucci_shadow_strong or config.serving.shadow_cloud
    if are_shadows_requested and not has_shadow_tiers:
        yield (
            "No request is sampled: shadow calls require ucci_observations under [router], and a "
            "shadow tier above the first tier (for cloud, shadow_cloud = true under [serving])."
        )
    elif are_shadows_requested and config.serving.sample_rate == 1 and not dry_run:
        yield (
            "sample_rate is set to 1, so shadow calls may pay for the larger model on every "
            "request, which cancels the saving. Remove it from [serving], or lower it."
        )
