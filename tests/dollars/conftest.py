import pytest
from helpers.dollars import format_model_table
from helpers.fake_odysseus import TOKEN, run_fake_odysseus


@pytest.fixture
def odysseus(cli, monkeypatch):
    """A fake odysseus, and a config whose models m1 and m2 run on it."""
    monkeypatch.setenv("ODYSSEUS_TOKEN", TOKEN)
    with run_fake_odysseus() as fake:
        models = format_model_table("m1", 1) + format_model_table("m2", 10, 2)
        cli.write_config(models + fake.config_table)
        yield fake
