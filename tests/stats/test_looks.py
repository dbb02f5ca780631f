from math import fsum

import pytest

from cascade.stats.looks import Look, build_looks, create_first_look, create_next_look


def list_all_looks(first_size, row_count):
    looks = [create_first_look(first_size)]
    while look := create_next_look(looks, row_count):
        looks.append(look)
    return looks


@pytest.mark.parametrize("first_size", [None, 160, 1000])
@pytest.mark.parametrize("row_count", [1300, 5000, 10**7])
def test_looks_spend_exactly_alpha(first_size, row_count):
    looks = list_all_looks(first_size, row_count)
    assert fsum(look.alpha for look in looks) == pytest.approx(0.05, abs=1e-11)
    assert looks[0].alpha >= 0.04
    assert looks[-1].size is None


def test_looks_sizes_and_levels():
    assert list_all_looks(300, 5000) == [
        Look(300, 0.04),
        Look(900, 0.005),
        Look(2700, 0.0025),
        Look(None, 0.0025),
    ]


def test_build_looks_restores_levels():
    looks = list_all_looks(300, 5000)
    assert build_looks((look.size, None) for look in looks) == tuple(looks)


def test_build_looks_ignores_repeated_records():
    records = [(300, 50), (300, 50), (200, 50), (None, 90), (None, 90), (900, 90)]
    assert build_looks(records) == (Look(300, 0.04, 50), Look(None, 0.01, 90))
