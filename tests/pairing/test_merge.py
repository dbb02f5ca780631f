import gzip
from collections import Counter

import pytest
from helpers.files import read_rows, write_rows
from helpers.pairing import make_request, run_pairing

from cascade.errors import InputError
from cascade.pairing.merge import pair


def test_pair_creates_private_file(tmp_path):
    run_pairing(tmp_path, make_request("1"))
    assert (tmp_path / "pairs.jsonl").stat().st_mode & 0o777 == 0o600


def test_pair_counts_splits_of_all_batches(tmp_path):
    log = [row for index in range(600) for row in make_request(str(index))]
    log_path = write_rows(tmp_path / "log.jsonl", log)
    result = pair(log_path, stage="local_fast", out=tmp_path / "pairs.jsonl")
    assert result.split_counts == Counter(row["split"] for row in read_rows(result.path))
    assert result.split_counts.total() == 600


def test_pairing_result_displays_diagnostics(tmp_path):
    log = [*make_request("1"), *make_request("2", is_paired=False)]
    log_path = write_rows(tmp_path / "log.jsonl", log)
    result = pair(log_path, stage="local_fast", out=tmp_path / "pairs.jsonl")
    _, *details = result.format_lines()
    assert details == ["1 requests were left out: they have no local_strong row."]


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (
            [*make_request("1"), make_request("1")[0]],
            "line 3.*already has a local_fast row at .*line 1",
        ),
        (make_request("1", prompt="another"), "line 2.*different prompt at .*line 1"),
        (make_request("1", u=7), "line 1: u is 7"),
        ([*make_request("1"), {"stage": "local_fast"}], "line 3: missing .* 'request_id'"),
        (make_request("1", is_paired=False), "No pairs were found.*no local_strong row"),
        ([*make_request("1"), *make_request("2", prompt="another")], "line 4.*different prompt"),
    ],
)
def test_pair_rejects_invalid_log_without_changing_output(tmp_path, log, message):
    expected, _ = run_pairing(tmp_path, make_request("0"))
    with pytest.raises(InputError, match=message):
        run_pairing(tmp_path, log)
    assert read_rows(tmp_path / "pairs.jsonl") == expected


@pytest.mark.parametrize("output_name", ["log.jsonl", "other-log.jsonl"])
def test_pair_never_overwrites_log(tmp_path, output_name):
    log_path = write_rows(tmp_path / "log.jsonl", make_request("1"))
    output_path = write_rows(tmp_path / output_name, make_request("1"))
    with pytest.raises(InputError, match=r"also an input|another output"):
        pair(log_path, stage="local_fast", out=output_path)
    assert read_rows(output_path) == make_request("1")


def test_pair_joins_request_across_rotated_files(tmp_path):
    log = [row for index in range(3) for row in make_request(str(index))]
    older_path = write_rows(tmp_path / "live.jsonl.2", log[:1])
    (tmp_path / "live.jsonl.2.gz").write_bytes(gzip.compress(older_path.read_bytes()))
    older_path.unlink()
    write_rows(tmp_path / "live.jsonl.1", log[1:4])
    log_path = write_rows(tmp_path / "live.jsonl", log[3:])  # one row is in two files
    result = pair(log_path, stage="local_fast", out=tmp_path / "pairs.jsonl")
    assert sorted(row["request_id"] for row in read_rows(result.path)) == ["0", "1", "2"]


def test_pair_rejects_conflicting_rows_in_two_logs(tmp_path):
    paths = [write_rows(tmp_path / f"{name}.jsonl", make_request("1", name)) for name in "ab"]
    with pytest.raises(InputError, match=r"b.jsonl, line 1.*a.jsonl, line 1.*one at a time"):
        pair(paths, stage="local_fast", out=tmp_path / "pairs.jsonl")
