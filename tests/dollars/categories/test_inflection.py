import pytest

from cascade.dollars.categories.inflection import list_word_forms


@pytest.mark.parametrize(
    ("word", "forms"),
    [
        ("migrate", "migrates migrated migrating migration migrations"),
        ("classify", "classifies classified classifying classification"),
        ("debug", "debugs debugged debugging"),
        ("optimize", "optimise optimising optimized optimisation optimizations"),
        ("analyse", "analyze analyzing"),
        ("implement", "implementation implemented"),
        ("crash", "crashes crashed"),
        ("model", "modeling modelling"),
        ("deploy", "deploys deployed"),
        ("diagnosis", "diagnoses"),
        ("agree", "agreed agreeing"),
    ],
)
def test_list_word_forms_includes_regular_forms(word, forms):
    assert list_word_forms(word) >= {word, *forms.split()}


@pytest.mark.parametrize(
    ("word", "other_words"),
    [("car", "card cares cared caring"), ("plan", "planes planed"), ("rate", "ration")],
)
def test_list_word_forms_excludes_other_words(word, other_words):
    assert list_word_forms(word).isdisjoint(other_words.split())
