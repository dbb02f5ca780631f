import pytest

from cascade import InputError
from cascade.io.files import PRIVATE_MODE, replace_files, require_distinct_output


def test_replace_files_failure_changes_no_file(tmp_path):
    existing_path, new_path, directory = (tmp_path / name for name in ("old", "new", "blocked"))
    existing_path.write_text("before")
    (directory / "child").mkdir(parents=True)
    targets = [(path, PRIVATE_MODE) for path in (existing_path, new_path, directory)]
    with pytest.raises(InputError, match="blocked"), replace_files(targets) as streams:
        for stream in streams:
            stream.write(b"after")
    assert existing_path.read_text() == "before"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["blocked", "old"]


def test_require_distinct_output_symlink_to_input(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "input")
    with pytest.raises(InputError, match="also an input"):
        require_distinct_output(tmp_path / "link", None, tmp_path / "input")
