import json
import logging
import resource
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from cascade import InputError
from cascade.io.console import guard_console
from cascade.io.jsonl import append_rows
from cascade.io.spill_file import SpillFile

UNTRUSTED_TEXT = "a\x1b]0;title\x07\x9b2J\rb"
requires_full_device = pytest.mark.skipif(not Path("/dev/full").exists(), reason="Linux only")


@contextmanager
def limit_file_size(byte_count):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_guard_console_escapes_printed_and_logged_text(capsys):
    with guard_console():
        print(UNTRUSTED_TEXT)
        logging.StreamHandler().emit(logging.makeLogRecord({"msg": UNTRUSTED_TEXT}))
    assert capsys.readouterr() == (r"a\u001b]0;title\u0007\u009b2J\u000db" + "\n",) * 2


def test_guard_console_keeps_value_of_json(capsys):
    with guard_console():
        print(json.dumps(UNTRUSTED_TEXT, ensure_ascii=False))
    assert json.loads(capsys.readouterr().out) == UNTRUSTED_TEXT


def test_guard_console_keeps_progress_bar(capsys):
    with guard_console():
        sys.stderr.write("\r50%")
    assert capsys.readouterr().err == "\r50%"


def test_error_message_has_no_control_character():
    assert str(InputError(UNTRUSTED_TEXT)).isprintable()


@requires_full_device
def test_command_reports_full_standard_output(tmp_path):
    with Path("/dev/full").open("w") as device:
        command = [sys.executable, "-m", "cascade", "router", "list"]
        process = subprocess.run(command, stdout=device, stderr=subprocess.PIPE, cwd=tmp_path)
    assert process.returncode == 3
    (line,) = process.stderr.decode().splitlines()
    assert line.startswith("cascade: standard output: ")
    assert "disk is full" in line


@requires_full_device
def test_spill_file_reports_full_disk(monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Path("/dev/full").open("r+b", 0))  # noqa: SIM115
    with SpillFile() as spill_file, pytest.raises(InputError, match=r"No space.*set TMPDIR"):
        spill_file.write_bytes(bytes(2 << 20))


def test_append_rows_leaves_no_partial_row(tmp_path):
    path = tmp_path / "log.jsonl"
    append_rows(path, [{"id": 1}])
    with pytest.raises(InputError, match=r"log\.jsonl"), limit_file_size(100):
        append_rows(path, [{"id": 2}, {"text": "x" * 200}])
    assert path.read_text() == '{"id":1}\n'
