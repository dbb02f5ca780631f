"""Adapt a tier's response for the client: the requested logprobs, and the usage of all calls."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from cascade.errors import ServerError
from cascade.gate.chat_request import ChatRequest
from cascade.gate.trace import Reason, RoutingTrace, TierCall
from cascade.llm.client import TimedResponse
from cascade.llm.completion import decode_json
from cascade.llm.pricing import TokenUsage
from cascade.llm.streaming import Chunk

_SEARCH_LENGTH = 32  # searching for a long pattern is slow


class _EncodedChoice(msgspec.Struct, gc=False):
    logprobs: msgspec.Raw


class _EncodedCompletion(msgspec.Struct, gc=False):
    choices: tuple[_EncodedChoice]


_decode_encoded_completion = msgspec.json.Decoder(_EncodedCompletion).decode


def build_client_completion(
    response: TimedResponse, request: ChatRequest, trace: RoutingTrace
) -> dict[str, Any]:
    """Return the served `response` as a chat completion in OpenAI's format."""
    body = response.body
    if response.completion.token_entries and not request.options.logprobs:
        body = _remove_logprobs(body)
    completion: dict[str, Any] = decode_json(body)
    calls = trace.steps
    for choice in completion["choices"]:
        if not request.options.logprobs:
            choice["logprobs"] = None
        elif calls[-1].reason is not Reason.TOP_TIER:
            # A gated tier returns at least two candidates, even if the client requested fewer.
            for entry in (choice.get("logprobs") or {}).get("content") or ():
                candidates = entry.get("top_logprobs") or []
                entry["top_logprobs"] = candidates[: request.options.top_logprobs or 0]
    if any(call.usage.prompt_tokens or call.usage.completion_tokens for call in calls):
        completion["usage"] = _sum_usage(completion.get("usage") or {}, calls)
    return completion


def build_client_chunk(
    chunk: Chunk, request: ChatRequest, trace: RoutingTrace, configured_model: str
) -> Chunk | None:
    """Return a chunk of the top tier's stream, or None for a usage chunk to hide from the client.

    The gate requests the usage chunk for its own metrics even if the client does not.
    """
    if not chunk.get("usage"):
        return chunk
    if not (chunk.get("choices") or request.includes_usage_chunk):
        return None
    try:
        usage = msgspec.convert(chunk["usage"], TokenUsage)
    except msgspec.ValidationError as error:
        raise ServerError(
            f"{configured_model}: the `usage` of a stream chunk is malformed ({error})."
        ) from error
    call = TierCall(trace.tier, chunk.get("model") or configured_model, Reason.TOP_TIER, usage)
    return chunk | {"usage": _sum_usage(chunk["usage"], [*trace.steps, call])}


def _remove_logprobs(body: bytes) -> bytes:
    """Return a completion without its logprobs, which take most of the time to decode."""
    try:
        logprobs = bytes(_decode_encoded_completion(body).choices[0].logprobs)
    except ValueError:  # it has several choices, or is not strict JSON
        return body
    # The object has unescaped quotes, so it cannot also occur inside a string.
    start = body.find(logprobs[:_SEARCH_LENGTH])
    if body.startswith(logprobs, start):
        return body[:start] + b"null" + body[start + len(logprobs) :]
    return body


def _sum_usage(served_usage: Mapping[str, Any], calls: Sequence[TierCall]) -> dict[str, Any]:
    """Return `served_usage`, the usage of the last of `calls`, with counts summed over all.

    A count that a server did not report adds 0 to the sums and is null in `cascade_tiers`.
    """
    usage_by_call = []
    prompt_tokens = completion_tokens = call_total = 0
    for call in calls:
        usage = call.usage
        usage_by_call.append(
            {
                "tier": call.tier,
                "model": call.model,
                "prompt_tokens": usage.prompt_tokens,
                "completion_tokens": usage.completion_tokens,
            }
        )
        prompt_tokens += usage.prompt_tokens or 0
        completion_tokens += usage.completion_tokens or 0
        call_total = (usage.prompt_tokens or 0) + (usage.completion_tokens or 0)
    # A server that omits `prompt_tokens` may still report a total.
    served_total = served_usage.get("total_tokens")
    extra_tokens = served_total - call_total if isinstance(served_total, int) else 0
    return {
        **served_usage,
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens + extra_tokens,
        "cascade_tiers": usage_by_call,
    }
