"""Decide, before any model is called, which tiers a request may reach."""

from collections.abc import Sequence

from msgspec import Struct

from cascade.config.loader import ProjectConfig
from cascade.config.models import ServerConfig
from cascade.gate.chat_request import ChatRequest
from cascade.gate.eligibility import Bypass, check_eligibility
from cascade.gate.sampling.schedule import SamplingSchedule
from cascade.gate.scope_check import ScopeCheck
from cascade.gate.tiers.chain import GatedTier, Tier, TierChain, VerifierTier
from cascade.gate.tiers.client import TierClient
from cascade.gate.trace import Reason


class RoutingPlan(Struct, frozen=True, kw_only=True):
    """The tiers for one request. Exactly one of `gated_tiers` and `bypass` is set."""

    gated_tiers: Sequence[GatedTier] = ()  # called in order, until an answer is served
    bypass: Bypass | None = None
    final_client: TierClient  # answers if no gated tier's answer is served
    is_eligible: bool  # if False, the request is passed through, and only its cost is logged
    shadow_tiers: Sequence[Tier] = ()  # each needs a row in the log if the request is sampled
    verifiers: Sequence[VerifierTier] = ()  # likewise
    sampling_schedule: SamplingSchedule | None = None  # set if there are shadow tiers
    uncovered_tiers: Sequence[GatedTier] = ()  # skipped, because no router covers the request
    uncovered_reason: Reason | None = None
    router_id: str | None = None  # the routers' ids, joined by commas if they differ


class RequestPlanner:
    """Builds each request's `RoutingPlan` from the config and the current router files."""

    def __init__(self, config: ProjectConfig, tiers: TierChain, *, dry_run: bool) -> None:
        self._config = config
        self._serving_config = config.serving
        self._is_enabled = config.is_gate_enabled
        self._tiers = tiers
        self._dry_run = dry_run
        self._shadow_tier_names = _get_shadow_tier_names(config)
        self._update_plan()

    @property
    def has_shadow_tiers(self) -> bool:
        return bool(self._covered_plan.shadow_tiers)

    def build_plan(self, request: ChatRequest, server: ServerConfig | None) -> RoutingPlan:
        """Plan `request`. If `server` is given, that model answers instead of the cascade."""
        if server is not None:
            client = self._tiers.get_auto_client(server)
            return RoutingPlan(bypass=Bypass(Reason.AUTO), final_client=client, is_eligible=False)
        if not self._is_enabled:
            return self._build_passthrough_plan(Bypass(Reason.DISABLED))
        if request.routing.bypass:
            return self._build_passthrough_plan(Bypass(Reason.OPTED_OUT))
        if bypass := check_eligibility(request.body, self._serving_config):
            return self._build_passthrough_plan(bypass)
        self._reload_routers()
        try:
            bypass = self._scope_check.check_request(request)
        except RecursionError:  # an option is nested too deeply to be compared or logged
            return self._build_passthrough_plan(Bypass(Reason.OPTION))
        if bypass is None:
            return self._covered_plan
        if bypass.reason is not Reason.OUT_OF_SCOPE and not self._dry_run:
            return self._build_passthrough_plan(bypass)
        return self._build_uncovered_plan(bypass)

    def is_in_fitted_scope(self, request: ChatRequest) -> bool:
        """Return whether the routers record their system prompts, and cover `request`."""
        self._reload_routers()
        if not self._has_system_prompts:
            return False
        try:
            return self._scope_check.check_request(request, warn=False) is None
        except RecursionError:
            return False

    def _reload_routers(self) -> None:
        self._tiers.reload_routers()
        if self._planned_tiers is not self._tiers.gated_tiers:
            self._update_plan()

    def _update_plan(self) -> None:
        """Build the plan that all covered requests share until a router file changes."""
        self._planned_tiers = all_tiers = self._tiers.gated_tiers
        self._active_tiers = active_tiers = [
            tier for tier in all_tiers if tier.policy.forced_reason is not Reason.DROPPED
        ]
        self._scope_check = ScopeCheck(self._config, active_tiers)
        self._has_system_prompts = self._scope_check.has_system_prompts
        bypass: Bypass | None
        shadow_tiers: Sequence[Tier]
        if self._dry_run:
            bypass, shadow_tiers = Bypass(Reason.DRY_RUN), all_tiers
        else:
            bypass = None if active_tiers else Bypass(Reason.DROPPED)
            higher_tiers = [*active_tiers, self._tiers.top_tier][1:]  # the first is always called
            shadow_tiers = [
                tier for tier in higher_tiers if tier.config.name in self._shadow_tier_names
            ]
        router_ids = dict.fromkeys(tier.router_id for tier in all_tiers if tier.router_id)
        verifiers = [self._tiers.configured_verifier, *(tier.verifier for tier in active_tiers)]
        unique_verifiers = list({each.config.name: each for each in verifiers if each}.values())
        schedule = None
        if self._dry_run:
            schedule = SamplingSchedule(1.0)
        elif shadow_tiers:
            sampled_tiers = [*active_tiers, *shadow_tiers, *unique_verifiers]
            schedule = SamplingSchedule.from_config(
                self._config, active_tiers, sampled_tiers, self._tiers.top_tier
            )
        self._covered_plan = RoutingPlan(
            gated_tiers=() if bypass else active_tiers,
            bypass=bypass,
            final_client=self._tiers.top_tier.client,
            is_eligible=True,
            shadow_tiers=shadow_tiers,
            verifiers=unique_verifiers,
            sampling_schedule=schedule,
            router_id=",".join(router_ids) or None,
        )

    def _build_uncovered_plan(self, bypass: Bypass) -> RoutingPlan:
        """Return a plan that skips the gated tiers, but samples the request like any other."""
        plan = self._covered_plan
        return RoutingPlan(
            bypass=plan.bypass or bypass,
            final_client=plan.final_client,
            is_eligible=True,
            shadow_tiers=plan.shadow_tiers if self._dry_run else (),
            verifiers=plan.verifiers,
            sampling_schedule=plan.sampling_schedule,
            uncovered_tiers=() if self._dry_run else self._active_tiers,
            uncovered_reason=bypass.reason,
            router_id=plan.router_id,
        )

    def _build_passthrough_plan(self, bypass: Bypass) -> RoutingPlan:
        client = self._tiers.top_tier.client
        return RoutingPlan(bypass=bypass, final_client=client, is_eligible=False)


def _get_shadow_tier_names(config: ProjectConfig) -> set[str]:
    """Return the tiers on which the config allows shadow calls outside a dry run."""
    if config.observations_path is None:
        return set()
    if config.serving.shadow_cloud:
        return {"strong", "cloud"}
    return {"strong"} if config.router.ucci_shadow_strong else set()
