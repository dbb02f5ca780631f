import errno
import itertools
from contextlib import suppress
from pathlib import Path

import pytest
from helpers.interruptions import list_temporary_files, run_interrupted

from cascade import InputError
from cascade.io.files import SHARED_MODE, replace_file, replace_files

NAMES = ("first", "other/second", "created", "deleted")
OLD, NEW = ["old", "old", None, "old"], ["new", "new", "new", None]


def create_files(directory):
    (directory / "other").mkdir(parents=True)
    for name, content in zip(NAMES, OLD, strict=True):
        if content:
            (directory / name).write_text(content)
    return directory


def read_files(directory):
    return [path.read_text() if path.exists() else None for path in map(directory.joinpath, NAMES)]


def write_files(directory):
    targets = [(directory / name, SHARED_MODE) for name in NAMES[:3]]
    with replace_files(targets, deleted_paths=[directory / "deleted"]) as streams:
        for stream in streams:
            stream.write(b"new")


@pytest.mark.parametrize("disk_full", [False, True])
def test_replace_files_is_atomic_at_every_step(tmp_path, disk_full):
    states = []
    for step in itertools.count():
        directory = create_files(tmp_path / str(step))

        def write(directory=directory):
            with suppress(InputError):
                write_files(directory)

        if not run_interrupted(write, step, disk_full=disk_full):
            break
        states.append(read_files(directory))
        for name in ("other/unrelated", "unrelated"):
            with replace_file(directory / name):
                pass
        assert (read_files(directory), list_temporary_files(directory)) == (states[-1], [])
    assert set(map(tuple, states)) == {tuple(OLD), tuple(NEW)}


def test_replace_file_keeps_running_writer(tmp_path):
    with replace_file(tmp_path / "slow") as stream:
        stream.write(b"slow")
        with replace_file(tmp_path / "fast"):
            pass
    assert (tmp_path / "slow").read_bytes() == b"slow"


def test_replace_files_writes_through_user_symlink(tmp_path):
    create_files(tmp_path)
    (tmp_path / "first").rename(tmp_path / "real")
    (tmp_path / "first").symlink_to("real")
    write_files(tmp_path)
    assert (tmp_path / "first").is_symlink()
    assert (tmp_path / "real").read_text() == "new"


def test_replace_files_without_link_support(tmp_path, monkeypatch):
    def refuse_link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(Path, "symlink_to", refuse_link)
    write_files(create_files(tmp_path))
    assert (read_files(tmp_path), list_temporary_files(tmp_path)) == (NEW, [])
