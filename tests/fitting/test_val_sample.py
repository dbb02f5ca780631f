import pytest
from helpers.synthetic_data import build_analysis, make_rows

from cascade.config.targets import MaxLoss
from cascade.errors import UsageError
from cascade.fitting.val_sample import check_val_sample, compute_min_val_sample


@pytest.mark.parametrize("target", [{"max_loss": 0.02}, {"max_loss": 0.1}, {"tau": 0.95}])
def test_min_val_sample_is_smallest_that_certifies_flawless_answers(target):
    rows = make_rows(800, small_correct=1, large_correct=1)
    size = compute_min_val_sample(build_analysis(rows, **target).options.target)
    assert build_analysis(rows, val_sample=size, **target).certified.kept_share == 1
    assert build_analysis(rows, val_sample=size - 1, **target).certified.kept_share == 0


def test_check_val_sample_refuses_only_sizes_below_minimum():
    check_val_sample(None, MaxLoss(0.02))
    check_val_sample(149, MaxLoss(0.02))
    with pytest.raises(UsageError, match="val_sample must be at least"):
        check_val_sample(148, MaxLoss(0.02))
