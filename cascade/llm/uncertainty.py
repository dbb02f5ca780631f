"""Compute an answer's uncertainty u from its token logprobs, exactly as DuDuClaw does.

u = 1 - mean(p1 - p2), where p1 and p2 are the two highest probabilities at a token position.
"""

from collections.abc import Sequence
from math import exp
from typing import Any

from msgspec import Struct

MIN_LOGPROB = -9999.0  # the sentinel logprob that represents probability 0
_ROUNDING_TOLERANCE = 1e-9  # a logprob may exceed 0 by this much

type Top2Logprobs = list[tuple[float, float]]


class _TopLogprob(Struct, gc=False):
    logprob: float | None = None


class TokenLogprobs(Struct, gc=False):
    """One element of a choice's `logprobs.content`."""

    top_logprobs: list[_TopLogprob] | None = None
    logprob: float | None = None  # of the generated token


class UncertaintyResult(Struct, gc=False):
    """u and the related statistics, or the reason why u is undefined.

    The fields have the same meaning as those of `ParsedCompletion`.
    """

    u: float | None = None
    u_reason: str | None = None
    mean_logprob: float | None = None
    top2_logprobs: Top2Logprobs | None = None
    sentinel_tokens: int = 0


def compute_uncertainty(tokens: list[TokenLogprobs], *, drop_last_token: bool) -> UncertaintyResult:
    """Compute u over `tokens`.

    With `drop_last_token`, the last token is a stop token. It is excluded from `u` and
    `mean_logprob`, but included in `top2_logprobs` if it has two candidates.
    """
    scored_tokens = tokens[:-1] if drop_last_token else tokens
    if not scored_tokens:
        return UncertaintyResult(u_reason="no token is left once the stop token is dropped")
    # This loop runs for every token of every gated request, so it computes all sums in one pass.
    top2_logprobs: Top2Logprobs = []
    margin_sum = logprob_sum = 0.0
    sentinel_count = 0
    token: Any  # a missing value raises in the fast path, which is cheaper than testing for it
    for token in scored_tokens:
        # Fast path: servers normally send exactly two valid candidates in descending order.
        try:
            first_candidate, second_candidate = token.top_logprobs
            first = first_candidate.logprob
            second = second_candidate.logprob
            logprob = token.logprob
            if first <= 0.0 and second <= first and second >= MIN_LOGPROB and logprob > MIN_LOGPROB:
                top2_logprobs.append((first, second))
                margin_sum += exp(first) - exp(second)
                logprob_sum += logprob
                continue
        except TypeError, ValueError:
            pass
        top2 = _select_top2_logprobs(token)
        if top2 is None or top2[0] > _ROUNDING_TOLERANCE:
            cause = (
                "a positive score, which is not a logprob" if top2 else "fewer than two candidates"
            )
            reason = f"token {len(top2_logprobs) + 1} has {cause}"
            return UncertaintyResult(u_reason=reason, sentinel_tokens=sentinel_count)
        first, second = min(top2[0], 0.0), min(top2[1], 0.0)
        top2_logprobs.append((first, second))
        margin_sum += exp(first) - exp(second)
        logprob = token.logprob
        if logprob is None or not logprob > MIN_LOGPROB:  # the negation also matches NaN
            sentinel_count += logprob is not None
            logprob = first
        logprob_sum += logprob
    if drop_last_token and (stop_top2 := _select_top2_logprobs(tokens[-1])):
        top2_logprobs.append((min(stop_top2[0], 0.0), min(stop_top2[1], 0.0)))
    return UncertaintyResult(
        u=min(1.0, max(0.0, 1.0 - margin_sum / len(scored_tokens))),
        mean_logprob=logprob_sum / len(scored_tokens),
        top2_logprobs=top2_logprobs,
        sentinel_tokens=sentinel_count,
    )


def list_chosen_logprobs(tokens: Sequence[TokenLogprobs]) -> list[float] | None:
    """Return each generated token's logprob, in [MIN_LOGPROB, 0], or None if one is invalid."""
    logprobs = []
    for token in tokens:
        logprob = token.logprob
        if logprob is None or not logprob <= _ROUNDING_TOLERANCE:  # the negation also matches NaN
            return None
        logprobs.append(logprob if MIN_LOGPROB <= logprob <= 0.0 else _clip_logprob(logprob))
    return logprobs or None


def _clip_logprob(logprob: float) -> float:
    return min(0.0, max(MIN_LOGPROB, logprob))


def _select_top2_logprobs(token: TokenLogprobs) -> tuple[float, float] | None:
    """Return the two highest logprobs of `token`, or None if it has fewer than two."""
    logprobs = [
        max(logprob, MIN_LOGPROB)
        for candidate in token.top_logprobs or ()
        if (logprob := candidate.logprob) is not None and logprob == logprob  # excludes NaN
    ]
    logprobs.sort(reverse=True)
    return (logprobs[0], logprobs[1]) if len(logprobs) >= 2 else None
