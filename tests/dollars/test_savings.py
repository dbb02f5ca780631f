import random
from math import fsum

import pytest
from helpers.dollars import TASK, format_model_table, simulate_run

from cascade.dollars import Call, Tokens, cost_scan, read_history
from cascade.dollars.savings import (
    FailedOutcome,
    MissingTokenCounts,
    OpenRun,
    OtherBaseline,
    SplitTokenCounts,
    UnansweredRun,
    UnpricedCall,
)

HAIKU, SONNET, OPUS = "claude-haiku-4-5", "claude-sonnet-4-6", "claude-opus-4-5"


@pytest.fixture
def two_open_runs(cli):
    """The models and tasks of the worked example in PRECC's description."""
    cli.write_config(
        format_model_table(HAIKU, 0.8)
        + format_model_table(SONNET, 3, 1)
        + format_model_table(OPUS, 5, 2)
    )
    cli.run_command("route", TASK)
    cli.run_command("route", "refactor the parser")


@pytest.fixture
def repriced_run(cli):
    """A run of "large" at $10 per million tokens, after which all prices change."""
    cli.write_config()
    cli.run_command("route", "design it")
    cli.run_command("record", 1, "--input-tokens", 900, "--output-tokens", 100)
    cli.write_config(format_model_table("small", 2) + format_model_table("large", 99, 2))


def test_savings_reports_no_amount_for_open_runs(cli, two_open_runs):
    assert "$" not in cli.run_command("savings")
    assert "saved" not in cli.run_json("savings")


def test_savings_matches_precc_example(cli, two_open_runs):
    cli.run_command("record", 1, "--tokens", 12_000, "--outcome", "success")
    cli.run_command("record", 2, "--tokens", 40_000, "--outcome", "success")
    assert [" ".join(line.split()) for line in cli.run_command("savings").splitlines()[:5]] == [
        f"Routing cost (USD), baseline: always {OPUS}",
        f"{HAIKU} : 1 task(s) $0.0096 chosen vs $0.0600 baseline",
        f"{SONNET} : 1 task(s) $0.1200 chosen vs $0.2000 baseline",
        "total : 2 task(s) $0.1296 chosen vs $0.2600 baseline",
        "saved $0.1304 (50.2% of baseline spend)",
    ]
    assert cli.run_json("route", TASK)["estimated_cost"] == pytest.approx(0.0096)


def test_savings_keeps_stored_costs_after_price_change(cli, repriced_run):
    savings = cli.run_json("savings")
    assert (savings["cost"], savings["baseline_cost"]) == pytest.approx((0.01, 0.01))


def test_savings_reprices_other_baseline(cli, repriced_run):
    last_line = cli.run_command("savings", "--baseline", "small").splitlines()[-1]
    assert last_line == "  overspent $0.0080 (400.0% of baseline spend)"


def test_savings_rejects_baseline_without_price(cli, repriced_run):
    assert "no price" in cli.run_command("savings", "--baseline", "nonesuch", exit_code=3)


def test_savings_share_is_none_for_free_baseline(cli):
    cli.write_config(format_model_table("llama3:8b", 0))
    cli.run_command("route", TASK)
    cli.run_command("record", 1, "--tokens", 10)
    assert cli.run_json("savings")["saved_share"] is None


def test_savings_counts_diagnostics_by_cause(cli):
    router = cli.create_router(on_disk=True)
    run_ids = [router.route(TASK).number for _ in range(5)]
    router.record_error(run_ids[0], "HTTP 503")
    router.finish(run_ids[1], [])
    router.record_tokens(run_ids[2], 100)
    router.record_outcome(run_ids[2], False)
    assert cli.read_diagnostics() == {
        UnansweredRun(): 1,
        MissingTokenCounts(): 1,
        SplitTokenCounts(): 1,
        FailedOutcome(): 1,
        OpenRun(): 2,
        UnpricedCall(): 2,
    }
    assert len(cli.run_json("savings")["notes"]) == 6


def test_savings_includes_priced_calls_of_failed_run(cli):
    router = cli.create_router(on_disk=True)
    router.record_error(router.route(TASK).number, "cut off", [Call("small", Tokens(800, 200))])
    savings = cli.run_json("savings")
    assert (savings["cost"], savings["baseline_cost"]) == (pytest.approx(0.001), 0)


def test_savings_keeps_stored_baseline_when_default_changes(cli):
    simulate_run(cli.create_router(on_disk=True), lambda model: True)
    new_models = format_model_table("small", 1) + format_model_table("huge", 50, 2)
    router = cli.create_router(new_models, on_disk=True)
    assert read_history().savings.baseline == "large"
    simulate_run(router, lambda model: True)
    savings = read_history().savings
    assert (savings.baseline, savings.totals.baseline_cost) == ("huge", pytest.approx(0.06))
    assert savings.diagnostics[OtherBaseline("large")] == 1


@pytest.mark.parametrize(
    ("flags", "expected_count"),
    [("--since 1970-01-02", 3), ("--until 1970-01-02", 3), ("--since 1970-01-04", 0)],
)
def test_savings_covers_date_range(cli, flags, expected_count):
    for timestamp in (86_399, 86_400, 172_799, 172_800):
        router = cli.create_router(on_disk=True, clock=lambda timestamp=timestamp: timestamp)
        router.record_tokens(router.route(TASK).number, 1000)
    assert cli.run_json("savings", *flags.split())["tasks"] == expected_count


@pytest.mark.parametrize("baseline", [None, "middle"])
@pytest.mark.parametrize("seed", range(3))
def test_savings_equals_sum_over_random_runs(cli, monkeypatch, seed, baseline):
    monkeypatch.setattr(cost_scan, "_MIN_BATCH_COUNT", 4)
    generator = random.Random(seed)
    router = cli.create_router(on_disk=True, clock=lambda: generator.uniform(0, 3 * 86_400))
    with router.run_store.open_transaction():
        for _ in range(90):
            run_id = router.route(generator.choice([TASK, "design"])).number
            calls = [
                Call(
                    generator.choice(["small", "small", "large", "nonesuch"]),
                    generator.choice([None, *(Tokens(count, 50, 5, 5) for count in (10, 99, 999))]),
                )
                for _ in range(generator.randint(1, 2))
            ]
            if generator.random() < 0.7:
                source = generator.choice(["measured", "measured", "estimated"])
                router.finish(run_id, calls, token_source=source)
            elif generator.random() < 0.7:
                router.record_error(run_id, "down", calls)
    history = read_history(baseline=baseline, since="1970-01-02")
    runs, savings = history.recent_runs, history.savings
    assert 40 < len(runs) < 80
    costs = [run.known_cost for run in runs if run.known_cost is not None]
    baseline_cost = fsum(run.baseline_cost or 0 for run in runs) * (0.18 if baseline else 1)
    assert savings.totals == pytest.approx((len(costs), fsum(costs), baseline_cost))
    assert savings.diagnostics[UnpricedCall()] == sum(run.unpriced_call_count or 0 for run in runs)
