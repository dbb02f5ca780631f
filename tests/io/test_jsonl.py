import fcntl
import subprocess
import sys
import threading

import pytest
from helpers.files import read_rows

from cascade.io.jsonl import append_rows


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "log.jsonl"


def test_append_rows_creates_directory_and_private_file(tmp_path):
    log_path = tmp_path / "new directory" / "log.jsonl"
    append_rows(log_path, [{"n": 1}])
    assert log_path.stat().st_mode & 0o777 == 0o600


def test_append_rows_escapes_unicode_line_breaks(log_path):
    row = {"answer": "a\u2028b\u2029c\x85d\ne"}
    append_rows(log_path, [row])
    assert len(log_path.read_text(encoding="utf-8").splitlines()) == 1
    assert read_rows(log_path) == [row]


def test_append_rows_waits_for_duduclaw_lock(log_path):
    writer = threading.Thread(target=append_rows, args=(log_path, [{"n": 1}]))
    with log_path.with_name("log.jsonl.lock").open("w") as lock_file:
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        writer.start()
        writer.join(0.2)
        assert not log_path.exists()
    writer.join()
    assert read_rows(log_path) == [{"n": 1}]


def test_append_rows_preserves_lock_file(log_path):
    append_rows(log_path, [{"n": 1}])
    assert log_path.with_name("log.jsonl.lock").exists()


def test_append_rows_concurrent_processes(log_path):
    script = (
        "import sys; from cascade.io.jsonl import append_rows\n"
        "for n in range(40): append_rows(sys.argv[1], [{'n': n, 'text': sys.argv[2] * 50_000}])"
    )
    writers = [subprocess.Popen([sys.executable, "-c", script, log_path, text]) for text in "ab"]
    assert [writer.wait() for writer in writers] == [0, 0]
    assert len({(row["n"], row["text"]) for row in read_rows(log_path)}) == 80


@pytest.mark.parametrize("complete_lines", [b"", b'{"n": 0}\n'])
@pytest.mark.parametrize("text_length", [1, 65_523, 65_524, 200_000])  # the block size is 65,536
def test_append_rows_moves_truncated_last_line(log_path, complete_lines, text_length):
    truncated_line = b'{"text": "' + b"x" * text_length + b"\xe5\x8c"
    log_path.write_bytes(complete_lines + truncated_line)
    append_rows(log_path, [{"n": 1}])
    assert log_path.read_bytes() == complete_lines + b'{"n":1}\n'
    assert log_path.with_name("log.jsonl.torn").read_bytes() == truncated_line + b"\n"


def test_append_rows_keeps_unterminated_valid_row(log_path):
    log_path.write_bytes(b'{"n": 0}')
    append_rows(log_path, [{"n": 1}])
    assert read_rows(log_path) == [{"n": 0}, {"n": 1}]
