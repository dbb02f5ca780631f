import pytest
from helpers.model_server import make_completion

from cascade.llm.answer_defects import AnswerDefect, find_answer_defect
from cascade.llm.completion import parse_completion


@pytest.mark.parametrize(
    ("answer", "finish_reason", "expected"),
    [
        ("yes", "stop", None),
        ("yes", None, None),
        (None, None, None),
        (" \n", None, AnswerDefect.EMPTY),
        (None, "stop", AnswerDefect.EMPTY),
        ("ye", "length", AnswerDefect.TRUNCATED),
        ("", "MAX_TOKENS", AnswerDefect.TRUNCATED),
        ("ye", "content_filter", AnswerDefect.FILTERED),
    ],
)
def test_find_answer_defect_classifies_answer(answer, finish_reason, expected):
    assert find_answer_defect(answer, finish_reason) is expected


def test_completion_without_text_or_finish_reason_is_empty():
    assert parse_completion(make_completion(None, finish_reason=None)).defect is AnswerDefect.EMPTY


def test_refusal_with_text_is_filtered():
    body = make_completion("Sorry.")
    body["choices"][0]["message"]["refusal"] = "No."
    assert parse_completion(body).defect is AnswerDefect.FILTERED
