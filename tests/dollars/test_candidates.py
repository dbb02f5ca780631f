import pytest
from helpers.dollars import TASK, TOKENS, format_model_table

from cascade.dollars import Call, DollarRouter

DESIGN_TASK = "design a cache"


def test_cascade_cost_weights_large_model_by_escalation_rate(cli):
    cli.write_cascade_config()
    decision = cli.run_json("route", DESIGN_TASK)
    token_count = decision["estimated_tokens"]["total"]
    assert decision["model"] == "cascade"
    assert decision["estimated_cost"] == pytest.approx(token_count * (1 + 0.2 * 10) / 1e6)


def test_cascade_is_measured_by_its_test_set(cli):
    cli.write_cascade_config()
    decision = cli.run_json("route", DESIGN_TASK)
    (cascade,) = [entry for entry in decision["candidates"] if entry["model"] == "cascade"]
    assert (decision["model"], decision["basis"]) == ("cascade", "Measured")
    assert cascade["fit_test"] == {"successes": 900, "failures": 100}
    assert decision["reason"].endswith("900 of 1,000 succeeded on its fit's test set")


@pytest.mark.parametrize("metadata", [{"accuracy": 0.7}, {"validation": "odd", "test": None}])
def test_cascade_loses_with_low_accuracy_or_unknown_kept_share(cli, metadata):
    cli.write_cascade_config(**metadata)
    assert cli.run_json("route", DESIGN_TASK)["model"] == "large"


@pytest.mark.parametrize(
    ("called_models", "success"), [(["small"], False), (["small", "large"], True)]
)
def test_cascade_runs_override_its_fit(cli, called_models, success):
    cli.write_cascade_config(validation={"kept_share": 0.2})
    with DollarRouter(oracle=":memory:") as router:
        for _ in range(40):
            if (decision := router.route(DESIGN_TASK)).model == "cascade":
                router.finish(decision.number, [Call(model, TOKENS) for model in called_models])
                router.record_outcome(decision.number, success)
    assert decision.model == "large"


@pytest.mark.parametrize("disabled", ["enabled = false\n[router]", "[router]\nenabled = false"])
def test_route_excludes_disabled_cascade(cli, disabled):
    cli.write_cascade_config()
    cli.config_path.write_text(cli.config_path.read_text().replace("[router]", disabled))
    candidates = cli.run_json("route", DESIGN_TASK)["candidates"]
    assert {candidate["model"] for candidate in candidates} == {"large"}


def test_route_reaches_gated_tier_only_through_cascade(cli):
    cli.write_cascade_config()
    decision = cli.run_json("route", TASK)
    assert decision["model"] == "cascade"
    assert {candidate["model"] for candidate in decision["candidates"]} == {"cascade", "large"}


def test_route_selects_gated_tier_that_is_listed(cli):
    cli.write_cascade_config(extra_toml=format_model_table("small", None))
    assert cli.run_json("route", TASK)["model"] == "small"


@pytest.mark.parametrize("extra_toml", ["", "[dollars.cascades.cascade]"])
def test_route_selects_top_tier_until_router_is_fitted(cli, extra_toml):
    cli.write_cascade_config(extra_toml=extra_toml)
    (cli.directory / "router.json").unlink()
    with DollarRouter(oracle=":memory:") as router:
        assert router.route(TASK).model == "large"
        cli.write_cascade_config(extra_toml=extra_toml)
        assert router.route(TASK).model == "cascade"
