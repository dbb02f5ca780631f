import pytest
from helpers.dollars import TASK, UNUSED_URL, format_model_table

from cascade.config.loader import load_optional_config

DEFAULT_SERVER_TABLE = f"""
[openai_compat]
base_url = "{UNUSED_URL}"
api_key_env = "DEFAULT_KEY"
price_input = 7
price_output = 7
"""


def load_model(tmp_path, config_text):
    path = tmp_path / "inference.toml"
    path.write_text(config_text)
    return load_optional_config(path).dollars.models["a"]


@pytest.mark.parametrize(
    ("config_text", "message"),
    [
        ("[dollars]\nmin_sucess = 0.5", "line 2, [dollars] min_sucess"),
        ("[dollars]\nmin_success = 75", "<= 1.0"),
        ("[dollars]\nexplore_eps = nan", "explore_eps"),
        ("explore_n_min = 3", "Move it under [dollars]"),
        ("dollars = 3", "Expected `object`"),
        ("[dollars.models.llama-3.1]\nprice_input = 1", "in quotes"),
        ("[dollars.models.a]\nprice_inptu = 1", "Did you mean 'price_input'"),
        ("[dollars.models]\na = 1", "Expected `object`"),
        ('[dollars.models.a]\nbase_url = "localhost"', '[dollars.models."a"]: base_url'),
        ('[dollars.odysseus]\nbase_url = "localhost"', "[dollars.odysseus]: base_url"),
        (format_model_table("a", -1), ">= 0.0"),
        ('[dollars.categories.a]\nkeywords = [" "]', "keywords"),
    ],
)
def test_route_reports_invalid_dollars_table(cli, config_text, message):
    cli.config_path.write_text(config_text)
    assert message in cli.run_command("route", TASK, exit_code=3)


def test_model_inherits_default_server_without_prices(tmp_path):
    model = load_model(tmp_path, "[dollars.models.a]" + DEFAULT_SERVER_TABLE)
    assert (model.base_url, model.api_key_env) == (UNUSED_URL, "DEFAULT_KEY")
    assert not model.has_configured_price


def test_model_inherits_no_cache_price_or_price_as(tmp_path):
    prices = '\nprice_cache_write = 9\nprice_as = "openai/gpt-4o"'
    model = load_model(tmp_path, "[dollars.models.a]" + DEFAULT_SERVER_TABLE + prices)
    assert (model.price_cache_write, model.price_as) == (None, None)


def test_model_api_key_overrides_inherited_variable(tmp_path):
    model = load_model(tmp_path, '[dollars.models.a]\napi_key = "own"' + DEFAULT_SERVER_TABLE)
    assert model.get_api_key() == "own"


def test_model_with_base_url_inherits_no_api_key(tmp_path):
    model_table = '[dollars.models.a]\nbase_url = "http://other.test/v1"'
    assert load_model(tmp_path, model_table + DEFAULT_SERVER_TABLE).get_api_key() is None


def test_model_prefers_odysseus_to_default_server(tmp_path):
    model = load_model(tmp_path, "[dollars.odysseus]\n[dollars.models.a]" + DEFAULT_SERVER_TABLE)
    assert model.base_url == ""
