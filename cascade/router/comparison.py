"""Describe routers for a person, and compare two of them."""

from collections.abc import Iterator
from dataclasses import dataclass

from cascade.router.model import Router, compute_id
from cascade.router.scope import Scope, SettingDigests
from cascade.signals.learned import LearnedSignal

_SHORT_DIGEST_LENGTH = 6


@dataclass(frozen=True)
class PropertyChange:
    """A property in which two routers differ. A value is None if the router does not record it."""

    name: str
    old: str | None
    new: str | None


def describe_router(router: Router) -> dict[str, str | None]:
    """Return the properties of `router` as text, by name."""
    fit, certificate = router.metadata, router.metadata.certificate
    kept_share, accuracy = fit.val_kept_share, fit.test_accuracy
    signal, pre_router = router.signal, router.signal.call_policy.pre_router
    ranks_by_cost = isinstance(signal, LearnedSignal) and signal.cost_weights is not None
    values = {
        "id": router.fit_id,
        "fitted at": fit.fitted_at,
        "data": "the demo" if fit.is_demo else fit.data_path,
        "since": fit.since,
        "pairs": fit.snapshot.row_count,
        "snapshot": (fit.snapshot.sha256 or "")[:_SHORT_DIGEST_LENGTH] or None,
        "labels": ", ".join(f"{count} {name}" for name, count in fit.label_sources.items()) or None,
        "stage": fit.stage,
        "small model": fit.models.small,
        "large model": fit.models.large,
        "server": fit.server.address,
        "drop_stop_token": fit.server.drop_stop_token,
        "max_tokens": fit.server.max_tokens,
        "guarantee": certificate.guarantee if certificate else "not certified",
        "tier dropped": fit.dropped,
        "kept on val": None if kept_share is None else f"{kept_share:.1%}",
        "test accuracy": None if accuracy is None else f"{accuracy:.1%}",
        "signal": router.signal.name,
        "required inputs": ", ".join(router.signal.required_inputs) or "none",
        "ranking": "by risk per dollar" if ranks_by_cost else None,
        "verifier": router.verifier and f"{router.verifier.name} ({router.verifier.model})",
        "token cap": router.token_cap,
        "pre-router": pre_router and _format_digest(repr(pre_router)),
        "score threshold": certificate.score_threshold if certificate else None,
        "theta": router.theta,
        "calibration": f"{len(router.x)} knots {_format_digest([router.x, router.y])}",
        "costs": f"{router.c_small:g} and {router.c_large:g}",
        "latency": fit.latency and f"{fit.latency.quantile:.0%} in {fit.latency.seconds:.3g} s",
        **(_describe_scope(fit.scope) if fit.scope else {}),
        **{f"option {name}": value for name, value in (fit.options or {}).items()},
    }
    return {name: None if value is None else str(value) for name, value in values.items()}


def compare_routers(old: Router, new: Router) -> Iterator[PropertyChange]:
    """Yield the properties of `describe_router` in which the routers differ."""
    old_values, new_values = describe_router(old), describe_router(new)
    for name in new_values | old_values:
        if old_values.get(name) != new_values.get(name):
            yield PropertyChange(name, old_values.get(name), new_values.get(name))


def _describe_scope(scope: Scope) -> dict[str, str | None]:
    prompt_sets = [variant.system_prompts for variant in scope.variants if variant.system_prompts]
    constant_count = sum(len(prompts.constants) for prompts in prompt_sets)
    template_count = sum(len(prompts.templates) for prompts in prompt_sets)
    system_prompts = (
        f"{constant_count} constant, {template_count} templated {_format_digest(repr(prompt_sets))}"
    )
    return {
        "system prompts": system_prompts if prompt_sets else None,
        "small settings": _format_settings([variant.small_settings for variant in scope.variants]),
        "large settings": _format_settings([variant.large_settings for variant in scope.variants]),
    }


def _format_settings(combinations: list[SettingDigests | None]) -> str | None:
    texts = {
        ", ".join(f"{name} {_format_digest(digest)}" for name, digest in settings.items()) or "none"
        for settings in combinations
        if settings is not None
    }
    return " or ".join(sorted(texts)) or None


def _format_digest(value: object) -> str:
    return f"(#{compute_id(value)[:_SHORT_DIGEST_LENGTH]})"
