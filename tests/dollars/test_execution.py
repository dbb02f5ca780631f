import pytest
from helpers.dollars import TASK, format_model_table
from helpers.model_server import make_completion, run_scripted_server

from cascade.dollars.savings import UnansweredRun


def test_execute_records_tokens_from_real_server(cli, llama_url):
    model_table = format_model_table("tiny", 2, base_url=llama_url)
    cli.write_config(model_table + "extra_body = {max_tokens = 8}")
    result = cli.run_json("route", "Explain what a cat is.", "--execute")
    run, tokens = result["run"], result["run"]["tokens"]
    assert result["answer"].strip()
    assert (run["model"], run["outcome"]) == ("tiny", "unknown")
    assert tokens["input"] > 5 and 0 < tokens["output"] <= 8
    assert run["cost"] == pytest.approx((tokens["input"] + tokens["output"]) * 2e-6)
    assert cli.run_json("route", "Explain it")["estimated_tokens"]["output"] == tokens["output"]


@pytest.fixture
def default_server_requests(cli):
    """The request bodies that `[openai_compat]` receives. It reports a file as the model name."""
    requests = []

    def handle_request(request):
        requests.append(request)
        return make_completion("done", model="/models/small.gguf")

    with run_scripted_server(handle_request) as url:
        server_table = f'[openai_compat]\nbase_url = "{url}"\nmodel = "other"'
        cli.write_config(format_model_table("small", 1) + server_table)
        yield requests


def test_execute_calls_default_server_without_logprobs(cli, default_server_requests):
    cli.run_command("route", TASK, "--execute")
    (request,) = default_server_requests
    assert request["model"] == "small"
    assert "logprobs" not in request


def test_execute_attributes_server_model_name_to_chosen_model(cli, default_server_requests):
    run = cli.run_json("route", TASK, "--execute")["run"]
    assert (run["model"], run["answered_by"]) == ("small", "/models/small.gguf")
    assert run["cost"] == pytest.approx(12e-6)


@pytest.mark.parametrize("usage", [None, {"prompt_tokens": 0, "completion_tokens": 0}])
def test_execute_treats_missing_usage_as_unknown_cost(cli, usage):
    with run_scripted_server(lambda request: make_completion() | {"usage": usage}) as url:
        cli.write_config(format_model_table("small", 1, base_url=url))
        assert "tokens unknown" in cli.run_command("route", TASK, "--execute")
    assert "$" not in cli.run_command("savings")


def test_execute_closes_run_on_server_error(cli):
    with run_scripted_server(lambda request: (400, {"error": {"message": "too long"}})) as url:
        cli.write_config(format_model_table("small", 1, base_url=url))
        assert "too long" in cli.run_command("route", TASK, "--execute", exit_code=3)
    assert cli.read_diagnostics() == {UnansweredRun(): 1}


def test_execute_without_server_names_base_url(cli):
    assert "needs a base_url" in cli.run_command("route", TASK, "--execute", exit_code=3)


def test_execute_cascade_bills_every_call_and_baseline_once(cli):
    def handle_request(request):
        u = 0.9 if "hard" in request["messages"][-1]["content"] else 0.1
        return make_completion(request["model"], u, model=request["model"])

    with run_scripted_server(handle_request) as url:
        cli.write_cascade_config(url)
        results = [
            cli.run_json("route", task, "--execute") for task in ("design easy", "design hard")
        ]
    assert [result["answer"] for result in results] == ["small", "large"]
    assert cli.run_json("savings")["models"]["cascade"] == pytest.approx(
        {"tasks": 2, "cost": 12e-6 + 132e-6, "baseline_cost": 240e-6}
    )


@pytest.mark.parametrize(("status", "expected_unpriced_count"), [(503, 0), (500, 3), (401, 0)])
def test_execute_fails_over_and_counts_retries(cli, monkeypatch, status, expected_unpriced_count):
    monkeypatch.setattr("cascade.llm.client.INITIAL_BACKOFF_SECONDS", 0)

    def handle_request(request):
        return (status, {}) if request["model"] == "small" else make_completion(model="large")

    with run_scripted_server(handle_request) as url:
        cli.write_config(
            format_model_table("small", 1, base_url=url)
            + format_model_table("large", 10, base_url=url)
        )
        run = cli.run_json("route", TASK, "--execute")["run"]
    assert (run["model"], run["cost"]) == ("large", pytest.approx(120e-6))
    assert run["unpriced_calls"] == expected_unpriced_count


def test_execute_bills_hidden_reasoning_tokens(cli):
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 1000}
    with run_scripted_server(lambda request: make_completion() | {"usage": usage}) as url:
        cli.write_config(format_model_table("small", 2, base_url=url, price_output=10))
        assert cli.run_json("route", TASK, "--execute")["run"]["cost"] == pytest.approx(0.0092)


def test_execute_omits_rejected_temperature(cli):
    def handle_request(request):
        if "temperature" in request:
            return 400, {"error": {"message": "`temperature` is deprecated for this model."}}
        return make_completion("done")

    with run_scripted_server(handle_request) as url:
        cli.write_config(format_model_table("small", 1, base_url=url))
        result = cli.run_json("route", TASK, "--execute")
    assert (result["answer"], result["run"]["unpriced_calls"]) == ("done", 0)
