import json

import httpx
import pytest

from cascade.errors import ServerError, ServerTimeout, ServerUnreachable
from cascade.llm.error_classification import (
    classify_failure,
    extract_error_message,
    is_prompt_error,
    translate_transport_errors,
)

API_KEY = "sk-test/0123456789"


@pytest.mark.parametrize(
    ("status", "error_object", "is_retryable", "is_fatal"),
    [
        (503, {}, True, False),
        (429, {}, True, False),
        (None, {"message": "busy"}, True, False),
        (400, {"message": "exceeds the context size"}, False, False),
        (400, {"code": "content_filter", "message": "what temperature?"}, False, False),
        (400, {"param": "logprobs"}, False, True),
        (429, {"code": "insufficient_quota"}, False, True),
        (None, {"code": 401}, False, True),
        (404, {}, False, True),
        (400, {"type": "budget_exceeded", "code": "400"}, False, True),
        (429, {"type": "budget_exceeded"}, False, True),
        (400, {"message": "Your credit balance is too low."}, False, True),
        (403, {"message": "The key is over its spending limit.", "code": 403}, False, True),
        (400, {"details": [{"reason": "API_KEY_INVALID"}]}, False, True),
        (400, {"message": "Incorrect API key provided."}, False, True),
        (403, {"type": "authentication_error"}, False, True),
        (400, {"message": "thinking.budget_tokens must be at least 1024"}, False, False),
        (403, {"message": "<html>Request blocked</html>"}, False, False),
        (429, {"message": "Usage limit reached for this minute."}, True, False),
        (402, {}, False, True),
        (402, {"metadata": {"limit_source": "openrouter_in_flight_budget"}}, True, False),
    ],
)
def test_classify_failure_sets_flags(status, error_object, is_retryable, is_fatal):
    error = classify_failure("model", status, json.dumps({"error": error_object}).encode(), {}, [])
    assert (error.retryable, error.fatal) == (is_retryable, is_fatal)


@pytest.mark.parametrize(
    ("headers", "expected_seconds"),
    [({"retry-after": "2"}, 2), ({"retry-after-ms": "250"}, 0.25), ({"retry-after": "?"}, None)],
)
def test_classify_failure_reads_retry_after(headers, expected_seconds):
    assert classify_failure("model", 429, b"", headers, []).retry_after == expected_seconds


def test_classify_failure_retries_402_with_retry_after():
    error = classify_failure("model", 402, b"", {"retry-after": "1"}, [])
    assert (error.retryable, error.fatal) == (True, False)


@pytest.mark.parametrize(
    ("status", "error_object"),
    [
        (400, {"message": "max_completion_tokens is too large: the context length is 4096."}),
        (400, {"code": "context_length_exceeded", "message": "Lower top_logprobs."}),
        (400, {"message": "prompt is too long: 210000 tokens > 200000 maximum"}),
        (403, {"message": "Flagged: my key limit", "metadata": {"flagged_input": "my key limit"}}),
        (413, {}),
    ],
)
def test_classify_failure_attributes_error_to_prompt(status, error_object):
    error = classify_failure("model", status, json.dumps({"error": error_object}).encode(), {}, [])
    assert (is_prompt_error(error), error.retryable, error.fatal) == (True, False, False)


def test_classify_failure_changes_only_secrets_in_body():
    error = classify_failure("model", 401, b"\xff bad key " + API_KEY.encode(), {}, [API_KEY])
    assert error.body == b"\xff bad key [key]"


@pytest.mark.parametrize("key", ["error", "detail", "text"])
def test_extract_error_message_reads_known_keys(key):
    assert extract_error_message(json.dumps({key: "not\n found."}).encode(), []) == "not found"


def test_extract_error_message_redacts_json_escaped_secret():
    body = json.dumps({"error": f"bad key {API_KEY}"}).replace("/", "\\/").encode()
    assert extract_error_message(body, [API_KEY]) == "bad key [key]"


def test_extract_error_message_redacts_before_truncating():
    assert "sk-" not in extract_error_message(("x" * 490 + API_KEY).encode(), [API_KEY])


@pytest.mark.parametrize(
    ("cause", "expected_type"),
    [
        (httpx.ConnectError("refused"), ServerUnreachable),
        (httpx.ConnectTimeout(""), ServerUnreachable),
        (httpx.ReadTimeout(""), ServerTimeout),
        (TimeoutError(), ServerTimeout),
        (httpx.RemoteProtocolError(""), ServerError),
    ],
)
def test_translate_transport_errors_selects_error_type(cause, expected_type):
    with pytest.raises(ServerError) as error_info, translate_transport_errors("model", 1):
        raise cause
    assert (error_info.type, error_info.value.retryable) == (expected_type, True)
