import os

import pytest

from cascade.data.log_files import find_log_files
from cascade.errors import InputError


def create_files(directory, *names):
    """Create empty files, each one second newer than the previous one."""
    for seconds, name in enumerate(names):
        (directory / name).touch()
        os.utime(directory / name, (seconds, seconds))
    return [directory / name for name in names]


@pytest.mark.parametrize("suffix", [".1", ".2.gz", ".gz", "-20270101", ".2027-01-01_12.gz"])
def test_find_log_files_includes_rotated_file(tmp_path, suffix):
    expected = create_files(tmp_path, f"live.jsonl{suffix}", "live.jsonl")
    assert find_log_files(tmp_path / "live.jsonl") == expected


@pytest.mark.parametrize("name", ["live.jsonl.lock", "live.jsonl.torn", "live.jsonl.bak"])
def test_find_log_files_excludes_other_sibling(tmp_path, name):
    log_path, _ = create_files(tmp_path, "live.jsonl", name)
    assert find_log_files(log_path) == [log_path]


def test_find_log_files_orders_rotated_files_by_age(tmp_path):
    expected = create_files(tmp_path, "a.jsonl.10.gz", "a.jsonl.2.gz", "a.jsonl.1", "a.jsonl")
    assert find_log_files(tmp_path / "a.jsonl") == expected


def test_find_log_files_expands_glob_without_duplicates(tmp_path):
    *expected, _ = create_files(tmp_path, "a.jsonl.1", "a.jsonl", "b.jsonl", "b.jsonl.lock")
    assert find_log_files([tmp_path / "*.jsonl*", tmp_path / "b.jsonl"]) == expected


def test_find_log_files_ignores_lock_file_from_shell_expansion(tmp_path):
    paths = create_files(tmp_path, "a.jsonl", "a.jsonl.lock", "a.jsonl.torn")
    assert find_log_files(paths) == paths[:1]


def test_find_log_files_accepts_log_that_was_just_rotated(tmp_path):
    expected = create_files(tmp_path, "live.jsonl.1")
    assert find_log_files(tmp_path / "live.jsonl") == expected


def test_find_log_files_skips_archive_in_progress(tmp_path):
    *expected, _ = create_files(tmp_path, "live.jsonl.1", "live.jsonl", "live.jsonl.1.gz")
    assert find_log_files(tmp_path / "live.jsonl") == expected


def test_find_log_files_treats_existing_name_literally(tmp_path):
    expected = create_files(tmp_path, "log[1].jsonl.1", "log[1].jsonl")
    assert find_log_files(tmp_path / "log[1].jsonl") == expected


def test_find_log_files_rejects_pattern_without_match(tmp_path):
    with pytest.raises(InputError, match="no file matches"):
        find_log_files(tmp_path / "*.jsonl")
