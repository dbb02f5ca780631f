"""Decide, before the small model is called, whether the routers' samples cover a request."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec

from cascade.config.loader import ProjectConfig
from cascade.config.models import TierConfig
from cascade.gate.chat_request import ChatRequest
from cascade.gate.eligibility import Bypass, uses_tools
from cascade.gate.tiers.chain import GatedTier
from cascade.gate.trace import Reason
from cascade.llm.request_body import build_gated_body, build_top_tier_body
from cascade.llm.request_settings import (
    HARMLESS_OPTIONS,
    RequestSettings,
    extract_conversation_settings,
    extract_request_settings,
)
from cascade.router.scope import RequestContext, Scope, SettingsMismatch
from cascade.signals.call_policy import Verifier
from cascade.utils.diagnostics import Diagnostic
from cascade.utils.messages import truncate_repr
from cascade.utils.rate_limited_logger import RateLimitedLogger

_UNSCOPED_GATED_OPTIONS = ("stop",)
_MAX_CACHED_OPTION_SETS = 64
_MAX_CACHED_OPTION_BYTES = 256 << 10

type _SettingsPair = tuple[RequestSettings, RequestSettings]  # of a small tier and its large tier
type _Rejection = tuple[Bypass, Diagnostic | None]  # with the cause to log, if any


@dataclass(frozen=True)
class UnknownTools(Diagnostic):
    def format_message(self) -> str:
        return "the fit's rows do not record their tools."


@dataclass(frozen=True)
class UnknownSettings(Diagnostic):
    option: str

    def format_message(self) -> str:
        return (
            "the fit's rows do not record their request settings, and "
            f"{truncate_repr(self.option)} is not in gated_options under [serving]."
        )


@dataclass(frozen=True)
class VerifierSettingsMismatch(Diagnostic):
    name: str

    def format_message(self) -> str:
        return f"the request settings of the verifier {self.name!r} differ from the fit's."


class _TierScope(NamedTuple):
    scope: Scope
    small_tier: TierConfig
    large_tier: TierConfig


class _Digests(NamedTuple):
    client_options: RequestSettings
    settings_by_scope: list[_SettingsPair]
    settings_by_verifier: list[RequestSettings]


class ScopeCheck:
    """Checks requests against the current routers of `tiers`.

    A scope that records settings decides which of a client's options and tools are covered. For
    any other tier that can serve an answer, `gated_options` decides, and tools are never covered.
    """

    def __init__(self, config: ProjectConfig, tiers: Sequence[GatedTier]) -> None:
        self._config = config
        self._logger = RateLimitedLogger()
        self._application_text = f" of {config.application}" if config.application else ""
        self._scopes: list[_TierScope] = []
        self._verifiers: list[tuple[Verifier, TierConfig]] = [
            (tier.policy.verifier, tier.verifier.config)
            for tier in tiers
            if tier.policy.verifier and tier.verifier
        ]
        self._has_unscoped_tier = self._has_unknown_settings = False
        for tier in tiers:
            if tier.policy.forced_reason not in (None, Reason.NO_ROUTER):
                continue  # it serves nothing
            metadata = tier.policy.router.metadata if tier.policy.router else None
            if metadata is None or metadata.scope is None:
                self._has_unscoped_tier = True
                continue
            self._has_unknown_settings |= not metadata.scope.has_settings
            large_tier = _find_large_tier(config, tier.config, metadata.models.large)
            self._scopes.append(_TierScope(metadata.scope, tier.config, large_tier))
        # An application sends the same tools every time, and their digests are slow to compute.
        self._compute_cached_digests = lru_cache(_MAX_CACHED_OPTION_SETS)(self._compute_digests)
        self._default_digests = self._compute_digests(b"{}")

    @property
    def has_system_prompts(self) -> bool:
        """Whether every tier that can serve an answer is limited to its sample's system prompts."""
        variants = [variant for scope, _, _ in self._scopes for variant in scope.variants]
        has_prompts = all(variant.system_prompts is not None for variant in variants)
        return bool(variants) and has_prompts and not self._has_unscoped_tier

    def check_request(self, request: ChatRequest, *, warn: bool = True) -> Bypass | None:
        """Return why `request` must bypass the gated tiers, or None if every router covers it."""
        rejection = self._find_rejection(request)
        if rejection is None:
            return None
        bypass, cause = rejection
        if cause and warn:
            self._logger.log_warning(
                type(cause).__name__,
                f"Requests{self._application_text} go to the top tier as out_of_scope: "
                f"{cause.format_message()} To cover them, collect a sample of such requests and "
                "fit again.",
            )
        return bypass

    def _find_rejection(self, request: ChatRequest) -> _Rejection | None:
        body = request.body
        options, settings_by_scope, settings_by_verifier = self._get_digests(body)
        if (self._has_unscoped_tier or self._has_unknown_settings) and uses_tools(body):
            if self._has_unscoped_tier:
                return Bypass(Reason.TOOLS), None
            return Bypass(Reason.OUT_OF_SCOPE, "tools"), UnknownTools()
        if options and (rejection := self._check_gated_options(options)):
            return rejection
        conversation = extract_conversation_settings(body["messages"])
        for (scope, _, _), (small, large) in zip(self._scopes, settings_by_scope, strict=True):
            context = RequestContext(
                request.prompt_texts.system_prompt, small | conversation, large | conversation
            )
            if (mismatch := scope.find_mismatch(context)) is not None:
                option = mismatch.options[0] if isinstance(mismatch, SettingsMismatch) else None
                return Bypass(Reason.OUT_OF_SCOPE, option), mismatch
        for (verifier, _), settings in zip(self._verifiers, settings_by_verifier, strict=True):
            if not verifier.covers_settings(settings | conversation):
                return Bypass(Reason.OUT_OF_SCOPE), VerifierSettingsMismatch(verifier.name)
        return None

    def _get_digests(self, body: Mapping[str, Any]) -> _Digests:
        if HARMLESS_OPTIONS.issuperset(body):
            return self._default_digests
        encoded_options = msgspec.json.encode(
            {option: value for option, value in body.items() if option not in HARMLESS_OPTIONS}
        )
        if len(encoded_options) > _MAX_CACHED_OPTION_BYTES:
            return self._compute_digests(encoded_options)
        return self._compute_cached_digests(encoded_options)

    def _compute_digests(self, encoded_options: bytes) -> _Digests:
        body = msgspec.json.decode(encoded_options) | {"messages": []}
        generation = self._config.generation
        return _Digests(
            extract_request_settings(body),
            [self._extract_settings(body, small, large) for _, small, large in self._scopes],
            [
                extract_request_settings(build_gated_body(body, server, generation), server)
                for _, server in self._verifiers
            ],
        )

    def _check_gated_options(self, options: RequestSettings) -> _Rejection | None:
        listed_options = self._config.serving.gated_options
        if self._has_unscoped_tier:
            allowed_options = _UNSCOPED_GATED_OPTIONS if listed_options is None else listed_options
            if unlisted := [option for option in options if option not in allowed_options]:
                return Bypass(Reason.OPTION, unlisted[0]), None
        if self._has_unknown_settings and (
            unlisted := [option for option in options if option not in (listed_options or ())]
        ):
            return Bypass(Reason.OUT_OF_SCOPE, unlisted[0]), UnknownSettings(unlisted[0])
        return None

    def _extract_settings(
        self, client_body: Mapping[str, Any], small_tier: TierConfig, large_tier: TierConfig
    ) -> _SettingsPair:
        """Return the settings that the two tiers would receive, as their rows record them."""
        config = self._config
        small_body = build_gated_body(client_body, small_tier, config.generation)
        if large_tier is config.tiers[-1]:
            large_body: Mapping[str, Any] = build_top_tier_body(client_body, large_tier, config)
        else:
            large_body = build_gated_body(client_body, large_tier, config.generation)
        return (
            extract_request_settings(small_body, small_tier),
            extract_request_settings(large_body, large_tier),
        )


def _find_large_tier(config: ProjectConfig, tier: TierConfig, model: str | None) -> TierConfig:
    """Return the first tier above `tier` that requests `model`, or else the next tier."""
    higher_tiers = config.tiers[config.tiers.index(tier) + 1 :]
    return next((higher for higher in higher_tiers if higher.model == model), higher_tiers[0])
