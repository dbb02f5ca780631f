from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers.dollars import TASK, TOKENS, record_runs, simulate_run

from cascade.dollars import Call, Tokens
from cascade.errors import UsageError


def test_route_ignores_runs_older_than_memory_days(cli):
    now = 1.8e9
    router = cli.create_router(dollars_toml="memory_days = 30", clock=lambda: now)
    record_runs(router, "small", [False] * 3)
    now += 29 * 86_400
    assert router.route(TASK).model == "middle"
    now += 2 * 86_400
    assert router.route(TASK).model == "small"


def test_dry_run_decision_has_no_number(cli):
    decision = cli.create_router().route(TASK, dry_run=True)
    with pytest.raises(UsageError, match="dry_run"):
        _ = decision.number


def test_finish_keeps_manually_recorded_tokens(cli):
    router = cli.create_router()
    run_id = router.route(TASK).number
    router.record_tokens(run_id, Tokens(5, 5))
    assert router.finish(run_id, [Call("small", TOKENS)]).tokens == (5, 5, 0, 0)


def test_record_error_keeps_finished_run(cli):
    router = cli.create_router()
    run_id = router.route(TASK).number
    router.record_tokens(run_id, Tokens(5, 5))
    assert router.record_error(run_id, "late").status == "finished"


def test_router_is_thread_safe(cli):
    router = cli.create_router(on_disk=True)
    with ThreadPoolExecutor(8) as pool:
        futures = [pool.submit(simulate_run, router, lambda model: True) for _ in range(24)]
    assert sorted(future.result().number for future in futures) == list(range(1, 25))
    assert router.route(TASK).chosen.outcomes == (24, 0)
