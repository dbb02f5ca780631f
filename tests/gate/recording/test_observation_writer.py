import os

import pytest
from helpers.gate import ENABLE_LOG

from cascade import InputError
from cascade.gate.recording import observation_writer
from cascade.io.jsonl import create_file_lock


@pytest.fixture(autouse=True)
def enabled_log(gate_harness):
    gate_harness.write_config(ENABLE_LOG)


@pytest.mark.skipif(os.name == "nt", reason="requires POSIX file modes")
def test_writer_creates_private_log(gate_harness):
    gate_harness.send_request()
    assert gate_harness.log_path.stat().st_mode & 0o777 == 0o600


def test_writer_rejects_unwritable_log_at_startup(gate_harness):
    gate_harness.write_config('ucci_observations = "inference.toml/live.jsonl"')
    with pytest.raises(InputError, match="cannot write"):
        gate_harness.open_gate()


def test_writer_blocks_no_request_while_log_is_locked(gate_harness):
    with gate_harness.open_gate() as gate, create_file_lock(gate_harness.log_path):
        assert {gate.complete("Hello").text for _ in range(20)} == {"from fast"}
        assert gate_harness.read_log() == []
    assert len(gate_harness.read_log()) == 20


def test_writer_counts_rows_dropped_from_full_backlog(gate_harness, monkeypatch):
    monkeypatch.setattr(observation_writer, "MAX_BACKLOG_BYTES", 10_000)
    with gate_harness.open_gate() as gate:
        with create_file_lock(gate_harness.log_path):
            assert {gate.complete("Hello").text for _ in range(20)} == {"from fast"}
        gate.flush()
        lost_count = gate.metrics.total("log_rows", outcome="lost")
        assert 0 < len(gate_harness.read_log()) == 20 - lost_count < 20


def test_writer_recovers_from_write_error(gate_harness, caplog):
    log_path = gate_harness.log_path
    with gate_harness.open_gate() as gate:
        log_path.unlink()
        log_path.mkdir()
        assert gate.complete("Hello").text == "from fast"
        gate.flush()
        log_path.rmdir()
        gate.complete("Again")
    assert [row["prompt"] for row in gate_harness.read_log()] == ["Again"]
    assert "Log rows are being lost" in caplog.text
