"""The savings that `fit` predicts and `monitor` reports, against the dollars that a server counts.

The hard prompts are the long ones, so a saving from costs per call would be far too high. The
models and their labels are simulated.
"""

import json
from collections import Counter
from contextlib import chdir
from pathlib import Path
from random import Random
from typing import NamedTuple

import httpx
import pytest
from helpers.files import read_rows, write_rows
from helpers.model_server import make_completion

from cascade.cli import main
from cascade.gate.sampling import shadow_sampler
from cascade.monitoring.diagnostics import ModelChanged
from cascade.serving import BlockingGate
from cascade.workbench import collect, load_result, monitor

FIT_COUNT, LIVE_COUNT = 1200, 800
# Dollars per million input tokens and output tokens.
PRICES = {"small": (0.2, 0.8), "second": (0.02, 0.08), "large": (2, 8)}
RUNAWAY_TOKENS = 2000
CONFIG = """
[router]
ucci_fast_router = "router.json"
ucci_observations = "log.jsonl"
ucci_shadow_strong = true
ucci_shadow_max_inflight = 1000
[serving]
sample_rate = 0.2
[fit]
max_loss = 0.05
accept_labels = "reference"
"""
SERVER_TABLE = """
[{table}]
base_url = "http://models.test/v1"
model = "{model}"
price_input = {prices[0]}
price_output = {prices[1]}
"""


class Question(NamedTuple):
    is_hard: bool
    reference: bool
    u: float
    input_tokens: int
    output_tokens: dict[str, int]
    is_correct: dict[str, bool]


def draw_question(random, has_saving_options):
    """With `has_saving_options`, only a verifier finds the errors, and some replies run away."""
    is_hard, is_runaway = random.random() < 0.2, has_saving_options and random.random() < 0.1
    u = random.uniform(0.6, 1) if is_hard else random.uniform(0, 0.5)
    is_small_correct = not (is_hard or is_runaway) and random.random() > 0.25 * has_saving_options
    input_tokens = random.randint(800, 1600) if is_hard else random.randint(100, 300)
    small_tokens = RUNAWAY_TOKENS if is_runaway else random.randint(20, 40)
    output_tokens = {"small": small_tokens, "second": 30, "large": random.randint(20, 160)}
    is_correct = {"small": is_small_correct, "second": random.random() < 0.95, "large": True}
    return Question(is_hard, random.random() < 0.5, u, input_tokens, output_tokens, is_correct)


def compute_dollars(model, input_tokens, output_tokens):
    input_price, output_price = PRICES[model]
    return (input_tokens * input_price + output_tokens * output_price) / 1e6


class Upstream:
    """Answers `questions` by their prompts, and counts what it bills."""

    def __init__(self, has_saving_options):
        random = Random(0)
        questions = [
            draw_question(random, has_saving_options) for _ in range(FIT_COUNT + LIVE_COUNT)
        ]
        self.questions = {
            f"{'Study this contract. ' * 20 if each.is_hard else ''}Question {index}": each
            for index, each in enumerate(questions)
        }
        self.dollars = 0

    def answer_request(self, request):
        body = json.loads(request.content)
        model, question = body["model"], self.questions[body["messages"][-1]["content"]]
        whole_tokens = question.output_tokens[model]
        output_tokens = min(whole_tokens, body.get("max_tokens") or whole_tokens)
        self.dollars += compute_dollars(model, question.input_tokens, output_tokens)
        completion = make_completion(
            str(question.reference == question.is_correct[model]),
            question.u,
            model=model,
            finish_reason="stop" if output_tokens == whole_tokens else "length",
        )
        usage = {"prompt_tokens": question.input_tokens, "completion_tokens": output_tokens}
        return httpx.Response(200, json=completion | {"usage": usage})


class Deployment(NamedTuple):
    fit_result: object
    monitor_result: object
    dollars: float
    baseline_dollars: float
    reasons: Counter
    directory: Path


