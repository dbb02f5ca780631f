"""Summarize a per-token uncertainty over a whole reply, and over its extracted fields.

The uncertainty is either the surprisal of the chosen token, or 1 minus the top-2 margin. Neither
is better in general: some servers report the candidates from before a grammar's mask, so that the
margin describes tokens that could not be chosen.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate
from math import exp, log
from typing import NamedTuple

from cascade.comparison.alignment import locate_fields
from cascade.comparison.extractor import Extraction
from cascade.comparison.json_values import Span

REPLY_STATISTIC_COUNT = 11
VALUE_STATISTIC_COUNT = 11
_LOG_OFFSET = 1e-4  # keeps the logarithm of 0 finite
_MIN_MENTION_LENGTH = 2  # a single character occurs anywhere by chance
_MAX_FIELD_COUNT = 64  # the search for a field scans the whole reply


class ValueTokens(NamedTuple):
    """Ranges of token indices, with one element per located field."""

    fields: list[Span]
    # A final answer often repeats an earlier sentence, and is then certain whether or not it is
    # correct. The model made its choice where it first wrote the value.
    first_mentions: list[Span]


def compute_log(value: float) -> float:
    """Return about log(value), and a finite result for 0."""
    return log(value + _LOG_OFFSET)


def locate_value_tokens(
    extraction: Extraction | None, answer: str, tokens: Sequence[str]
) -> ValueTokens:
    """Return the tokens of each field. If no field is found, the whole reply counts as one."""
    text = "".join(tokens)
    spans: list[Span] = []
    if extraction is not None:
        extraction = Extraction(extraction.value, extraction.fields[:_MAX_FIELD_COUNT])
        spans = [span for span in locate_fields(extraction, answer, text) if span]
    if not spans:
        return ValueTokens([(0, len(tokens))], [(0, len(tokens))])
    token_ends = list(accumulate(map(len, tokens)))
    located = ValueTokens([], [])
    for start, end in spans:
        length = end - start
        first_start = text.find(text[start:end]) if length >= _MIN_MENTION_LENGTH else start
        for ranges, offset in ((located.fields, start), (located.first_mentions, first_start)):
            first_token = bisect_right(token_ends, offset)
            last_token = bisect_left(token_ends, offset + length, first_token)
            ranges.append((first_token, last_token + 1))
    return located


def summarize_reply(uncertainties: Sequence[float]) -> list[float]:
    """Return `REPLY_STATISTIC_COUNT` statistics of at least one token's uncertainty."""
    count, total = len(uncertainties), sum(uncertainties)
    ordered = sorted(uncertainties)
    return [
        exp(-total / count),
        compute_log(total / count),
        compute_log(total),
        exp(-ordered[-1]),
        compute_log(ordered[-1]),
        compute_log(ordered[count - 2]),  # the second highest, if any
        compute_log(ordered[count // 2]),  # the upper median
        exp(-uncertainties[0]),
        compute_log(uncertainties[0]),
        compute_log(uncertainties[-1]),
        log(count),
    ]


def summarize_value(uncertainties: Sequence[float], value_tokens: ValueTokens) -> list[float]:
    """Return `VALUE_STATISTIC_COUNT` statistics of the fields' tokens and their context."""
    # A stop token may have no candidates, so a range can lie beyond the uncertainties.
    fields = [uncertainties[start:end] or (0.0,) for start, end in value_tokens.fields]
    field_sums = list(map(sum, fields))
    total, weakest_field_sum = sum(field_sums), max(field_sums)
    mention_sum = sum(sum(uncertainties[start:end]) for start, end in value_tokens.first_mentions)
    preceding = uncertainties[: min(value_tokens.fields)[0]]
    return [
        exp(-total),
        compute_log(total),
        compute_log(total / sum(map(len, fields))),
        compute_log(max(map(max, fields))),
        compute_log(max(field[0] for field in fields)),
        exp(-weakest_field_sum),
        compute_log(weakest_field_sum),
        exp(-mention_sum),
        compute_log(mention_sum),
        # The token after a field is the decision to end it.
        compute_log(sum(sum(uncertainties[end : end + 1]) for _, end in value_tokens.fields)),
        compute_log(sum(preceding) / max(len(preceding), 1)),  # the reasoning, if any
    ]
