import pytest

from cascade.config.models import ServerConfig
from cascade.llm.request_settings import extract_request_settings, list_changed_options


def make_schema(*names):
    return {"response_format": {"properties": {name: {"type": "string"} for name in names}}}


def test_settings_omit_harmless_and_neutral_options():
    body = {"model": "a", "messages": [], "max_tokens": 5, "temperature": 0.7, "top_p": 0.9}
    body |= {"prompt_cache_options": {"ttl": "30m"}, "n": 1, "stop": None, "presence_penalty": 0.0}
    assert extract_request_settings(body, ServerConfig()) == {}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"stop": "a"}, {"stop": ["a"]}),
        ({"stop": ["a", "b"]}, {"stop": ["b", "a", "b"]}),
        ({"frequency_penalty": 1}, {"frequency_penalty": 1.0}),
        ({"new": {"a": 1, "b": 2}}, {"new": {"b": 2, "a": 1}}),
    ],
)
def test_equivalent_values_have_equal_settings(first, second):
    assert extract_request_settings(first) == extract_request_settings(second) != {}


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"stop": "a", "new": 1}, {"stop": "b", "new": 1}, ["stop"]),
        ({}, {"new": False}, ["new"]),
        (make_schema("reason", "answer"), make_schema("answer", "reason"), ["response_format"]),
    ],
)
def test_list_changed_options_names_differences(first, second, expected):
    assert list_changed_options(*map(extract_request_settings, (first, second))) == expected


@pytest.mark.parametrize(
    ("server", "expected"),
    [
        (ServerConfig(extra_body={"temperature": 0.7, "top_k": 5}), ["temperature", "top_k"]),
        (ServerConfig(send_temperature=False), ["temperature"]),
        (ServerConfig(extra_body={"top_k": 5}), []),
    ],
)
def test_settings_include_configured_sampling(server, expected):
    assert list(extract_request_settings(server.extra_body, server)) == expected