def deploy_cascade(has_saving_options):
    """Collect, fit, serve and monitor in the working directory, with one log."""
    model_by_table = {"tiers.fast": "small", "tiers.strong": "large"}
    config = CONFIG
    if has_saving_options:
        model_by_table["candidates.second"] = "second"
        config += 'signal = "auto"\nverifier = "second"\n'
    for table, model in model_by_table.items():
        config += SERVER_TABLE.format(table=table, model=model, prices=PRICES[model])
    Path("inference.toml").write_text(config)
    upstream = Upstream(has_saving_options)
    transport, prompts = httpx.MockTransport(upstream.answer_request), list(upstream.questions)
    rows = [
        {"prompt": prompt, "reference": str(upstream.questions[prompt].reference)}
        for prompt in prompts[:FIT_COUNT]
    ]
    collect(write_rows(Path("prompts.jsonl"), rows), "inference.toml", transport=transport)
    assert (main(["pair"]), main(["fit"])) == (0, 0)

    upstream.dollars = 0
    with BlockingGate("inference.toml", transport=transport) as gate:
        reasons = Counter(
            gate.complete([{"role": "user", "content": prompt}]).route.reason
            for prompt in prompts[FIT_COUNT:]
        )
    baseline_dollars = sum(
        compute_dollars("large", question.input_tokens, question.output_tokens["large"])
        for question in list(upstream.questions.values())[FIT_COUNT:]
    )
    results = load_result("router.json"), monitor("log.jsonl", "router.json")
    return Deployment(*results, upstream.dollars, baseline_dollars, reasons, Path.cwd())


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "saving options"])
def deployment(request, tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("workspace")), pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(shadow_sampler, "Random", lambda: Random(0))
        deployment = deploy_cascade(request.param)
    if request.param:
        assert deployment.fit_result.router.verifier
        assert deployment.reasons.keys() >= {"pre_routed", "token_cap"}
    return deployment


def test_monitor_bill_equals_upstream_dollars(deployment):
    bill = deployment.monitor_result.bill
    assert (bill.is_in_dollars, bill.unpriced_count) == (True, 0)
    assert bill.cost == pytest.approx(deployment.dollars)


def test_monitor_interval_covers_upstream_saving(deployment):
    saving = deployment.monitor_result.bill.saving
    assert saving.low < 1 - deployment.dollars / deployment.baseline_dollars < saving.high
    assert saving.high - saving.low < 0.1


def test_fit_interval_covers_saving_before_shadows(deployment):
    predicted, bill = deployment.fit_result.test.saving, deployment.monitor_result.bill
    upstream_saving = 1 - (deployment.dollars - bill.sampling_cost) / deployment.baseline_dollars
    assert predicted.low < bill.serving_saving < predicted.high
    assert predicted.low < upstream_saving < predicted.high


@pytest.mark.parametrize("deployment", [False], ids=["plain"], indirect=True)
def test_saving_is_below_that_of_costs_per_call(deployment):
    small_cost, large_cost = deployment.fit_result.summary.mean_costs
    saving_per_call = deployment.monitor_result.kept.mean() - small_cost / large_cost
    assert deployment.fit_result.test.saving.high < saving_per_call


def test_monitor_counts_only_requests_of_gate(deployment):
    kept = deployment.monitor_result.kept
    assert (len(kept), kept.sum()) == (LIVE_COUNT, deployment.reasons["confident"])
    assert not deployment.monitor_result.diagnostics


def test_monitor_finds_no_drift_in_same_traffic(deployment):
    assert not deployment.monitor_result.has_drifted


def read_sampled_rows(deployment):
    return [row for row in read_rows(deployment.directory / "log.jsonl") if row.get("sampled")]


def test_monitor_decides_dry_run_as_gate_does(deployment, tmp_path):
    served_rows = read_sampled_rows(deployment)
    dry_run_fields = dict.fromkeys(("escalated", "gate_reason", "p_hat", "router_id"))
    dry_run_rows = [row | dry_run_fields | {"dry_run": True} for row in served_rows]
    served, dry_run = (
        monitor(write_rows(tmp_path / "log.jsonl", rows), deployment.directory / "router.json")
        for rows in (served_rows, dry_run_rows)
    )
    assert dry_run.kept.tolist() == served.kept.tolist()
    assert dry_run.bill == served.bill


@pytest.mark.parametrize("deployment", [True], ids=["saving options"], indirect=True)
def test_monitor_requires_refit_for_changed_verifier(deployment, tmp_path):
    rows = [
        row | {"model_id": "newer"} if row["stage"] == "candidate:second" else row
        for row in read_sampled_rows(deployment)
    ]
    result = monitor(write_rows(tmp_path / "log.jsonl", rows), deployment.directory / "router.json")
    assert result.reason == ModelChanged("newer", "second")
