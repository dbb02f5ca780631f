import pytest

from cascade.comparison.registry import NORMALIZERS, get_normalizer
from cascade.errors import UsageError


@pytest.mark.parametrize(
    ("name", "first", "second", "expected"),
    [
        ("exact", " Paris\n", "Paris", True),
        ("exact", "paris", "Paris", False),
        ("case", " STRASSE", "straße", True),
        ("case", "Paris.", "Paris", False),
        ("json", '{"a": 1, "b": [2]}', '{"b":[2],"a":1}', True),
        ("json", "[1, 2]", "[2, 1]", False),
        ("json", " not JSON", "not JSON", True),
    ],
)
def test_is_equal_by_normalizer(name, first, second, expected):
    assert get_normalizer(name).is_equal(first, second) is expected


@pytest.mark.parametrize("name", NORMALIZERS)
@pytest.mark.parametrize("answer", [None, "", " \n"])
def test_is_equal_empty_answers(name, answer):
    assert not get_normalizer(name).is_equal(answer, answer)


def test_get_normalizer_unknown_name():
    with pytest.raises(UsageError, match=r"compare must be one of .*Did you mean 'json'"):
        get_normalizer("jsonl")
