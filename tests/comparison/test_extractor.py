import json
import random

import pytest
from helpers.structured_requests import make_tool_call

from cascade.comparison.alignment import locate_fields
from cascade.comparison.extractor import AnswerExtractor
from cascade.comparison.field_selectors import MAX_REGEX_SEARCH_LENGTH
from cascade.comparison.tool_calls import format_canonical_answer


def format_calls(*calls):
    return format_canonical_answer(None, [make_tool_call(*call) for call in calls])


ROUTE_CALL = format_calls(("route", {"intent": "billing", "note": "x"}))


@pytest.mark.parametrize(
    ("extract", "answer", "expected_texts"),
    [
        ("json:a", ' {"note": "\\"a\\": 2", "a": 1}', ["1"]),
        ("json:a", '{"a": 1, "a": 2}', ["2"]),
        ("json:a.b[1],c", '{"c": null, "a": {"b": [0, "é"]}}', ["é", "null"]),
        ("json:a", 'Here:\n```json\n{"a": [1, 2]}\n```\nDone.', ["[1, 2]"]),
        ("json:a", '```json\r\n{"a": "x ```y``` z"}\r\n```', ["x ```y``` z"]),
        ("json:a", '```{"a": 1}```\n```\n{"a": 2}\n```', ["2"]),
        ("regex:Answer:(.*)", "Answer: B\nNo. Answer:  C \n", ["C"]),
        (r"regex:(\d+)-(\d+)", "1-2 or 3-4", ["3", "4"]),
        (r"regex:\d*", "12 apples", ["12"]),
        ("last_number", "9 * $2 = $1,018.50.", ["1,018.50"]),
        ("last_number", "10-5", ["5"]),
        ("json:intent", ROUTE_CALL, ["route", "billing"]),
        (None, ROUTE_CALL, ["route", "billing", "x"]),
    ],
)
def test_extract_fields_returns_spans(extract, answer, expected_texts):
    fields = AnswerExtractor(extract).extract_fields(answer).fields
    assert [answer[slice(*field.span)] for field in fields] == expected_texts


@pytest.mark.parametrize(
    ("extract", "answer"),
    [
        ("json:a", '{"b": 1}'),
        ("json:a", '{"a": 1'),
        ("json:a", '{"a": NaN}'),
        ("json:a", '{"a": "\\ud800"}'),
        ("json:a.b", '{"a": "b"}'),
        pytest.param("json:a", '{"a":' * 100_000, id="unclosed"),
        pytest.param("json:a", '{"a":' * 200 + "1" + "}" * 200, id="deep"),
        pytest.param("json:a", "``` " * 100_000, id="fences"),
        ("json:other", ROUTE_CALL),
        ("regex:Answer:(.*)", "Answer: "),
        pytest.param(r"regex:\d+", "1" * (MAX_REGEX_SEARCH_LENGTH + 1), id="long-match"),
        ("last_number", "none"),
        pytest.param("last_number", "1" * 100_000, id="long-number"),
        (None, format_calls(("route", '{"intent": '))),
        (None, " "),
    ],
)
def test_failed_extraction_matches_nothing(extract, answer):
    extractor = AnswerExtractor(extract)
    assert extractor.extract_fields(answer) is None
    assert not extractor.is_equal(answer, answer)
    assert not extractor.matches_reference(answer, answer)


@pytest.mark.parametrize(
    ("extract", "compare", "first", "second", "expected"),
    [
        ("json:a", "exact", '{"a": 1, "b": 1}', '{"b": 2, "a": 1.0}', True),
        ("json:a", "exact", '{"a": 1}', '{"a": true}', False),
        ("json:a", "exact", '{"a": 1}', '{"a": "1"}', False),
        ("json:a", "exact", '{"a": "X"}', '{"a": "x"}', False),
        ("json:a", "text", '{"a": ["The Hague."]}', '{"a": ["hague"]}', True),
        ("last_number", "exact", "$1,000.00", "so 1000.", True),
        ("last_number", "exact", "100", "1", False),
        ("last_number", "text", "-$5", "5", False),
        ("last_number", "exact", "1/2", "3/2", False),
        ("last_number", "exact", ".5", "0.50", True),
        (None, "text", "The second-to-last!", "second to last", True),
        (None, "text", "the U.S.", "US", True),
        (None, "text", "A.", "a", True),
        (None, "text", "A, C", "C", False),
        (None, "text", "Vitamin A", "vitamin", False),
        (None, "text", "3.14", "314", False),
        (None, "text", "1,000", "1000", True),
        (None, "text", "C#", "C", False),
        (None, "text", "C++", "C", False),
        ("json:intent", "exact", ROUTE_CALL, format_calls(("route", {"intent": "billing"})), True),
        ("json:intent", "exact", ROUTE_CALL, format_calls(("drop", {"intent": "billing"})), False),
        ("json:intent", "exact", ROUTE_CALL, '{"intent": "billing"}', False),
        (
            "last_number",
            "exact",
            format_calls(("f", {"a": 1})),
            format_calls(("g", {"a": 1})),
            False,
        ),
        (None, "text", format_calls(("f", {"a": -1})), format_calls(("f", {"a": 1})), False),
        (None, "exact", format_calls(("f", {})), format_calls(("f", {}), ("f", {})), False),
    ],
)
def test_is_equal_compares_extracted_values(extract, compare, first, second, expected):
    assert AnswerExtractor(extract, compare).is_equal(first, second) is expected


