import pytest

from cascade.cli import main


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A new workspace as the working directory. Its name has braces, which papermill expands."""
    directory = tmp_path / "mój {projekt}"
    assert main(["init", str(directory)]) == 0
    monkeypatch.chdir(directory)
    return directory
