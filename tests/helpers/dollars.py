"""Configs and a command-line harness for the dollar routing tests."""

import json
from pathlib import Path

from helpers.router_files import write_router

from cascade.cli import main
from cascade.dollars import Call, DollarRouter, Tokens, read_history

FIXTURES = Path(__file__).parents[1] / "fixtures"
TASK = "fix the broken parser"
TOKENS = Tokens(800, 200)
UNUSED_URL = "http://127.0.0.1:9/v1"  # for servers that are configured and never called


def format_model_table(name, price, capability=0, **keys):
    """Return a `[dollars.models]` table. With `price=None`, the model has no configured price."""
    if price is not None:
        keys = {"price_input": price, "price_output": price} | keys
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
    return f'[dollars.models."{name}"]\ncapability = {capability}\n{lines}'


THREE_MODELS = (
    format_model_table("small", 1)
    + format_model_table("middle", 1.8, 1)
    + format_model_table("large", 10, 2)
)


class CliHarness:
    """Runs the `cascade` command in-process, in a working directory with an inference.toml."""

    def __init__(self, directory, capsys):
        self.directory = directory
        self.config_path = directory / "inference.toml"
        self.oracle_path = directory / "data" / "oracle.sqlite"
        self.routers = []
        self._capsys = capsys

    def write_config(self, tables=THREE_MODELS, dollars_toml=""):
        self.config_path.write_text(f"[dollars]\n{dollars_toml}\n{tables}", encoding="utf-8")

    def write_cascade_config(self, base_url=UNUSED_URL, *, accuracy=0.9, extra_toml="", **metadata):
        """Write a fitted cascade of "small" and "large", at $1 and $10 per million tokens."""
        test = {"n": 1000, "labelled": 1000, "accuracy": {"value": accuracy, "low": 0, "high": 1}}
        metadata = {"validation": {"kept_share": 0.8}, "test": test} | metadata
        write_router(self.directory / "router.json", fit=metadata)
        tier_tables = "".join(
            f'[tiers.{tier}]\nbase_url = "{base_url}"\nmodel = "{model}"\n'
            f"price_input = {price}\nprice_output = {price}\n"
            for tier, model, price in (("fast", "small", 1), ("strong", "large", 10))
        )
        self.config_path.write_text(
            f'[router]\nucci_fast_router = "router.json"\n{tier_tables}{extra_toml}'
        )

    def create_router(self, tables=THREE_MODELS, dollars_toml="", *, on_disk=False, **options):
        self.write_config(tables, dollars_toml)
        self.routers.append(DollarRouter(oracle=None if on_disk else ":memory:", **options))
        return self.routers[-1]

    def run_command(self, *arguments, exit_code=0):
        """Assert the exit code, and return stdout, or stderr if `exit_code` is not 0."""
        actual_exit_code = main([str(argument) for argument in arguments])
        captured = self._capsys.readouterr()
        assert actual_exit_code == exit_code, captured.err
        return captured.err if exit_code else captured.out

    def run_json(self, *arguments):
        return json.loads(self.run_command(*arguments, "--json"))

    def read_runs(self):
        return read_history().recent_runs

    def read_diagnostics(self):
        return read_history().savings.diagnostics


def simulate_run(router, get_outcome, *, task=TASK, tokens=TOKENS):
    """Route `task`, record the outcome `get_outcome(model)`, and return the decision."""
    decision = router.route(task)
    router.finish(decision.number, [Call(decision.model, tokens)])
    router.record_outcome(decision.number, get_outcome(decision.model))
    return decision


def record_runs(router, model, outcomes, *, task=TASK, tokens=TOKENS):
    """Store one finished run of `model` for each item of `outcomes`."""

    def get_exclusion_reason(candidate):
        return None if candidate.name == model else "excluded by the test"

    for outcome in outcomes:
        run_id = router.route(task, get_exclusion_reason=get_exclusion_reason).number
        router.finish(run_id, [Call(model, tokens)])
        router.record_outcome(run_id, outcome)


def get_rejection_reasons(decision_document):
    return {entry["model"]: entry["why_lost"] for entry in decision_document["candidates"]}
