"""Build the request body that each kind of tier receives, in collection and in the gate."""

from collections.abc import Mapping, Sequence
from typing import Any

from cascade.config.models import GenerationConfig, ServerConfig
from cascade.llm.request_settings import (
    SAMPLING_OPTIONS,
    TOKEN_LIMIT_OPTIONS,
    is_neutral_value,
    select_effective_options,
)
lazy from cascade.config.loader import ProjectConfig

type RequestBody = dict[str, Any]

LOGPROB_OPTIONS = frozenset({"logprobs", "top_logprobs"})
_STREAM_OPTIONS = ("stream", "stream_options")
_OPTIONS_SET_BY_GATE = SAMPLING_OPTIONS | {
    *("model", "stop", *LOGPROB_OPTIONS),
    *TOKEN_LIMIT_OPTIONS,
    *_STREAM_OPTIONS,
}


class AdaptableBody(dict[str, Any]):
    """A request body whose `default_options` were not set by the client or by `extra_body`.

    `ModelClient` omits such an option if the server rejects it.
    """

    default_options: frozenset[str] = frozenset()


def get_token_limit(body: Mapping[str, Any]) -> int | None:
    """Return the maximum number of completion tokens that `body` sets, if any."""
    for option in TOKEN_LIMIT_OPTIONS:
        if (token_limit := body.get(option)) is not None:
            return token_limit
    return None


def build_request_body(
    server: ServerConfig, messages: Sequence[Any], generation: GenerationConfig | None = None
) -> RequestBody:
    """Return a request body with the settings that calibration assumes.

    These are temperature 0 and, if `server.logprobs` is set, the top 2 logprobs of each token.
    """
    body: RequestBody = {"model": server.model, "messages": messages}
    if server.send_temperature:
        body["temperature"] = 0
    if generation:
        body[server.max_tokens_field] = generation.max_tokens
        if generation.stop:
            body["stop"] = generation.stop
    if server.logprobs:
        body.update(logprobs=True, top_logprobs=2)
    return body | server.extra_body


def build_gated_body(
    client_body: Mapping[str, Any], server: ServerConfig, generation: GenerationConfig
) -> RequestBody:
    """Return the body for a gated tier: the calibration's request, plus the client's options.

    The call is never streamed, runs at temperature 0 and asks for at least two candidates for
    each token, because the router was fitted on such answers.
    """
    client_stop = client_body.get("stop") or []
    stop = [*generation.stop, *([client_stop] if isinstance(client_stop, str) else client_stop)]
    token_limit = get_token_limit(client_body)
    merged_generation = GenerationConfig(
        max_tokens=generation.max_tokens if token_limit is None else token_limit,
        stop=list(dict.fromkeys(stop)),
    )
    client_options = {
        option: value
        for option, value in select_effective_options(client_body).items()
        if option not in _OPTIONS_SET_BY_GATE
    }
    body = AdaptableBody(client_options)
    body |= build_request_body(server, client_body["messages"], merged_generation)
    if client_body.get("logprobs"):
        body.update(logprobs=True, top_logprobs=max(2, client_body.get("top_logprobs") or 0))
    else:
        body.default_options = LOGPROB_OPTIONS.intersection(body).difference(server.extra_body)
    return body


def build_top_tier_body(
    client_body: Mapping[str, Any],
    server: ServerConfig,
    config: ProjectConfig,
    *,
    stream: bool = False,
) -> AdaptableBody:
    """Return the client's request, with the configured defaults for the options that it omits."""
    # A stop string or a token limit that the client did not set would cut its JSON.
    is_structured = client_body.get("tools") or not is_neutral_value(
        "response_format", client_body.get("response_format")
    )
    generation = None if is_structured else config.generation
    defaults = build_request_body(server, client_body["messages"], generation)
    # No tier can replace a truncated top-tier answer, so the built-in max_tokens is not sent.
    if get_token_limit(client_body) is not None or not config.is_max_tokens_set:
        defaults.pop(server.max_tokens_field, None)
    if stream or client_body.get("temperature") or "logprobs" in client_body:
        defaults.pop("logprobs", None)
        defaults.pop("top_logprobs", None)
    options = {
        option: value
        for option, value in build_passthrough_body(client_body, server, stream=stream).items()
        if value is not None
    }
    if client_body.get("top_p") is not None:  # some models reject temperature together with top_p
        defaults.pop("temperature", None)
    body = AdaptableBody(defaults | options)
    body.default_options = frozenset(defaults.keys() - options.keys())
    return body


def build_passthrough_body(
    client_body: Mapping[str, Any], server: ServerConfig, *, stream: bool
) -> RequestBody:
    """Return the client's request with only the changes that the settings of `server` require."""
    body = {
        option: value
        for option, value in client_body.items()
        if option not in _STREAM_OPTIONS and option not in TOKEN_LIMIT_OPTIONS
    }
    body["model"] = server.model
    if not server.send_temperature:
        body.pop("temperature", None)
    # The client's own field is not used, because Ollama ignores max_completion_tokens.
    if (token_limit := get_token_limit(client_body)) is not None:
        body[server.max_tokens_field] = token_limit
    if stream:
        body["stream"] = True
        if stream_options := client_body.get("stream_options"):
            body["stream_options"] = stream_options
    return body | server.extra_body
