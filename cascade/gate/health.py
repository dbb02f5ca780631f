"""The state of the gated tiers, for the proxy's /health."""

from dataclasses import dataclass
from typing import Self

from cascade.gate.tiers.chain import GatedTier
from cascade.gate.trace import Reason

_HEALTHY_REASONS = (None, Reason.NO_ROUTER, Reason.DROPPED, Reason.DISABLED)


@dataclass(frozen=True)
class TierHealth:
    """The state of one gated tier.

    Attributes
    ----------
    forced_reason : Reason or None
        The reason that every request currently gets at this tier. None if its router decides.
    router_id : str or None
        The id of the loaded router's fit.
    """

    forced_reason: Reason | None
    router_id: str | None

    @classmethod
    def from_tier(cls, tier: GatedTier, *, is_enabled: bool) -> Self:
        reason = tier.policy.forced_reason
        if not is_enabled:
            reason = Reason.DISABLED
        elif tier.stop_token_check.has_failed:
            reason = Reason.OTHER_STOP_TOKEN
        elif tier.is_circuit_open and reason is not Reason.DROPPED:
            reason = Reason.CIRCUIT_OPEN
        return cls(reason, tier.router_id)

    @property
    def is_healthy(self) -> bool:
        """Whether the tier works as configured."""
        return self.forced_reason in _HEALTHY_REASONS
