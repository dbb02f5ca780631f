import numpy as np
import pytest
from helpers.labelling_simulation import (
    SCENARIOS,
    draw_population,
    score_sessions,
    simulate_session,
)
from helpers.synthetic_data import (
    JOINT_OPTIONS,
    build_analysis,
    make_rows,
    make_three_tier_pairs,
    remove_labels,
    remove_val_labels,
)

from cascade.data.splits import VAL
from cascade.fitting.dataset import UNKNOWN
from cascade.fitting.preview import preview
from cascade.fitting.recommendations.stopping_rule import should_stop_labelling


@pytest.fixture(scope="module")
def scores():
    return score_sessions(
        simulate_session(*draw_population(scenario, seed), verdicts_per_checkpoint=50)
        for scenario in SCENARIOS
        for seed in range(10)
    )


def make_free_form_rows(count=1200, **fields):
    return [row | {"answer": f"well, {row['answer']}"} for row in make_rows(count, **fields)]


def test_advice_rarely_stops_labelling_that_pays(scores):
    assert scores.paying_count >= 25
    assert scores.wrong_stop_count < 0.05 * scores.paying_count


def test_forecast_interval_covers_full_labelling(scores):
    assert scores.coverage >= 0.9  # the nominal 95%, less the sampling error of 60 sessions


def test_advice_does_not_flip_between_verdicts():
    # In this session, the optimistic end of the forecast pays again for one verdict.
    scores = score_sessions([simulate_session(*draw_population("free-form", 1009))])
    assert scores.early_stop_count == 1
    assert scores.flip_count == 0


def test_forecast_does_not_apply_mean_loss_rate_to_confident_rows():
    rows = make_free_form_rows()
    truth = build_analysis(rows).certified
    unlabelled_ids = {row["id"] for row in rows[200:] if row["split"] == "cal"}
    rows = [remove_labels(row) if row["id"] in unlabelled_ids else row for row in rows]

    analysis = build_analysis(remove_val_labels(rows))

    assert truth.has_positive_saving
    assert not should_stop_labelling(analysis)
    assert analysis.forecast.low.step <= truth.step <= analysis.forecast.high.step
    assert analysis.forecast.high.kept_share < 0.8 < analysis.best_case.kept_share


def test_advice_stops_labelling_for_useless_model():
    analysis = build_analysis(remove_val_labels(make_free_form_rows(small_correct=0)))
    assert analysis.best_case.has_positive_saving
    assert should_stop_labelling(analysis)


def test_forecast_is_certified_point_after_all_reviews():
    analysis = build_analysis(make_rows())
    assert analysis.forecast.low == analysis.forecast.high == analysis.certified


def test_forecast_ignores_test_labels():
    rows = remove_val_labels(make_free_form_rows())
    changed_rows = [row | {"small_correct": 0} if row["split"] == "test" else row for row in rows]
    expected = build_analysis(rows).forecast.savings
    assert np.array_equal(build_analysis(changed_rows).forecast.savings, expected)


@pytest.mark.parametrize("target", [{"max_loss": 0.05}, {"max_loss": None, "tau": 0.9}])
def test_simulated_counts_average_to_expected_counts_for_three_tiers(target):
    analysis = preview(make_three_tier_pairs(1200, 0), **JOINT_OPTIONS | target).analysis
    assert (analysis.dataset.correct[:, analysis.dataset.split == VAL] == UNKNOWN).all()
    steps = np.arange(0, len(analysis.sweep), 25)

    simulated = np.mean(analysis.simulation.simulate_counts(steps), axis=1)

    expected = np.array(analysis.expected_counts)[:, steps]
    assert simulated == pytest.approx(expected, rel=0.05, abs=0.5)
