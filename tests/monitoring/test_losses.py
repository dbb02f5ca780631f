import pytest
from helpers.monitoring import make_priced_log, make_priced_request
from helpers.synthetic_data import PRICED, fit_rows, make_long_hard_rows

from cascade.monitoring.result import MonitorStatus

BUDGET = 0.001  # dollars; a long request costs 0.00588 if it is escalated, and a short one 0.000294
SHORT_TOKENS, LONG_TOKENS = (100, 10), (2000, 200)


@pytest.fixture(scope="module")
def router_path(tmp_path_factory):
    rows = [row | {"u": 1 - row["u"]} for row in make_long_hard_rows()]
    (path,) = fit_rows(rows, budget=BUDGET, **PRICED).export(
        tmp_path_factory.mktemp("fit") / "r.json"
    )
    return path


@pytest.mark.parametrize(
    ("tokens", "escalation_interval", "expected"),
    [(SHORT_TOKENS, 1, MonitorStatus.HOLDS), (LONG_TOKENS, 4, MonitorStatus.REFIT)],
    ids=["all are escalated, and are cheap", "few are escalated, and are costly"],
)
def test_budget_check_follows_costs(
    monitor_rows, router_path, tokens, escalation_interval, expected
):
    rows = make_priced_log(
        (index for index in range(400) if index % escalation_interval), sampled=True
    )
    rows += make_priced_log(
        range(0, 400, escalation_interval), tokens, sampled=True, escalated=True
    )
    assert monitor_rows(rows, router_path).status is expected


def test_budget_does_not_hold_if_clipped_costs_exceed_it(monitor_rows, router_path):
    rows = make_priced_log(range(400), sampled=True)
    rows += make_priced_request(400, (400_000, 10), escalated=True)
    result = monitor_rows(rows, router_path)
    assert (result.status, result.reason.mean_loss > BUDGET) == (MonitorStatus.TOO_EARLY, True)
