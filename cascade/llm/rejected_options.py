"""Adapt a request to a server that rejects an option which the client did not choose.

Such an option is a default that Cascade adds, or the name of the token limit.
"""

import re
from collections.abc import Collection, Mapping
from typing import Any

from cascade.errors import ServerError
from cascade.llm.error_classification import (
    extract_error_message,
    is_prompt_error,
    parse_error_body,
)
from cascade.llm.request_body import LOGPROB_OPTIONS, AdaptableBody

_REJECTION_STATUSES = (400, 403, 422)
_OMITTABLE_OPTIONS = LOGPROB_OPTIONS | {"stop", "temperature"}


def find_rejected_options(
    body: Mapping[str, Any], error: ServerError, known_options: Collection[str]
) -> set[str]:
    """Return the options of `body` that `error` rejects, other than `known_options`.

    Only the options that `adapt_body` can change are returned.
    """
    if error.status not in _REJECTION_STATUSES or is_prompt_error(error):
        return set()
    error_object = parse_error_body(error.body)
    text = f"{error_object.get('param')} {extract_error_message(error.body, ())}"
    words = set(re.findall(r"\w+", text.lower()))
    options = (words - LOGPROB_OPTIONS) & _get_omittable_options(body)
    if "logprob" in text.lower():
        # Servers use one word for both options, so first try without the candidates only.
        remaining = _get_omittable_options(body).difference(known_options) & LOGPROB_OPTIONS
        options |= remaining & {"top_logprobs"} or remaining
    if "max_tokens" in body and "max_completion_tokens" in words:
        options.add("max_tokens")
    return options.difference(known_options)


def adapt_body(body: Mapping[str, Any], rejected_options: Collection[str]) -> Mapping[str, Any]:
    """Return `body` without its rejected defaults, and with a rejected `max_tokens` renamed."""
    if not rejected_options:
        return body
    omitted_options = _get_omittable_options(body).intersection(rejected_options)
    adapted = {option: value for option, value in body.items() if option not in omitted_options}
    if "max_tokens" in rejected_options and "max_tokens" in adapted:
        adapted.setdefault("max_completion_tokens", adapted.pop("max_tokens"))
    return adapted


def _get_omittable_options(body: Mapping[str, Any]) -> frozenset[str]:
    if isinstance(body, AdaptableBody):
        return body.default_options & _OMITTABLE_OPTIONS
    return frozenset()
