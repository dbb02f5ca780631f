"""Decode the fields that observations and pairs keep encoded.

A value of another type is treated as absent, because it is from a column of the user's own.
"""

from functools import lru_cache
from typing import Any

import msgspec

from cascade.io.json_parser import check_nesting_depth
from cascade.llm.request_options import RequestOptions, compute_options_identity
from cascade.schemas.pair import CandidateAnswer, Pair
lazy from cascade.schemas.observation import Observation

_MAX_CACHED_OPTIONS = 64  # most rows of a file have the same few options


def decode_tokens(row: Observation | Pair) -> list[str] | None:
    """Return the text of each token of the row's answer, with any stop token."""
    return _decode_optional(row.tokens, list[str])


def decode_token_logprobs(row: Observation | Pair) -> list[float] | None:
    """Return the logprob of each token of the row's answer, with any stop token."""
    return _decode_optional(row.token_logprobs, list[float])


def decode_candidate_answers(pair: Pair) -> dict[str, CandidateAnswer]:
    """Return the answer of each candidate that was called, by its name."""
    return _decode_optional(pair.candidates, dict[str, CandidateAnswer]) or {}


def decode_request_options(row: Observation | Pair) -> RequestOptions:
    """Return the client's own options. The result is shared between rows: do not modify it."""
    return _decode_options(bytes(row.request_options))[0]


def get_options_identity(row: Observation | Pair) -> str:
    """Return `compute_options_identity` of the row's request options."""
    return _decode_options(bytes(row.request_options))[1]


@lru_cache(maxsize=_MAX_CACHED_OPTIONS)
def _decode_options(encoded_options: bytes) -> tuple[RequestOptions, str]:
    values = _decode_optional(encoded_options, dict[str, Any]) or {}
    try:
        check_nesting_depth(values)
    except RecursionError:  # the digest is computed recursively
        values = {}
    options = frozendict(values)
    return options, compute_options_identity(options)


def _decode_optional[T](encoded: bytes | msgspec.Raw, value_type: type[T]) -> T | None:
    try:
        return msgspec.json.decode(encoded, type=value_type)
    except ValueError, RecursionError:
        return None
