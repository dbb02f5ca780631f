import pytest
from helpers.synthetic_data import fit_rows, make_rows

from cascade.errors import InputError
from cascade.evaluation.segments import MAX_SEGMENT_COUNT, compute_segments


@pytest.fixture(scope="module")
def result():
    rows = make_rows(4000)
    for index, row in enumerate(rows):
        row |= {"Team": "billing" if index % 11 == 0 else "rest", "customer": index % 41}
        if index % 33 == 0:
            row |= {"small_correct": 0, "answer": "wrong"}
    return fit_rows(rows)


def test_compute_segments_flags_excess_loss(result):
    flags = {segment.name: segment.has_excess_loss for segment in compute_segments(result, "team")}
    assert flags == {"rest": False, "billing": True}


def test_compute_segments_combines_smallest_segments(result):
    segments = compute_segments(result, "customer")
    assert len(segments) == MAX_SEGMENT_COUNT + 1
    assert segments[-1].name == f"({41 - MAX_SEGMENT_COUNT} others)"
    assert sum(segment.metrics.n for segment in segments) == result.test.n


def test_compute_segments_suggests_column_name(result):
    with pytest.raises(InputError, match="Did you mean 'team'"):
        compute_segments(result, "teams")
