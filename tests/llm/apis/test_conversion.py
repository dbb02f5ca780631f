import copy
import random
from contextlib import suppress

import pytest

from cascade.errors import UsageError
from cascade.llm.apis import messages, responses
from cascade.llm.apis.conversion import UntranslatableError
from cascade.llm.completion import parse_completion

USER = {"role": "user", "content": "Hello"}
IMAGE_URL = "data:image/png;base64,AAAA"
RESPONSES_BODY = {
    "instructions": "Be brief.",
    "input": [
        {"role": "user", "content": [{"type": "input_image", "image_url": IMAGE_URL}]},
        {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "1", "output": "done"},
    ],
    "tools": [{"type": "function", "name": "f", "parameters": {}}],
    "tool_choice": {"type": "function", "name": "f"},
    "text": {"format": {"type": "json_object"}},
    "reasoning": {"effort": "low"},
    "include": ["message.output_text.logprobs"],
}
IMAGE_SOURCE = {"type": "base64", "media_type": "image/png", "data": "AAAA"}
MESSAGES_BODY = {
    "system": [{"type": "text", "text": "Be brief."}],
    "messages": [
        {"role": "user", "content": [{"type": "image", "source": IMAGE_SOURCE}]},
        {
            "role": "assistant",
            "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}],
        },
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "1", "content": "done"}],
        },
    ],
    "tools": [{"name": "f", "input_schema": {}}],
    "tool_choice": {"type": "tool", "name": "f", "disable_parallel_tool_use": True},
    "output_config": {"format": {"type": "json_schema", "schema": {}}},
    "thinking": {"type": "disabled"},
    "stop_sequences": ["."],
}


def test_both_apis_give_same_chat_messages():
    chat_messages = responses.convert_request(RESPONSES_BODY)["messages"]
    assert messages.convert_request(MESSAGES_BODY)["messages"] == chat_messages
    assert [message["role"] for message in chat_messages] == ["system", "user", "assistant", "tool"]
    assert chat_messages[1]["content"] == [{"type": "image_url", "image_url": {"url": IMAGE_URL}}]


@pytest.mark.parametrize(
    ("api", "options", "feature"),
    [
        (responses, {"previous_response_id": "r"}, "previous_response_id"),
        (responses, {"background": True}, "background"),
        (responses, {"option_of_next_year": 0}, "option_of_next_year"),
        (responses, {"tools": [{"type": "web_search"}]}, "web_search"),
        (responses, {"input": [{"type": "reasoning"}]}, "reasoning"),
        (responses, {"reasoning": {"summary": "auto"}}, "reasoning.summary"),
        (messages, {"thinking": {"type": "adaptive"}}, "thinking"),
        (messages, {"messages": [USER | {"content": [{"type": "document"}]}]}, "document"),
        (messages, {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_20250124"),
    ],
)
def test_convert_request_names_feature_without_equivalent(api, options, feature):
    with pytest.raises(UntranslatableError) as raised:
        api.convert_request({"input" if api is responses else "messages": [USER]} | options)
    assert raised.value.feature == feature


def test_convert_request_names_location_of_missing_key():
    with pytest.raises(UsageError, match=r"messages\[1\].*'content'"):
        messages.convert_request({"messages": [USER, {"role": "user"}]})


@pytest.mark.parametrize(("api", "body"), [(responses, RESPONSES_BODY), (messages, MESSAGES_BODY)])
def test_convert_request_raises_only_usage_error_for_any_wrong_value(api, body):
    generator = random.Random(0)
    converted_count = 0
    for _ in range(1000):
        container = mutated_body = copy.deepcopy(body)
        while True:
            key = generator.choice(
                list(container) if isinstance(container, dict) else range(len(container))
            )
            child = container[key]
            if not (child and isinstance(child, dict | list)) or generator.random() < 0.3:
                break
            container = child
        container[key] = generator.choice([None, 7, "text", True, [], [7], [[]], {}, {"type": []}])
        with suppress(UsageError):
            converted_count += "messages" in api.convert_request(mutated_body)
    assert 0 < converted_count < 1000


def test_convert_to_completion_counts_cache_tokens_as_input():
    reply = {
        "content": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Hi"}],
        "stop_reason": "max_tokens",
        "usage": {"input_tokens": 5, "cache_read_input_tokens": 20, "output_tokens": 2},
    }
    completion = parse_completion(messages.convert_to_completion(reply))
    assert (completion.answer, completion.finish_reason) == ("Hi", "length")
    assert (completion.usage.prompt_tokens, completion.usage.cached_tokens) == (25, 20)
