import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers.files import write_rows
from helpers.monitoring import LABELLED_TIE, make_live_log, make_live_request
from helpers.synthetic_data import fit_rows, make_rows

from cascade.fitting.output.profile import count_effective_outcomes
from cascade.monitoring.disagreement import compute_rate_bound, is_rate_above_bound
from cascade.monitoring.guarantee_check import monitor
from cascade.monitoring.next_steps import CertifyAccuracy
from cascade.monitoring.result import MonitorStatus

FIXTURES = Path(__file__).parents[1] / "fixtures"


def simulate_alarms(fitted_rate, live_rates, *, fitted_count=200, run_count=100):
    """Return the share of simulated deployments that raise an alarm at any time."""
    random = np.random.default_rng(0)
    alarm_count = 0
    for _ in range(run_count):
        fitted = random.random(fitted_count) < fitted_rate
        bound = compute_rate_bound(int(fitted.sum()), fitted_count)
        alarm_count += is_rate_above_bound(random.random(len(live_rates)) < live_rates, bound)
    return alarm_count / run_count


@pytest.mark.parametrize("rate", [0.02, 0.2, 0.8])
def test_alarm_allows_for_sampling_error_of_fit(rate):
    assert simulate_alarms(rate, np.full(5000, rate)) <= 0.05


def test_alarm_detects_rise_after_long_history():
    assert simulate_alarms(0.05, np.repeat([0.05, 0.62], [5050, 100])) >= 0.95


def test_rate_bound_widens_for_frequent_prompt():
    outcomes, weights = np.arange(1000) % 20 == 1, np.ones(1000, dtype=int)
    equal_bound = compute_rate_bound(*count_effective_outcomes(outcomes, weights))
    weights[0] = 200
    assert (
        0.05 < equal_bound < 0.07 < compute_rate_bound(*count_effective_outcomes(outcomes, weights))
    )


def test_monitor_raises_alarm_without_labels(tmp_path, router_path):
    log_path = write_rows(tmp_path / "log.jsonl", make_live_log(range(20), "wrong"))
    result = monitor(log_path, router_path)
    assert (result.has_alarm, result.needs_attention, result.to_label_count) == (True, True, 20)
    assert str(result).startswith("Alarm: ")


def test_labels_that_show_no_loss_clear_alarm(tmp_path, router_path):
    rows = make_live_log(range(20), "as good", **LABELLED_TIE)
    result = monitor(write_rows(tmp_path / "log.jsonl", rows), router_path)
    assert (result.status, result.has_alarm) == (MonitorStatus.TOO_EARLY, False)


def test_failed_shadows_raise_no_alarm(tmp_path, router_path):
    rows = make_live_log(range(10)) + [make_live_request(index)[0] for index in range(10, 60)]
    result = monitor(write_rows(tmp_path / "log.jsonl", rows), router_path)
    assert (result.has_alarm, result.disagreement.kept_count) == (False, 10)


def test_monitor_raises_alarm_although_budget_holds(tmp_path):
    (path,) = fit_rows(make_rows(), budget=5).export(tmp_path / "router.json")
    result = monitor(write_rows(tmp_path / "log.jsonl", make_live_log(range(100), "wrong")), path)
    assert (result.status, result.has_alarm) == (MonitorStatus.HOLDS, True)
    assert result.next_step == CertifyAccuracy()


def test_monitor_raises_alarm_for_released_router_format(tmp_path):
    for path in FIXTURES.glob("router-v1.json*"):
        shutil.copy(path, tmp_path)
    rows = [row | {"model_id": None} for row in make_live_log(range(50), "wrong")]
    result = monitor(write_rows(tmp_path / "log.jsonl", rows), tmp_path / "router-v1.json")
    assert result.has_alarm
