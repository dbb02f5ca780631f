import atexit
import gc
import os
import subprocess
import sys

from cascade.cli import main

SHORT_LIVED_COMMAND = ["preview", "--data", "missing.jsonl", "--stage", "local_fast"]


def test_main_reports_error_on_stderr(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    assert main(SHORT_LIVED_COMMAND) == 3
    assert capsys.readouterr().err.startswith("cascade: missing.jsonl")


def test_main_leaves_process_state_unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    exit_hooks = []
    monkeypatch.setattr(atexit, "register", exit_hooks.append)
    gc_thresholds = gc.get_threshold()

    main(SHORT_LIVED_COMMAND)

    assert gc.get_threshold() == gc_thresholds
    assert "OPENBLAS_NUM_THREADS" not in os.environ
    assert gc.freeze not in exit_hooks


def test_run_program_raises_gc_threshold_for_short_lived_command(tmp_path):
    script = "import gc, cascade.cli; cascade.cli.run_program(); print(gc.get_threshold()[0])"
    command = [sys.executable, "-c", script, *SHORT_LIVED_COMMAND]

    assert int(subprocess.check_output(command, cwd=tmp_path)) == 50_000


def test_run_program_exits_silently_on_broken_pipe(tmp_path):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    command = [sys.executable, "-m", "cascade", "init", tmp_path]

    process = subprocess.run(command, stdout=write_descriptor, stderr=subprocess.PIPE, check=False)
    os.close(write_descriptor)

    assert (process.returncode, process.stderr) == (141, b"")
