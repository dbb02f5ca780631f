from helpers.dollars import TASK, record_runs

from cascade.dollars import Tokens


def test_estimate_for_unmeasured_model_uses_category_runs(cli):
    router = cli.create_router()
    record_runs(router, "small", [True], tokens=Tokens(10_000, 2000))
    small, middle, _ = router.route(TASK).scored_candidates
    assert (small.basis, small.token_estimate) == ("Measured", ((10_000, 2000, 0, 0), "measured"))
    assert (middle.basis, middle.token_estimate.source) == ("Cold start", "prior from other models")


def test_estimate_scales_input_with_task_length(cli):
    router = cli.create_router()
    for length in range(300, 1800, 300):
        tokens = Tokens(50 + length // 3, 70)
        record_runs(router, "small", [None], task="fix ".ljust(length, "x"), tokens=tokens)
    assert router.route("fix ".ljust(9000, "x")).chosen.token_estimate.tokens == (3050, 70, 0, 0)


def test_estimate_uses_split_total(cli):
    router = cli.create_router()
    router.record_tokens(router.route(TASK).number, 12_000)
    tokens, source = router.route(TASK).chosen.token_estimate
    assert (tokens.total, source) == (12_000, "measured total, prior split")
