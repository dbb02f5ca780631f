import pytest
from helpers.logs import ImportHarness


@pytest.fixture
def harness(tmp_path):
    return ImportHarness(tmp_path)
