from helpers.gate import ENABLE_LOG, ENABLE_SHADOWS

from cascade.gate import runtime
from cascade.gate.recording import observation_writer
from cascade.io.jsonl import create_file_lock


def test_close_cancels_hanging_shadow_and_keeps_rows(gate_harness, monkeypatch):
    monkeypatch.setattr(runtime, "SHUTDOWN_TIMEOUT_SECONDS", 0.01)
    gate_harness.write_config(ENABLE_SHADOWS)
    gate_harness.block_tier("strong")
    with gate_harness.open_gate() as gate:
        gate.complete("Hello")
    assert gate.metrics.total("shadows", outcome="cancelled") == 1
    assert [row["stage"] for row in gate_harness.read_log()] == ["local_fast", "usage:strong"]


def test_close_returns_while_log_is_locked(gate_harness, monkeypatch, caplog):
    monkeypatch.setattr(observation_writer, "CLOSE_TIMEOUT_SECONDS", 0.01)
    gate_harness.write_config(ENABLE_LOG)
    gate = gate_harness.open_gate()
    with create_file_lock(gate_harness.log_path):
        gate.complete("Hello")
        gate.close()
    assert "live.jsonl.lock" in caplog.text
