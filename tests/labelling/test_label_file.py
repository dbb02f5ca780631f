import pytest
from helpers.files import REPOSITORY_ROOT, read_rows, write_rows
from helpers.labelling import make_sum_rows, open_bench

from cascade.errors import InputError
from cascade.workbench import pair


@pytest.fixture(scope="module")
def rows_by_origin(tmp_path_factory):
    path = tmp_path_factory.mktemp("demo") / "pairs.jsonl"
    pair(REPOSITORY_ROOT / "data/demo/observations.jsonl.gz", stage="local_fast", out=path)
    return {"demo": read_rows(path)[:20], "user": make_sum_rows(20)}


@pytest.mark.parametrize(("first_origin", "second_origin"), [("demo", "user"), ("user", "demo")])
def test_label_file_never_mixes_demo_and_user_labels(
    tmp_path, rows_by_origin, first_origin, second_origin
):
    first = open_bench(rows_by_origin[first_origin], tmp_path)
    second = open_bench(rows_by_origin[second_origin], tmp_path)
    first.record_event(0, "verdict", {0: True})
    with pytest.raises(InputError, match="the demo's"):
        second.record_event(0, "verdict", {0: True})
    assert len(read_rows(first.labels_path)) == 1


def test_label_file_recognizes_demo_labels_of_released_version(tmp_path, rows_by_origin):
    bench = open_bench(rows_by_origin["demo"], tmp_path)
    bench.record_event(0, "verdict", {0: True})
    (event,) = read_rows(bench.labels_path)
    del event["is_demo"]
    write_rows(bench.labels_path, [event])
    with pytest.raises(InputError, match="labels of the demo's pairs"):
        open_bench(rows_by_origin["user"], tmp_path)
