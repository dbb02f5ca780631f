"""Select the prices at which the monitor values live calls."""

from dataclasses import dataclass

from cascade.config.fit_prices import VERIFIER_ROLE
from cascade.config.loader import ProjectConfig
from cascade.config.stages import CLOUD_API, LOCAL_STRONG
from cascade.fitting.costs.priced_calls import RELATIVE_PRICES
from cascade.llm.pricing import TokenPrices
from cascade.monitoring.monitored_fit import MonitoredFit, is_other_model
from cascade.workspace.prices import find_role_prices


@dataclass(frozen=True, kw_only=True)
class LivePrices:
    """The prices of the fit's models, and of the config's other models.

    Attributes
    ----------
    by_role : dict of str to TokenPrices
        For each of `MonitoredFit.roles`, and for "verifier" if the fit has one.
    by_stage : dict of str to TokenPrices
        For the config's tiers and candidates that have a price in the same unit.
    is_in_dollars : bool
        Otherwise the unit is that of `c_large`.
    relative_roles : frozenset of str
        The roles whose prices are only proportions, because the fit had no token counts. Their
        calls are scaled to the fit's mean cost.
    """

    by_role: dict[str, TokenPrices]
    by_stage: dict[str, TokenPrices]
    is_in_dollars: bool
    relative_roles: frozenset[str] = frozenset()


def list_top_stages(fit: MonitoredFit, config: ProjectConfig) -> list[str]:
    """Return the stages under which the fit's top tier may be logged, the most likely first."""
    if fit.has_dropped_tier or fit.options.stages[-1] == LOCAL_STRONG:
        return [CLOUD_API]
    has_both = {LOCAL_STRONG, CLOUD_API} <= {tier.stage for tier in config.tiers}
    return [LOCAL_STRONG] if has_both else [LOCAL_STRONG, CLOUD_API]


def select_live_prices(fit: MonitoredFit, config: ProjectConfig) -> LivePrices:
    """Return the config's prices if it has them for the fit's models, and otherwise the fit's."""
    profile = fit.profile
    servers = {server.stage: server for server in (*config.tiers, *config.candidates.values())}
    by_stage = find_role_prices(servers)
    top_stage = next((each for each in list_top_stages(fit, config) if each in servers), CLOUD_API)
    configured = {
        role: by_stage[stage]
        for role, stage, model in zip(
            fit.roles, (*fit.options.stages, top_stage), fit.models, strict=True
        )
        if stage in by_stage and not is_other_model(model, servers[stage].model)
    }
    fitted = {role: call.prices for role, call in profile.calls.items()}
    verifier = config.candidates.get(fit.options.verifier or "")
    if verifier and verifier.stage in by_stage:
        configured[VERIFIER_ROLE] = by_stage[verifier.stage]
    if profile.is_in_dollars:
        return LivePrices(by_role=fitted | configured, by_stage=by_stage, is_in_dollars=True)
    # A budget is in the unit of the costs per call that accompany it.
    are_priced = configured.keys() >= set(fit.roles) and fit.options.budget is None
    if are_priced and _has_token_prices(configured[fit.roles[-1]]):
        defaults = {VERIFIER_ROLE: configured[fit.roles[0]]}  # as in the fit
        return LivePrices(by_role=defaults | configured, by_stage=by_stage, is_in_dollars=True)
    relative_roles = frozenset(role for role in fitted if not _has_token_prices(fitted[role]))
    return LivePrices(
        by_role=fitted | dict.fromkeys(relative_roles, RELATIVE_PRICES),
        by_stage={},
        is_in_dollars=False,
        relative_roles=relative_roles,
    )


def _has_token_prices(prices: TokenPrices) -> bool:
    return bool(prices.input or prices.output)
