"""Decide which pairs repeat one request: the same prompt in the same context.

A prompt's context is its system prompt, client settings, tools and response format. With the first
context in which a prompt occurs, a request has the hash of the prompt alone, as in version 0.1.0.
With any other it has the hash of the whole request. Appending rows therefore changes no hash.
"""

from operator import attrgetter

import msgspec

from cascade.data.splits import compute_stable_hash
from cascade.io.field_types import RAW_NULL
from cascade.schemas.pair import Pair
from cascade.schemas.row_details import get_options_identity

# All that `compute_context_hash` reads.
get_context_fields = attrgetter(
    "system_prompt", "request_settings", "large_request_settings", "request_options"
)


def compute_context_hash(pair: Pair) -> int:
    """Return a stable hash of the pair's context."""
    # A client's option is sent to both tiers, whereas `extra_body` belongs to one of them.
    settings = (pair.request_settings or {}).items()
    if settings and pair.large_request_settings is not None:
        client_settings = sorted(settings & pair.large_request_settings.items())
    else:
        client_settings = sorted(settings)
    context = (pair.system_prompt or "").strip()
    if client_settings:
        context += f"\0{msgspec.json.encode(client_settings).decode()}"
    if pair.request_options is not RAW_NULL and (identity := get_options_identity(pair)):
        context += f"\0{identity}"
    return compute_stable_hash(context)


def compute_request_hash(prompt_hash: int, context_hash: int, first_context_hash: int) -> int:
    """Return the hash that determines a request's default split and its labelling order."""
    if context_hash == first_context_hash:
        return prompt_hash
    return compute_stable_hash(f"{prompt_hash} {context_hash}")
