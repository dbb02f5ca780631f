"""The record of one request: which tiers were called, which one answered, and why."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from cascade.llm.pricing import TokenUsage


class Reason(StrEnum):
    """Why an answer was served, a request was escalated, or the lower tiers were bypassed."""

    # The tier's answer is served.
    CONFIDENT = "confident"
    NO_ROUTER = "no_router"
    TOP_TIER = "top_tier"
    # The answer is an input of a gated tier's score.
    VERIFIER = "verifier"
    # The request is escalated to the next tier.
    UNCERTAIN = "uncertain"
    PRE_ROUTED = "pre_routed"
    TOKEN_CAP = "token_cap"
    VERIFIER_FAILED = "verifier_failed"
    NO_U = "no_u"
    NO_CONFIDENCE = "no_confidence"
    INVALID_ANSWER = "invalid_answer"
    EMPTY_ANSWER = "empty_answer"
    FILTERED = "filtered"
    TRUNCATED = "truncated"
    FAILED = "failed"
    TIMED_OUT = "timed_out"
    CIRCUIT_OPEN = "circuit_open"
    ROUTER_MISSING = "router_missing"
    ROUTER_INVALID = "router_invalid"
    ROUTER_MISMATCH = "router_mismatch"
    OTHER_SERVER = "other_server"
    OTHER_MODEL = "other_model"
    OTHER_LARGE_MODEL = "other_large_model"
    OTHER_VERIFIER = "other_verifier"
    LARGE_MODEL_UNCONFIRMED = "large_model_unconfirmed"
    OTHER_STOP_TOKEN = "other_stop_token"
    OTHER_LENGTH = "other_length"
    DROPPED = "dropped"
    # The request bypasses the gated tiers.
    OUT_OF_SCOPE = "out_of_scope"
    TOOLS = "tools"
    SEVERAL_CHOICES = "several_choices"
    NOT_TEXT = "not_text"
    OPTION = "option"
    DRY_RUN = "dry_run"
    DISABLED = "disabled"
    OPTED_OUT = "opted_out"
    FORWARDED = "forwarded"
    AUTO = "auto"

    @property
    def is_served(self) -> bool:
        """Whether the answer of a tier call with this reason is returned to the client."""
        return self in _SERVED_REASONS


_SERVED_REASONS = frozenset({Reason.CONFIDENT, Reason.NO_ROUTER, Reason.TOP_TIER})


@dataclass(frozen=True, slots=True)
class TierCall:
    """One call to a tier, and the gate's decision on its answer.

    Attributes
    ----------
    tier : str
        "fast", "strong", "cloud" or "verifier"; "auto" for a model that dollar routing selected.
    model : str
        The model name that the server reported, or the configured name if it reported none.
    reason : Reason
        Why the answer was served or escalated.
    usage : TokenUsage
        The token counts of this call.
    u : float or None
        The answer's uncertainty. None if the response had no usable logprobs.
    error_probability : float or None
        The router's p_hat. None if the router was not evaluated.
    """

    tier: str
    model: str
    reason: Reason
    usage: TokenUsage
    u: float | None = None
    error_probability: float | None = None


@dataclass(slots=True)
class RoutingTrace:
    """How the gate routed one request.

    Attributes
    ----------
    request_id : str
        The `request_id` of the request's rows in the observation log.
    tier : str
        The tier whose answer is served.
    reason : Reason
        The reason of the last escalation. Without an escalation, why the first tier's answer
        was served, or why the gated tiers were bypassed.
    option : str or None
        The request option that the calibration does not cover, if one caused the bypass.
    sampled : bool
        Whether the request was sampled for shadow calls.
    steps : list of TierCall
        The calls that the client waited for, in order, with a verifier before its tier. Shadow
        calls are not included.
    escalations : dict of str to Reason
        Each gated tier that escalated or was skipped, in order.
    router_id : str or None
        The id of the routers' fit, or their ids joined by commas if they differ. None if no
        router is loaded, or if the request is passed through.
    replaced_temperature : str or None
        The temperature that the serving tier received in place of the client's, or "default" if
        it received none. None if the client's was used, or the client set none.
    application : str or None
        The application that served the request. None if the config has no `[applications]`.
    """

    request_id: str
    tier: str
    reason: Reason
    option: str | None
    sampled: bool
    steps: list[TierCall]
    escalations: dict[str, Reason]
    router_id: str | None
    replaced_temperature: str | None = None
    application: str | None = None


@dataclass(frozen=True, slots=True)
class GateResult:
    """The gate's answer to one request.

    Attributes
    ----------
    text : str or None
        The answer. None if the response has no text, as with a tool call.
    completion : dict
        The chat completion in OpenAI's format. Its `usage` sums all of `route.steps`.
    route : RoutingTrace
        How the request was routed.
    """

    text: str | None
    completion: dict[str, Any]
    route: RoutingTrace
