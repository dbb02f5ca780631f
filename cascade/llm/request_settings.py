"""Identify the options of a request that can change the answer.

This is an allowlist: an unknown option is assumed to change the answer.
"""

import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import msgspec

lazy from cascade.config.models import ServerConfig

type RequestSettings = dict[str, str]  # the digest of each option's value, by option name

TOKEN_LIMIT_OPTIONS = ("max_completion_tokens", "max_tokens")  # in order of precedence
# A gated tier runs at temperature 0, where a client's sampling options have no effect.
SAMPLING_OPTIONS = frozenset({"temperature", "top_p", "top_k", "min_p"})
# These options do not change the tokens of an answer at temperature 0. A token limit can only
# truncate the answer, which `find_answer_defect` detects.
HARMLESS_OPTIONS = SAMPLING_OPTIONS | {
    *("model", "messages", "stream", "stream_options", "logprobs", "top_logprobs", "seed"),
    *TOKEN_LIMIT_OPTIONS,
    *("user", "metadata", "store", "service_tier", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
}
_NEUTRAL_VALUES_BY_OPTION = frozendict[str, tuple[Any, ...]](
    n=(1,),
    frequency_penalty=(0,),
    presence_penalty=(0,),
    repetition_penalty=(1,),
    response_format=({"type": "text"},),
    modalities=(["text"],),
    tool_choice=("none", "auto"),
    parallel_tool_calls=(True, False),
)
_DEFINITION_OPTIONS = frozenset({"tools", "response_format"})
_DIGEST_LENGTH = 16


def is_neutral_value(option: str, value: Any) -> bool:
    """Return whether sending `option` with `value` is equivalent to omitting it."""
    return value in (None, [], {}) or value in _NEUTRAL_VALUES_BY_OPTION.get(option, ())


def select_effective_options(body: Mapping[str, Any]) -> dict[str, Any]:
    """Return the items of `body`, except those that are equivalent to omitting the option."""
    options = {
        option: value for option, value in body.items() if not is_neutral_value(option, value)
    }
    if "tools" in options:  # the options that restrict tool calls are neutral only without tools
        for option in ("tool_choice", "parallel_tool_calls"):
            if body.get(option) not in (None, "auto"):
                options[option] = body[option]
    return options


def extract_request_settings(
    body: Mapping[str, Any], server: ServerConfig | None = None
) -> RequestSettings:
    """Return the options in `body` that can change the answer, sorted by name.

    Values are replaced by digests, because they may contain a secret or the words of a schema.

    `server` is the tier that receives `body`. Sampling options count only if they come from its
    configuration, because that overrides temperature 0 for every request.
    """
    options = {
        option: value
        for option, value in select_effective_options(body).items()
        if option not in HARMLESS_OPTIONS
    }
    if server is not None:
        options |= _get_sampling_overrides(server)
    if isinstance(stop := options.get("stop"), str | list):
        options["stop"] = [stop] if isinstance(stop, str) else sorted(set(map(str, stop)))
    for option in options.keys() & _DEFINITION_OPTIONS:
        options[option] = _normalize_definition(options[option])
    settings = {option: _compute_digest(options[option]) for option in sorted(options)}
    return settings | extract_conversation_settings(body.get("messages", ()))


def extract_conversation_settings(messages: Sequence[Mapping[str, Any]]) -> RequestSettings:
    """Return the kind of conversation as the setting "messages", or nothing for a single turn.

    A sample of single questions says nothing about follow-up turns, tool results or prefills.
    """
    roles = [message.get("role") for message in messages]
    if "tool" in roles:
        kind = "tool_results"
    elif "assistant" in roles[:-1]:
        kind = "earlier_turns"
    else:
        kind = ""
    if roles[-1:] == ["assistant"]:
        kind += "+prefill"
    return {"messages": _compute_kind_digest(kind)} if kind else {}


@cache
def _compute_kind_digest(kind: str) -> str:
    return _compute_digest(kind)


def list_changed_options(first: Mapping[str, str], second: Mapping[str, str]) -> list[str]:
    """Return the sorted names of the options that differ between two request settings."""
    return sorted({option for option, _ in first.items() ^ second.items()})


def _get_sampling_overrides(server: ServerConfig) -> dict[str, Any]:
    """Return the settings of `server` that make it sample, or nothing if it runs greedily."""
    temperature = server.extra_body.get("temperature", 0 if server.send_temperature else None)
    if temperature == 0:
        return {}
    overrides = {key: value for key, value in server.extra_body.items() if key in SAMPLING_OPTIONS}
    return overrides | {"temperature": temperature}


def _normalize_definition(value: Any) -> Any:
    """Return tools or a response format without the keys in which the three APIs must differ.

    The Messages API gives a schema no name, and each API has its own default for `strict`. The
    gate validates a small answer against the schema in any case.
    """
    match value:
        case list():
            return [_normalize_definition(tool) for tool in value]
        case {"function": dict() as function}:
            return {**value, "function": _omit_keys(function, "strict")}
        case {"json_schema": dict() as schema}:
            return {**value, "json_schema": _omit_keys(schema, "strict", "name")}
    return value


def _omit_keys(definition: Mapping[str, Any], *keys: str) -> dict[str, Any]:
    return {
        key: value
        for key, value in definition.items()
        if key not in keys and value not in (None, "")
    }


def _compute_digest(value: Any) -> str:
    return hashlib.sha256(msgspec.json.encode(_normalize_json(value))).hexdigest()[:_DIGEST_LENGTH]


def _normalize_json(value: Any, *, sort_keys: bool = True) -> Any:
    """Return `value` with sorted keys, and with integral floats as integers.

    The `properties` of a JSON schema keep their order, which is the order of generation.
    """
    if isinstance(value, Mapping):
        return {
            key: _normalize_json(value[key], sort_keys=key != "properties" or not sort_keys)
            for key in (sorted(value) if sort_keys else value)
        }
    if isinstance(value, list | tuple):
        return [_normalize_json(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
