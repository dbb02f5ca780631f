import pytest

from cascade.data.labels.policy import LabelPolicy

SOURCES = ("human", " Human ", "reference", "REFERENCE", "judge", "", None)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        (LabelPolicy(), ["human", " Human "]),
        (LabelPolicy("reference"), ["human", " Human ", "reference", "REFERENCE"]),
    ],
)
def test_label_policy_accepts_only_human_and_requested_source(policy, expected):
    assert [source for source in SOURCES if policy.accepts_source(source)] == expected
