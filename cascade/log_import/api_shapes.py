"""Convert a logged request or response of any of the three APIs to the chat API's shape."""

from collections.abc import Mapping
from typing import Any

from cascade.llm.apis import messages as messages_api
from cascade.llm.apis import responses as responses_api
from cascade.llm.apis.conversion import select_keys
from cascade.llm.completion import ParsedCompletion, parse_completion
from cascade.llm.request_settings import SAMPLING_OPTIONS, TOKEN_LIMIT_OPTIONS

_RESPONSES_OPTIONS = frozenset(
    {"input", "instructions", "max_output_tokens", "text", "reasoning", "truncation"}
    | {"previous_response_id", "conversation", "prompt"}
)
_MESSAGES_OPTIONS = frozenset({"system", "stop_sequences", "output_config", "output_format"})
# The options that can change an answer. A gateway also logs its own keys, headers and metadata.
_REQUEST_OPTIONS = (
    {*SAMPLING_OPTIONS, *TOKEN_LIMIT_OPTIONS, *_RESPONSES_OPTIONS, *_MESSAGES_OPTIONS}
    | {"messages", "stop", "n", "response_format", "modalities", "functions", "logit_bias"}
    | {"tools", "tool_choice", "parallel_tool_calls", "web_search_options", "prediction"}
    | {"frequency_penalty", "presence_penalty", "repetition_penalty", "repeat_penalty"}
    | {"reasoning_effort", "verbosity", "thinking", "enable_thinking", "chat_template_kwargs"}
    | {"grammar", "json_schema", "structured_outputs"}
    | {"guided_json", "guided_choice", "guided_regex", "guided_grammar"}
)
_MESSAGE_KEYS = ("role", "content", "name", "tool_calls", "tool_call_id", "function_call", "audio")
_MESSAGES_BLOCK_TYPES = ("tool_use", "tool_result")
_RESPONSES_PART_TYPES = ("input_text", "output_text")


def convert_to_chat_request(request: Mapping[str, Any]) -> dict[str, Any]:
    """Return the messages and the options of `request`, as a chat completion request.

    Raise `UntranslatableError` if the chat API has no equivalent.
    """
    body = {
        option: value
        for option, value in {**request, **(request.get("extra_body") or {})}.items()
        if option in _REQUEST_OPTIONS and value is not None
    }
    if "messages" not in body:
        if "max_tokens" in body:  # a log's own name for the limit
            body["max_output_tokens"] = body.pop("max_tokens")
        shared = {option: body.pop(option) for option in _list_chat_only_options(body)}
        return responses_api.convert_request(body) | shared
    part_types = {
        part.get("type")
        for message in body["messages"]
        if isinstance(content := message.get("content"), list)
        for part in content
    }
    if not part_types.isdisjoint(_RESPONSES_PART_TYPES):
        return convert_to_chat_request(body | {"input": body["messages"], "messages": None})
    has_input_schema = any("input_schema" in tool for tool in body.get("tools", ()))
    if has_input_schema or part_types & {*_MESSAGES_BLOCK_TYPES} or _MESSAGES_OPTIONS & body.keys():
        return messages_api.convert_request(body)
    body["messages"] = [
        select_keys(message, *_MESSAGE_KEYS) | {"content": message.get("content")}
        for message in body["messages"]
    ]
    return body


def _list_chat_only_options(body: Mapping[str, Any]) -> list[str]:
    """Return the options that a logger added to a Responses request under the chat API's names."""
    names = ("frequency_penalty", "presence_penalty", "reasoning_effort", "verbosity")
    return [option for option in (*names, "response_format") if option in body]


def parse_logged_response(response: Mapping[str, Any]) -> ParsedCompletion:
    """Parse `response`. Raise `ServerError` or `UsageError` if it has no answer."""
    if "choices" in response:
        return parse_completion(response)
    api = responses_api if "output" in response else messages_api
    completion = api.convert_to_completion(response)
    if "prompt_tokens" in (response.get("usage") or ()):  # LiteLLM converts only the usage
        completion["usage"] = response["usage"]
    return parse_completion(completion)
