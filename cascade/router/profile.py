"""The figures of a fit with which the monitor compares live traffic.

A router file stores them as `fit.profile`, so that the monitor need not read the snapshot. Every
mean is over requests, so a prompt counts as often as it recurs.
"""

from msgspec import Struct

from cascade.llm.pricing import TokenPrices


class CallProfile(Struct, frozen=True, kw_only=True):
    """The calls to one model, in dollars or in the unit of `c_large`."""

    prices: TokenPrices  # only `per_call` is set if the calls have no token counts
    mean_cost: float


class TopTierProfile(Struct, frozen=True, kw_only=True):
    """The cost of the top tier's calls for the kept requests, or for the escalated ones.

    `cost_ratio` divides it by the cost that the first tier's token counts would have at the top
    tier's prices. It has the estimate and its bounds, and is None without token counts.
    """

    mean_cost: float
    cost_ratio: tuple[float, float, float] | None = None


class DisagreementProfile(Struct, frozen=True, kw_only=True):
    """The kept answers that differ from the top tier's.

    Each of `samples` is a number of such answers, and the effective number of kept answers.
    """

    rate: float
    samples: list[tuple[int, int]]


class TrafficProfile(Struct, frozen=True, kw_only=True):
    """A fit's requests, as its routers serve them.

    Attributes
    ----------
    kept_share, saving : float
    is_in_dollars : bool
    calls : dict of str to CallProfile
        By role: "small", "middle", "large" and "verifier", as far as the fit has them.
    kept, escalated : TopTierProfile
    max_cost : float
        The highest cost of an escalated prompt in the calibration set.
    disagreement : DisagreementProfile or None
        None if no answer is kept.
    u_quantiles : list of float
        Equally spaced quantiles of the first called tier's u, from its minimum to its maximum.
    u_count : int
        The number of requests that have this u and a score.
    last_time : str or None
        The time of the last request.
    has_untimed_requests : bool
        Whether a request has a `request_id` but no time, so that only that identifies it in a log.
    """

    kept_share: float
    saving: float
    is_in_dollars: bool
    calls: dict[str, CallProfile]
    kept: TopTierProfile
    escalated: TopTierProfile
    max_cost: float
    disagreement: DisagreementProfile | None
    u_quantiles: list[float]
    u_count: int
    last_time: str | None
    has_untimed_requests: bool