def test_tool_calls_agree_whatever_their_ids_and_order():
    first = format_calls(("f", '{"a": 1, "b": 2}', "id1"), ("g", {}, "id2"))
    assert first == format_calls(("g", {}, "id3"), ("f", '{"b":2.0,"a":1}', "id4"))


@pytest.mark.parametrize("compare", ["exact", "case", "json", "text"])
def test_text_never_equals_tool_call(compare):
    extractor = AnswerExtractor(compare=compare)
    for content in (ROUTE_CALL, f" {ROUTE_CALL}", ROUTE_CALL.upper()):
        assert not extractor.is_equal(format_canonical_answer(content, None), ROUTE_CALL)


@pytest.mark.parametrize(
    ("extract", "answer", "reference", "expected"),
    [
        ("json:a", '{"a": "billing"}', "billing", True),
        ("json:a", '{"a": "billing"}', '{"a": "billing", "b": 1}', True),
        ("json:a", '{"a": "billing"}', "returns", False),
        ("json:a", '{"a": 5}', "5.0", True),
        ("json:a", '{"a": true}', "TRUE", True),
        ("json:a", '{"a": true}', "1", False),
        ("json:a,b", '{"a": "x", "b": 2}', "x, 2", True),
        ("json:a,b", '{"a": "x", "b": 2}', '["x", 2]', True),
        ("json:a,b", '{"a": "x", "b": 2}', "x", False),
        ("regex:Answer: (.*)", "Answer: Paris", "Paris", True),
        ("last_number", "She makes $18.00", "18", True),
        ("json:intent", ROUTE_CALL, "billing", True),
        ("json:intent", ROUTE_CALL, "route", False),
        (None, ROUTE_CALL, "route", True),
        (None, ROUTE_CALL, '{"note": "x", "intent": "billing"}', True),
        (None, ROUTE_CALL, '{"name": "route", "arguments": {"intent": "billing"}}', False),
        (
            "json:intent",
            ROUTE_CALL,
            '[{"name": "route", "arguments": {"intent": "billing"}}]',
            True,
        ),
    ],
)
def test_matches_reference_accepts_bare_value(extract, answer, reference, expected):
    assert AnswerExtractor(extract).matches_reference(answer, reference) is expected


def test_locate_fields_skips_text_that_answer_omits():
    answer, generated_text = '{"a": "x"}', '```json\n{"a": "x"}\n```'
    extraction = AnswerExtractor("json:a").extract_fields(answer)
    assert locate_fields(extraction, answer, generated_text) == [(15, 16)]


def test_locate_fields_finds_arguments_in_another_spelling():
    answer = format_calls(("f", {"a": 1, "b": [1, 2]}))
    text = '<call>{"name":"f","arguments":{"b":[1,2],"a":1.0}}</call> 1'
    spans = locate_fields(AnswerExtractor().extract_fields(answer), answer, text)
    assert [text[slice(*span)] for span in spans] == ["f", "1.0", "[1,2]"]


def test_locate_fields_distinguishes_calls_with_same_argument():
    answer = format_calls(("f", {"a": 1}), ("f", {"a": 2}))
    text = '{"name":"f","arguments":{"a":2}} {"name":"f","arguments":{"a":1}} 12'
    spans = locate_fields(AnswerExtractor().extract_fields(answer), answer, text)
    assert (spans[1][0], spans[3][0]) == (text.index("1"), text.index("2"))


def generate_value(generator, depth=0):
    if depth < 3 and generator.random() < 0.5:
        items = [generate_value(generator, depth + 1) for _ in range(generator.randrange(3))]
        return generator.choice([items, dict(zip("ba", items, strict=False))])
    return generator.choice([None, True, -1.5, 7, "", 'a": "}', "é\n,]"])


def test_json_span_holds_value_of_random_document():
    generator = random.Random(0)
    extractor = AnswerExtractor("json:a")
    for _ in range(500):
        keys = generator.sample("abc", 3)
        document = {key: generate_value(generator) for key in keys}
        answer = json.dumps(document, indent=generator.choice([None, 2]))
        start, end = extractor.extract_fields(answer).fields[0].span
        quote_length = isinstance(document["a"], str)
        assert json.loads(answer[start - quote_length : end + quote_length]) == document["a"]


@pytest.mark.parametrize("extract", [None, "json:a", "regex:a(.)?", "last_number"])
def test_extract_fields_agrees_with_normalize_on_random_text(extract):
    generator = random.Random(0)
    fragments = [*'{}[]":,.-$ \na1\\', '{"a":', "```", "[tool calls] ", ROUTE_CALL, "²"]
    extractor = AnswerExtractor(extract, "text")
    for _ in range(3000):
        answer = "".join(generator.choices(fragments, k=generator.randrange(7)))
        extraction = extractor.extract_fields(answer)
        assert (extraction.value if extraction else "") == extractor.normalize(answer)
