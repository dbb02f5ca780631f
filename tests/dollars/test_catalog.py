import pytest
from helpers.dollars import TASK, UNUSED_URL, format_model_table


def format_tier_tables(extra_toml=""):
    return "".join(
        f'[tiers.{tier}]\nbase_url = "{UNUSED_URL}"\nmodel = "{model}"\n{extra_toml}\n'
        for tier, model in (("fast", "little"), ("strong", "big"))
    )


def test_catalog_uses_built_in_models_if_tiers_have_no_price(cli):
    cli.config_path.write_text(format_tier_tables())
    assert "the built-in ones" in cli.run_command("route", TASK)


def test_catalog_uses_priced_tiers(cli):
    cli.config_path.write_text(format_tier_tables("price_input = 1\nprice_output = 2"))
    models = [cli.run_json("route", task)["model"] for task in (TASK, "design")]
    assert models == ["little", "big"]


@pytest.mark.parametrize(
    ("config_text", "message"),
    [
        (format_model_table("a", 1, categories=["fxi"]), "unknown category 'fxi'"),
        (format_model_table("a", 1, categories=["test"]), "none of a can take"),
        ('[dollars]\nbaseline = "nonesuch"', "nonesuch: no price"),
        ("[dollars.cascades.a]\n" + format_tier_tables(), "no router file"),
        ("[dollars.cascades.a]", "no router file"),
    ],
)
def test_route_reports_inconsistent_config(cli, config_text, message):
    cli.config_path.write_text(config_text)
    assert message in cli.run_command("route", TASK, exit_code=3)
