import pytest

from cascade.config.fit import FitOptions
from cascade.config.targets import Budget, MaxLoss, MinAccuracy


@pytest.mark.parametrize(
    ("key", "value", "expected_target", "expected_limit"),
    [
        ("max_loss", 0.02, MaxLoss(0.02), 0.02),
        ("tau", 0.9, MinAccuracy(0.9), 0.1),
        ("budget", 4, Budget(4), 4),
    ],
)
def test_target_converts_option_to_limit(key, value, expected_target, expected_limit):
    target = FitOptions(stage="local_fast", c_small=1, c_large=10, **{key: value}).target
    assert (target, target.key) == (expected_target, key)
    assert target.limit == pytest.approx(expected_limit)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (MaxLoss(0.02), "at most 50 points of accuracy lost against the large model"),
        (MinAccuracy(0.9), "an accuracy of at least 50%"),
        (Budget(4), "a mean cost of at most 0.5"),
        (Budget(4, is_in_dollars=True), "a mean cost of at most $0.5"),
    ],
)
def test_describe_guarantee_uses_given_limit(target, expected):
    assert target.describe_guarantee(0.5) == expected
