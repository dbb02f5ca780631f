"""Version 1 of the learned signal's features, which router files of Cascade 0.1.0 use.

Those files store weights for exactly these values, so they must never change.
"""

from collections.abc import Sequence
from math import exp, log, log1p

from cascade.signals.inputs import SignalInput
from cascade.signals.token_features import compute_log
from cascade.signals.word_features import BUCKET_COUNT as BUCKET_COUNT
from cascade.signals.word_features import get_question, hash_question_and_answer

FEATURES_VERSION = 1
STATISTIC_COUNT = 17


def extract_features(signal_input: SignalInput) -> tuple[list[float], set[int]]:
    """Return the numeric statistics and the hash buckets of an answer, which must have a u."""
    u = signal_input.u
    if u is None:
        raise ValueError("signal_input.u must be a number; got None.")
    prompt = signal_input.prompt or ""
    answer = (signal_input.answer or "").strip()
    statistics = [
        u,
        compute_log(u),
        log1p(len(answer)),
        log1p(len(prompt)),
        signal_input.finish_reason not in (None, "stop"),
        answer in prompt,
        answer[-1:].isalnum(),
        *_compute_token_statistics(signal_input.top2_logprobs, u),
    ]
    return statistics, hash_question_and_answer(get_question(prompt), answer)


def _compute_token_statistics(
    top2_logprobs: Sequence[tuple[float, float]] | None, u: float
) -> list[float]:
    """Summarize the uncertainties of the tokens.

    Without `top2_logprobs`, as in a DuDuClaw log, the answer counts as one token of uncertainty u.
    """
    if top2_logprobs:
        token_uncertainties = [1.0 - exp(first) + exp(second) for first, second in top2_logprobs]
        first_alternative_probability = exp(top2_logprobs[0][1])
    else:
        token_uncertainties = [u]
        first_alternative_probability = u / 2
    first_uncertainty, last_uncertainty = token_uncertainties[0], token_uncertainties[-1]
    token_count = len(token_uncertainties)
    token_uncertainties.sort()
    max_uncertainty = token_uncertainties[-1]
    return [
        max_uncertainty,
        compute_log(max_uncertainty),
        first_uncertainty,
        compute_log(first_uncertainty),
        compute_log(last_uncertainty),
        compute_log(token_uncertainties[token_count - 2]),  # the second highest, if any
        compute_log(token_uncertainties[token_count // 2]),  # the upper median
        compute_log(sum(token_uncertainties)),
        first_alternative_probability,
        log(token_count),
    ]
