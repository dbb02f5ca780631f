"""Commands keep prompts and answers in a temporary file, not in memory."""

import gc
import random
import shlex
import tempfile
import tracemalloc

import pytest
from helpers.files import write_rows
from helpers.synthetic_data import make_observation

from cascade.cli.app import main
from cascade.data.labels.pair_identity import compute_pair_digest
from cascade.data.pair_table import read_pairs

PAIR_COUNT = 600
FIT_FLAGS = "--data pairs.jsonl --stage local_fast --c-small 1 --c-large 10 --max-loss 0.1"
PAIR_COMMAND = "pair --observations log.jsonl --stage local_fast --out pairs.jsonl"
FIT_COMMAND = f"fit {FIT_FLAGS} --labels labels.jsonl --out router.json"
COMMANDS = [
    PAIR_COMMAND,
    FIT_COMMAND,
    "agreement --data pairs.jsonl --labels labels.jsonl",
    f"sheet export {FIT_FLAGS} --labels labels.jsonl --queue second --reviewer b --rows 5",
    "report --router router.json --out report.html",
]


def run_command(command):
    return main(shlex.split(command))


def create_project(directory, text_length):
    """Write a log whose prompts and answers have `text_length`, its pairs, labels and router."""
    rng = random.Random(0)
    rows = []
    for index in range(PAIR_COUNT):
        prompt, *answers = (f"{index} {name} ".ljust(text_length, "x") for name in "pab")
        for stage, answer in zip(("local_fast", "local_strong"), answers, strict=True):
            rows.append(make_observation(f"r{index}", stage, answer, rng.random(), prompt=prompt))
    write_rows(directory / "log.jsonl", rows)
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        assert run_command(PAIR_COMMAND) == 0
        events = [
            {"id": pair.id, "digest": compute_pair_digest(pair), "reviewer": "script-a"}
            | {"small_correct": int(pair.u < 0.8), "large_correct": 1}
            for pair in read_pairs("pairs.jsonl")
        ]
        write_rows(directory / "labels.jsonl", events)
        assert run_command(FIT_COMMAND) == 0
    return directory


@pytest.fixture(scope="module")
def short_project(tmp_path_factory):
    return create_project(tmp_path_factory.mktemp("short"), 20)


@pytest.fixture(scope="module")
def long_project(tmp_path_factory):
    """Each of the three texts of a pair takes 18 MB over all pairs."""
    return create_project(tmp_path_factory.mktemp("long"), 30_000)


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_command_memory_is_below_one_text_column(command, short_project, long_project, monkeypatch):
    monkeypatch.chdir(short_project)
    assert run_command(command) == 0  # the imports must not count
    monkeypatch.chdir(long_project)
    tracemalloc.start()
    try:
        assert run_command(command) == 0
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 12_000_000


@pytest.mark.parametrize("command", COMMANDS, ids=lambda command: command.split()[0])
def test_command_keeps_files_if_temporary_directory_is_unusable(
    command, long_project, tmp_path, monkeypatch, capsys
):
    def list_files():
        return {path: path.stat().st_mtime_ns for path in long_project.iterdir()}

    monkeypatch.chdir(long_project)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    expected_files = list_files()
    assert run_command(command) == 3
    message = capsys.readouterr().err
    assert str(tmp_path / "missing") in message
    assert "set TMPDIR" in message
    assert list_files() == expected_files


def test_fit_leaves_no_temporary_file(long_project, tmp_path, monkeypatch):
    def open_file(**keywords):
        files.append(create_file(**keywords))
        return files[-1]

    files, create_file = [], tempfile.TemporaryFile
    monkeypatch.chdir(long_project)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(tempfile, "TemporaryFile", open_file)
    assert run_command(FIT_COMMAND) == 0
    gc.collect()
    assert [file.closed for file in files] == [True]
    assert list(tmp_path.iterdir()) == []
