import pytest

from cascade.utils import progress
from cascade.utils.progress import DelayedProgressBar


@pytest.mark.parametrize(("elapsed_seconds", "is_visible"), [(1, False), (2, True)])
def test_progress_bar_appears_after_delay(capsys, monkeypatch, elapsed_seconds, is_visible):
    monkeypatch.setattr(progress, "monotonic", lambda: 0)
    with DelayedProgressBar("Reading", 10, "row") as progress_bar:
        progress_bar.add_progress(3)
        monkeypatch.setattr(progress, "monotonic", lambda: elapsed_seconds)
        progress_bar.add_progress(4)
    assert ("7/10" in capsys.readouterr().err) is is_visible
