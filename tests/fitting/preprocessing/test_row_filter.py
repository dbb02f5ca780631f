import pytest
from helpers.synthetic_data import fit_rows, make_rows

from cascade import InputError
from cascade.fitting.preprocessing.diagnostics import (
    DemoPairs,
    EarlierPairs,
    OtherStagePairs,
    UnsampledPairs,
)
from cascade.schemas.demo import DEMO_TIME_RANGE


@pytest.fixture
def two_model_rows():
    return make_rows() + make_rows(1200, 1, small_model="newer")


def test_fit_rejects_mixed_small_models(two_model_rows):
    with pytest.raises(InputError, match=r"line 2001.*mixes small_model.*Set small_model"):
        fit_rows(two_model_rows)


def test_fit_selects_rows_of_small_model(two_model_rows):
    result = fit_rows(two_model_rows, small_model="newer")
    models = result.router.metadata.models
    assert (models.small, models.large) == ("newer", "large")
    assert result.validation.n == 600


def test_fit_excludes_other_stages_and_unsampled_rows():
    rows = make_rows()
    excluded_rows = make_rows(500, 1, stage="local_strong") + make_rows(400, 2, sampled=False)
    expected, actual = fit_rows(rows), fit_rows(rows + excluded_rows)
    assert (actual.validation, actual.test) == (expected.validation, expected.test)
    assert actual.diagnostics == (OtherStagePairs(500), UnsampledPairs(400))


def test_fit_accepts_two_names_of_one_model():
    rows = make_rows(large_model="gpt-4o") + make_rows(100, 1, large_model="gpt-4o-2024-08-06")
    assert fit_rows(rows).router.metadata.models.large == "gpt-4o-2024-08-06"


def test_fit_rejects_two_snapshots_of_one_model():
    names = ["gpt-4o", "gpt-4o-2024-08-06", "gpt-4o-2024-11-20"]
    rows = [row | {"large_model": names[index % 3]} for index, row in enumerate(make_rows())]
    with pytest.raises(InputError, match="mixes large_model"):
        fit_rows(rows)


@pytest.mark.parametrize("old_time", ["2027-02-01T00:30:00+01:00", None])
def test_fit_since_excludes_earlier_rows(old_time):
    rows = make_rows(time="2027-02-01T00:00:00+00:00")
    result = fit_rows(make_rows(500, 1, time=old_time) + rows, since="2027-02-01")
    assert result.validation == fit_rows(rows).validation
    assert result.diagnostics == (EarlierPairs(500, "2027-02-01T00:00:00Z"),)


@pytest.mark.parametrize(
    ("time", "message"), [("2027-01-01", "latest pair is from 2027-01-01"), (None, "no pair has")]
)
def test_fit_rejects_since_that_selects_nothing(time, message):
    with pytest.raises(InputError, match=message):
        fit_rows(make_rows(10, time=time), since="2027-02-01")


def test_fit_excludes_demo_rows_from_mixed_file():
    demo_rows = make_rows(300, 1, request_id="callback-0001", time=DEMO_TIME_RANGE[0])
    assert fit_rows(demo_rows + make_rows()).diagnostics == (DemoPairs(300),)
