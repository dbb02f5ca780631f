import pytest

from cascade.fitting.cost_model import CostModel

COST_MODEL = CostModel.from_constants((1, 3, 10), 2)


@pytest.mark.parametrize(
    ("is_dropped", "expected"),
    [([False, False], [1, 4, 14]), ([True, False], [0, 3, 13]), ([False, True], [1, 1, 11])],
)
def test_compute_serving_costs_counts_every_called_tier(is_dropped, expected):
    assert COST_MODEL.compute_serving_costs(is_dropped)[:, 0].tolist() == expected


@pytest.mark.parametrize(("cost", "expected"), [(4, 0.6), (10, 0), (14, -0.4)])
def test_compute_saving_is_relative_to_top_tier(cost, expected):
    assert COST_MODEL.compute_saving(cost) == pytest.approx(expected)
