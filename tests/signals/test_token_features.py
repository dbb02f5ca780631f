import pytest

from cascade.comparison.extractor import AnswerExtractor
from cascade.comparison.tool_calls import ToolCall, format_tool_calls
from cascade.signals.token_features import locate_value_tokens

JSON_TOKENS = ['{"a', '":', ' "', "re", "fund", '",', ' "b', '":', " 7", "}", ""]


def locate_tokens(extract, tokens, answer=None):
    answer = answer or "".join(tokens)
    return locate_value_tokens(AnswerExtractor(extract).extract_fields(answer), answer, tokens)


@pytest.mark.parametrize(
    ("extract", "expected"), [("json:a", [(3, 5)]), ("json:b,a", [(8, 9), (3, 5)])]
)
def test_locate_value_tokens_covers_each_field(extract, expected):
    assert locate_tokens(extract, JSON_TOKENS).fields == expected


def test_locate_value_tokens_finds_tool_call_in_markup():
    answer = format_tool_calls([ToolCall("triage", {"a": "refund", "b": 7})])
    tokens = ["<call>", "triage", *JSON_TOKENS]
    assert locate_tokens(None, tokens, answer).fields == [(1, 2), (5, 7), (10, 11)]


def test_locate_value_tokens_finds_first_mention():
    tokens = ["It", " is", " Oslo", ".", " Answer:", " Os", "lo"]
    assert locate_tokens("regex:Answer: (.+)", tokens) == ([(5, 7)], [(2, 3)])


def test_locate_value_tokens_uses_whole_reply_if_tokens_differ():
    assert locate_tokens("json:a", ["x", "y"], '{"a": "refund"}').fields == [(0, 2)]
