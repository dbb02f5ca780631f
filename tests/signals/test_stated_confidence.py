import pytest

from cascade.signals.stated_confidence import parse_stated_confidence


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("Answer: B\nConfidence: 85%", 0.85),
        ('{"intent": "refund", "confidence": 0.7}', 0.7),
        ('{"confidence_score": "90"}', 0.9),
        ("**Confidence (0-100):** 60", 0.6),
        ("<confidence>.25</confidence>", 0.25),
        ("My certainty is 7/10.", 0.7),
        ("confidence: 4 out of 5", 0.8),
        ("Confidence: 1%", 0.01),
        ('{"confidence": 0}', 0),
        ('{"confidence": "very_low"}', 0.1),
        ("Confidence: High", 0.85),
        ("Confidence: 20%. On reflection, confidence: 95%", 0.95),
        ("Confidence: 40%. I lack confidence here.", 0.4),
    ],
)
def test_parse_stated_confidence_reads_common_forms(answer, expected):
    assert parse_stated_confidence(answer) == pytest.approx(expected)


@pytest.mark.parametrize(
    "answer",
    ["42", "The confidence interval is 0.3", "Confidence: 250", "confidence: 2024", "confidence: "],
)
def test_parse_stated_confidence_ignores_other_text(answer):
    assert parse_stated_confidence(answer) is None


@pytest.mark.parametrize("template", ["Confidence: 30% {}", "{} Confidence: 30%"])
def test_parse_stated_confidence_reads_both_ends_of_long_reply(template):
    assert parse_stated_confidence(template.format("word " * 10_000)) == 0.3
