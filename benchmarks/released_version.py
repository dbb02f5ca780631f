"""Check out the package of version 0.1.0, to run it beside the current one."""

import io
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

RELEASED_COMMIT = "86a8eaa"


@contextmanager
def extract_released_package() -> Iterator[str]:
    """Yield a temporary directory that holds the package. Put it first on `PYTHONPATH`."""
    archive = subprocess.check_output(
        ["git", "archive", RELEASED_COMMIT, "cascade"], cwd=Path(__file__).parent.parent
    )
    with tempfile.TemporaryDirectory() as directory:
        with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
            tar.extractall(directory)
        yield directory
