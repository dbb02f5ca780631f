import pytest
from helpers.files import REPOSITORY_ROOT

from cascade.data.observations import read_observations
from cascade.schemas.demo import identify_demo_request, is_demo_file
from cascade.workbench import pair
from cascade.workspace.demo import DEMOS

DEMO_LOG_PATH = REPOSITORY_ROOT / "data/demo/observations.jsonl.gz"


@pytest.mark.parametrize("name", DEMOS)
def test_identify_demo_request_accepts_every_recorded_row(name):
    rows = read_observations(REPOSITORY_ROOT / DEMOS[name].paths["observations"])

    assert {identify_demo_request(row.request_id, row.time) for _, row in rows} == {name}


@pytest.mark.parametrize(
    ("request_id", "time"),
    [
        ("callback-0000", "2027-01-06T09:30:00.000+00:00"),
        ("ticket-0000", "2027-01-05T09:30:00.000+00:00"),
        ("booking-0000", "2027-01-05T09:30:00.000+00:00"),
        ("callback-0000", None),
        (None, None),
    ],
)
def test_identify_demo_request_rejects_other_request(request_id, time):
    assert identify_demo_request(request_id, time) is None


def test_is_demo_file_accepts_pairs_under_any_name(tmp_path):
    assert is_demo_file(pair(DEMO_LOG_PATH, stage="local_fast", out=tmp_path / "my.jsonl").path)


@pytest.mark.parametrize("content", [b"", b"id,u\n", b"[]\n", b'{"time": 1}\n', b"\xff\xfe"])
def test_is_demo_file_rejects_other_content(tmp_path, content):
    (tmp_path / "rows").write_bytes(content)

    assert not is_demo_file(tmp_path / "rows")
