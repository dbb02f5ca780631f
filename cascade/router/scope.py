"""A router's scope: the request settings and system prompts of the sample that certified it.

A scope holds option names and digests, and no text of a prompt or of an option's value. The fit
learns it on the calibration set. The fit and the gate then both call `Scope.find_mismatch`.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec import Struct

from cascade.router.system_prompts import SystemPromptSet, learn_system_prompts
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.messages import truncate_repr

MAX_VARIANT_COUNT = 64
_MAX_LISTED_OPTIONS = 5

type SettingDigests = dict[str, str]  # option name -> digest of its value
type _SettingsKey = frozendict[str, str] | None


class RequestContext(NamedTuple):
    """What a scope checks of one request. None means unknown, and is not checked.

    `system_prompt` is "" for a request without one. The settings are the results of
    `extract_request_settings` for the bodies sent to the router's small tier and its large tier.
    """

    system_prompt: str | None
    small_settings: SettingDigests | None = None
    large_settings: SettingDigests | None = None


@dataclass(frozen=True)
class SettingsMismatch(Diagnostic):
    """How a tier's settings differ from the closest ones in the sample, by option name."""

    tier: Literal["small", "large"]
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    changed: tuple[str, ...] = ()

    @property
    def options(self) -> tuple[str, ...]:
        return (*self.added, *self.removed, *self.changed)

    def format_message(self) -> str:
        differences = ", ".join(
            f"{truncate_repr(option)} was {change}"
            for change, options in (
                ("added", self.added),
                ("removed", self.removed),
                ("changed", self.changed),
            )
            for option in options[:_MAX_LISTED_OPTIONS]
        )
        return f"the {self.tier} model's request settings differ from the fit's: {differences}."


@dataclass(frozen=True)
class SystemPromptMismatch(Diagnostic):
    """A system prompt of `length` characters that the sample does not cover."""

    length: int

    def format_message(self) -> str:
        if not self.length:
            return "the request has no system prompt, unlike the fit's requests with its settings."
        return (
            f"the system prompt ({self.length:,} characters) matches no system prompt or template "
            "of the fit's requests with the same settings."
        )


@dataclass(frozen=True)
class EmptyScope(Diagnostic):
    def format_message(self) -> str:
        return "fit.scope in the router file is empty or invalid, so it covers no request."


type ScopeMismatch = SettingsMismatch | SystemPromptMismatch | EmptyScope


class ScopeVariant(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """One combination of settings, and the system prompts that were sent with it.

    A field is None if no row of the sample recorded it.
    """

    small_settings: SettingDigests | None
    large_settings: SettingDigests | None
    system_prompts: SystemPromptSet | None


class Scope(Struct, frozen=True, forbid_unknown_fields=True):
    """The requests to which a router applies. `variants` is ordered by descending frequency."""

    variants: tuple[ScopeVariant, ...]

    @property
    def has_settings(self) -> bool:
        """Whether the sample recorded the small tier's settings, so that they can be checked."""
        return any(variant.small_settings is not None for variant in self.variants)

    def find_mismatch(self, context: RequestContext) -> ScopeMismatch | None:
        """Return why a request is out of scope, or None if it is in scope."""
        system_prompt, small_digests, large_digests = context
        mismatch: ScopeMismatch | None = None
        for variant in self.variants:
            if _settings_differ(small_digests, variant.small_settings) or _settings_differ(
                large_digests, variant.large_settings
            ):
                continue
            prompts = variant.system_prompts
            if system_prompt is None or prompts is None or prompts.matches_prompt(system_prompt):
                return None
            mismatch = SystemPromptMismatch(len(system_prompt))
        return mismatch or self._describe_settings_mismatch(small_digests, large_digests)

    def _describe_settings_mismatch(
        self, small_digests: SettingDigests | None, large_digests: SettingDigests | None
    ) -> ScopeMismatch:
        """Compare with the variant that has the fewest differences, the small tier's first."""
        if not self.variants:
            return EmptyScope()
        comparisons = [
            (
                _compare_settings("small", small_digests, variant.small_settings),
                _compare_settings("large", large_digests, variant.large_settings),
            )
            for variant in self.variants
        ]
        small, large = min(comparisons, key=lambda pair: [len(item.options) for item in pair])
        return small if small.options else large


def learn_scope(sample: Iterable[tuple[RequestContext, int]]) -> Scope:
    """Return the scope of `sample`, whose items are a context and its number of requests.

    A context may occur in several items. Requests with unknown settings count towards the most
    frequent known settings. Only the `MAX_VARIANT_COUNT` most frequent combinations are in scope.
    """
    prompt_counts: dict[tuple[_SettingsKey, _SettingsKey], Counter[str | None]]
    prompt_counts = defaultdict(Counter)
    for context, count in sample:
        key = _get_settings_key(context.small_settings), _get_settings_key(context.large_settings)
        prompt_counts[key][context.system_prompt] += count

    def sort_keys() -> list[tuple[_SettingsKey, _SettingsKey]]:
        return sorted(prompt_counts, key=lambda key: (-prompt_counts[key].total(), repr(key)))

    keys = sort_keys()
    default_small = next((small for small, _ in keys if small is not None), None)
    default_large = next((large for _, large in keys if large is not None), None)
    for small, large in keys:
        key = (default_small if small is None else small, default_large if large is None else large)
        if key != (small, large):
            prompt_counts[key].update(prompt_counts.pop((small, large)))
    return Scope(
        tuple(_learn_variant(*key, prompt_counts[key]) for key in sort_keys()[:MAX_VARIANT_COUNT])
    )


def _learn_variant(
    small: _SettingsKey, large: _SettingsKey, prompt_counts: Mapping[str | None, int]
) -> ScopeVariant:
    known_counts = {prompt: count for prompt, count in prompt_counts.items() if prompt is not None}
    return ScopeVariant(
        small_settings=None if small is None else dict(small),
        large_settings=None if large is None else dict(large),
        system_prompts=learn_system_prompts(known_counts) if known_counts else None,
    )


def _get_settings_key(digests: SettingDigests | None) -> _SettingsKey:
    return None if digests is None else frozendict(sorted(digests.items()))


def _settings_differ(actual: SettingDigests | None, expected: SettingDigests | None) -> bool:
    return actual is not None and expected is not None and actual != expected


def _compare_settings(
    tier: Literal["small", "large"], actual: SettingDigests | None, expected: SettingDigests | None
) -> SettingsMismatch:
    if actual is None or expected is None:
        return SettingsMismatch(tier)
    return SettingsMismatch(
        tier,
        added=tuple(option for option in actual if option not in expected),
        removed=tuple(option for option in expected if option not in actual),
        changed=tuple(
            option for option, digest in actual.items() if expected.get(option, digest) != digest
        ),
    )
