import pytest
from helpers.dollars import TASK, format_model_table

from cascade.dollars import Call, DollarRouter, Tokens


def test_record_on_cascade_requires_model(cli):
    cli.write_cascade_config()
    cli.run_command("route", "design a cache")
    assert "small or large" in cli.run_command("record", 1, "--tokens", 100, exit_code=3)


def test_record_on_cascade_bills_lower_tiers(cli):
    cli.write_cascade_config()
    cli.run_command("route", "design a cache")
    run = cli.run_json("record", 1, "--tokens", 100, "--model", "large")
    assert (run["model"], run["cost"]) == ("cascade", pytest.approx(1100e-6))


@pytest.mark.parametrize(("model", "expected_cost"), [("a.gguf", 10e-6), ("b.gguf", 100e-6)])
def test_finish_matches_single_call_by_fitted_model_name(cli, model, expected_cost):
    cli.write_cascade_config(models={"small": "a.gguf", "large": "b.gguf"})
    with DollarRouter() as router:
        router.finish(router.route("design").number, [Call(model, Tokens(8, 2))])
    assert cli.run_json("savings")["cost"] == pytest.approx(expected_cost)


def test_finish_matches_unknown_model_names_by_order(cli):
    cli.write_cascade_config()
    calls = [Call("a.gguf", Tokens(8, 2)), Call("b.gguf", Tokens(8, 4))]
    with DollarRouter() as router:
        router.finish(router.route("design").number, calls)
        router.record_error(router.route(TASK).number, "HTTP 503")
    assert cli.run_json("savings")["cost"] == pytest.approx(130e-6)


def test_record_prices_cache_writes(cli):
    cli.write_config()
    cli.run_command("route", TASK)
    flags = "--input-tokens 1000 --output-tokens 0 --cache-write-tokens 800"
    assert cli.run_json("record", 1, *flags.split())["cost"] == pytest.approx(1200e-6)


def test_finish_keeps_cost_of_answer_after_call_without_tokens(cli):
    router = cli.create_router()
    calls = [Call("small", None), Call("large", Tokens(8, 2))]
    run = router.finish(router.route(TASK).number, calls)
    assert (run.cost, run.unpriced_call_count) == (pytest.approx(100e-6), 1)


def test_record_tokens_replaces_unknown_call_of_failed_run(cli):
    router = cli.create_router()
    run_id = router.record_error(router.route(TASK).number, "timeout").id
    assert router.record_tokens(run_id, 100).unpriced_call_count == 0


def test_finish_prices_run_of_former_built_in_model(cli):
    name = "anthropic/claude-haiku-4-5"
    run_id = cli.create_router(format_model_table(name, None), on_disk=True).route(TASK).number
    run = cli.create_router("", on_disk=True).finish(run_id, [Call(name, Tokens(1000, 0))])
    assert run.cost == pytest.approx(0.001)
