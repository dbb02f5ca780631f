"""Check that the router files of a joint fit are served together.

A fit with stage "both" certifies its two thresholds as a pair. Neither holds beside another one.
"""

import logging
from collections.abc import Sequence

from cascade.config.models import TierConfig
from cascade.gate.policies.escalation_policy import ConstantPolicy, Policy
from cascade.gate.trace import Reason
from cascade.router.model import is_mixed_set

logger = logging.getLogger(__name__)


def reconcile_policies(tiers: Sequence[TierConfig], policies: Sequence[Policy]) -> list[Policy]:
    """Return `policies`, or policies that escalate if they hold only a part of a joint fit."""
    if _is_complete_set(policies):
        return list(policies)
    found_ids = ", ".join(
        f"{tier.name}={get_router_id(policy) or 'none'}"
        for tier, policy in zip(tiers, policies, strict=True)
    )
    logger.warning(
        "EVERY answer escalates: a fit of three tiers requires both of its router files; got the "
        "router ids %s. Name both files under [router], and fit again or restore a complete set "
        "with `cascade router rollback`.",
        found_ids,
    )
    return [
        ConstantPolicy(Reason.ROUTER_MISMATCH, policy.router)
        if policy.forced_reason in (None, Reason.NO_ROUTER)
        else policy
        for policy in policies
    ]


def get_router_id(policy: Policy) -> str | None:
    """Return the id of the fit that produced the policy's router file, if one is loaded."""
    return policy.router.fit_id if policy.router else None


def _is_complete_set(policies: Sequence[Policy]) -> bool:
    routers = [policy.router for policy in policies if policy.router]
    joint_fits = [router.metadata for router in routers if router.metadata.is_joint]
    if not joint_fits:
        return True
    if len(policies) == 1:
        # A fast tier that served nothing in the fit may be removed from the config.
        served_shares = joint_fits[0].validation.get("served_shares")
        is_fast_unused = isinstance(served_shares, list) and served_shares[:1] == [0]
        return joint_fits[0].stage == "local_strong" and is_fast_unused
    return len(joint_fits) == len(policies) and not is_mixed_set(routers)
