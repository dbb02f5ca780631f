import random
from math import comb

import pytest
from helpers.dollars import TASK, format_model_table, record_runs, simulate_run
from scipy.stats import beta

from cascade.dollars import Tokens
from cascade.dollars.formatting import format_selection_reason
from cascade.dollars.selection import SelectionMode
from cascade.stats.binomial import OutcomeCounts


def test_confidence_and_drop_rule_match_binomial_definition():
    generator = random.Random(1)
    for _ in range(200):
        trial_count, min_success = generator.randint(1, 200), generator.random()
        success_count = generator.randint(0, trial_count)
        failure_count = trial_count - success_count
        outcomes = OutcomeCounts(success_count, failure_count)
        terms = [
            comb(trial_count, k) * min_success**k * (1 - min_success) ** (trial_count - k)
            for k in range(success_count + 1)
        ]
        is_dropped = sum(terms) <= 0.05 and failure_count >= 3
        assert outcomes.compute_confidence(min_success) == pytest.approx(sum(terms[:-1]), abs=1e-8)
        assert outcomes.is_significantly_below(min_success) == is_dropped


@pytest.mark.parametrize(("successes", "failures"), [(1, 1), (7, 3), (75_000, 25_000)])
def test_success_interval_matches_beta_quantiles(successes, failures):
    expected = beta.ppf(0.05, successes, failures + 1), beta.ppf(0.95, successes + 1, failures)
    assert OutcomeCounts(successes, failures).compute_interval() == pytest.approx(
        expected, abs=1e-6
    )


def test_drop_rule_rarely_rejects_good_model_under_repeated_testing():
    generator = random.Random(2)
    dropped_count = 0
    for _ in range(300):
        success_count = 0
        for trial_count in range(1, 150):
            success_count += generator.random() < 0.9
            outcomes = OutcomeCounts(success_count, trial_count - success_count)
            if outcomes.is_significantly_below(0.75):
                dropped_count += 1
                break
    assert dropped_count <= 6


@pytest.mark.parametrize("min_success", [0.75, 0.99, 1.0])
def test_route_drops_model_from_one_category_after_three_failures(cli, min_success):
    router = cli.create_router(dollars_toml=f"min_success = {min_success}")
    models = [simulate_run(router, lambda model: model != "small").model for _ in range(5)]
    assert models == ["small"] * 3 + ["middle"] * 2
    assert router.route("explain this").model == "small"


def test_route_ignores_unknown_outcomes_and_server_errors(cli):
    router = cli.create_router()
    for _ in range(10):
        simulate_run(router, lambda model: None)
        router.record_error(router.route(TASK).number, "HTTP 503")
    decision = router.route(TASK)
    assert (decision.model, decision.confidence) == ("small", 0)
    assert decision.chosen.aggregate.outcomes == (0, 0)


def test_route_minimizes_product_of_tokens_and_price(cli):
    router = cli.create_router()
    record_runs(router, "small", [True], tokens=Tokens(1000, 500))
    record_runs(router, "middle", [True], tokens=Tokens(800, 200))
    assert router.route(TASK).model == "small"
    record_runs(router, "small", [True], tokens=Tokens(1000, 5000))
    decision = router.route(TASK)
    assert (decision.model, decision.chosen.cost) == ("middle", pytest.approx(0.0018))


@pytest.fixture
def all_dropped_router(cli):
    router = cli.create_router(format_model_table("poor", 1) + format_model_table("unlucky", 5))
    record_runs(router, "unlucky", [False] * 3)
    record_runs(router, "poor", [True, True, False] * 60)
    return router


def test_route_reports_that_all_candidates_are_dropped(all_dropped_router):
    decision = all_dropped_router.route(TASK)
    assert decision.mode is SelectionMode.BELOW_SUCCESS_FLOOR
    assert "nothing qualifies" in format_selection_reason(decision)


def test_route_restores_good_model_when_all_are_dropped(all_dropped_router):
    for _ in range(40):
        decision = simulate_run(all_dropped_router, lambda model: model == "unlucky")
    assert (decision.model, decision.mode) == ("unlucky", SelectionMode.CHEAPEST)


def test_route_selects_most_capable_when_none_reaches_floor(cli):
    router = cli.create_router(format_model_table("small", 1) + format_model_table("middle", 2, 1))
    decision = router.route("design a cache")
    assert (decision.model, decision.mode) == ("middle", SelectionMode.BELOW_CAPABILITY_FLOOR)
    assert "no candidate has capability 2" in format_selection_reason(decision)


@pytest.mark.parametrize(
    ("dollars_toml", "expected"),
    [
        ("", ["small"] * 6),
        ("explore_n_min = 2", ["small"] * 2 + ["middle"] * 2 + ["small"] * 2),
        ("explore_n_min = 1\nexplore_eps = 9", ["small", "middle", "large"] + ["small"] * 3),
    ],
)
def test_exploration_is_opt_in_and_limited_by_cost(cli, dollars_toml, expected):
    router = cli.create_router(dollars_toml=dollars_toml)
    assert [simulate_run(router, lambda model: True).model for _ in range(6)] == expected


def simulate_random_workload(cli, seed):
    generator = random.Random(seed)
    success_rates = {f"m{index}": generator.random() ** 0.3 for index in range(5)}
    tables = [
        format_model_table(model, generator.uniform(1, 4), generator.randrange(3))
        for model in success_rates
    ]
    router = cli.create_router("".join(tables), "explore_n_min = 8\nexplore_eps = 0.5")
    return [
        simulate_run(router, lambda model: generator.random() < success_rates[model], task=task)
        for task in generator.choices(["fix", "review", "design"], k=100)
    ]


@pytest.mark.parametrize("seed", range(8))
def test_route_is_deterministic(cli, seed):
    first_models = [decision.model for decision in simulate_random_workload(cli, seed)]
    assert [decision.model for decision in simulate_random_workload(cli, seed)] == first_models


@pytest.mark.parametrize("seed", range(8))
def test_route_respects_requirements_and_cost_limit(cli, seed):
    for decision in simulate_random_workload(cli, seed):
        eligible = [
            scored
            for scored in decision.scored_candidates
            if scored.candidate.capability >= decision.requirements.capability_floor
            and not scored.aggregate.outcomes.is_significantly_below(0.75)
        ]
        is_exploring = decision.mode is SelectionMode.EXPLORING
        assert bool(eligible) == (is_exploring or decision.mode is SelectionMode.CHEAPEST)
        if eligible:
            max_cost = (1.5 if is_exploring else 1) * min(scored.cost for scored in eligible)
            assert decision.chosen in eligible
            assert decision.chosen.cost <= max_cost
