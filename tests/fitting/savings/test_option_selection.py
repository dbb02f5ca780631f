"""Each saving option is used where it pays, and is chosen on the calibration set alone."""

from contextlib import suppress

import numpy as np
import pytest
import ucci
from helpers.saving_rows import (
    FIT_OPTIONS,
    MAX_ORDINARY_TOKENS,
    PRICES,
    RUNAWAY_TOKENS,
    SAVING_OPTIONS,
    fit_saving_rows,
    list_used_options,
    make_saving_rows,
)

from cascade import Router, TargetUnreachable
from cascade.config.fit import FitOptions
from cascade.data.pair_table import PairTable
from cascade.fitting.candidates import build_candidates
from cascade.fitting.dataset_builder import build_dataset
from cascade.fitting.result_loader import load_result
from cascade.fitting.savings import selection


def build_inputs(rows, **options):
    fit_options = FitOptions(stage="local_fast", **FIT_OPTIONS | options)
    return build_dataset(PairTable.from_rows(rows), fit_options), fit_options


def choose_signal(rows, excluded_names=(), **options):
    dataset, fit_options = build_inputs(rows, **options)
    return selection.SignalSearch(dataset, 0, fit_options).choose_signal(excluded_names)


@pytest.fixture(scope="module")
def rows():
    return make_saving_rows(*SAVING_OPTIONS)


@pytest.fixture(scope="module")
def result(rows):
    return fit_saving_rows(rows)


@pytest.mark.parametrize("name", SAVING_OPTIONS)
def test_option_that_pays_raises_saving_on_test_set(name, monkeypatch):
    rows = make_saving_rows(name)
    monkeypatch.setattr(selection, "OPTION_NAMES", ["learned_score", name])
    result = fit_saving_rows(rows)
    assert list_used_options(result) == [name]
    monkeypatch.setattr(selection, "OPTION_NAMES", ["learned_score"])
    baseline_saving = 0
    with suppress(TargetUnreachable):
        baseline_saving = fit_saving_rows(rows).test.saving.value
    assert result.test.saving.value > baseline_saving + 0.02


@pytest.mark.parametrize("seed", range(3))
def test_no_option_is_used_without_gain(seed):
    assert list_used_options(choose_signal(make_saving_rows(seed=seed))) == []


def test_accurate_verifier_is_not_used_if_too_expensive():
    prices = PRICES | {"verifier": PRICES["large"]}
    choice = choose_signal(make_saving_rows("verifier"), prices=prices)
    (gain,) = [gain for gain in choice.option_gains if gain.name == "verifier"]
    assert not gain.is_used
    assert gain.expected_gain < 0


def test_token_cap_separates_runaway_replies(result):
    assert MAX_ORDINARY_TOKENS - 5 <= result.router.token_cap < RUNAWAY_TOKENS


def test_pre_router_skips_hopeless_topic(rows, result):
    prompts = [row["prompt"] for row in rows if row["split"] == "test"]
    for words, expected_share in (("zebra", 1), ("walrus essay", 0)):
        is_skipped = [result.router.is_pre_routed(text) for text in prompts if words in text]
        assert np.mean(is_skipped) == pytest.approx(expected_share, abs=0.05)


def test_cost_ranking_scores_costly_request_lower():
    rows = make_saving_rows("cost_ranking")
    signal = choose_signal(rows, ["pre_router"]).signal
    pairs = PairTable.from_rows(
        rows[0] | {"id": word, "prompt": word} for word in ("essay", "note")
    )
    scores = np.array(list(map(signal.compute_row_score, pairs)))
    essay_risk_per_dollar, note_risk_per_dollar = scores / (1 - scores)
    assert note_risk_per_dollar / essay_risk_per_dollar == pytest.approx(405 / 25, rel=0.5)


def test_signal_u_tries_only_verifier(rows):
    assert [gain.name for gain in choose_signal(rows, signal="u").option_gains] == ["verifier"]


def test_budget_target_uses_no_option(rows):
    assert choose_signal(rows, max_loss=None, budget=0.001).option_gains == ()


def test_candidates_are_independent_of_val_and_test_rows(rows):
    other_rows = make_saving_rows(seed=1)
    mixed_rows = [
        row if row["split"] == "cal" else other for row, other in zip(rows, other_rows, strict=True)
    ]
    first, second = (build_candidates(*build_inputs(items)) for items in (rows, mixed_rows))
    assert list_used_options(first) == list(SAVING_OPTIONS)
    assert (first.signals, first.option_gains) == (second.signals, second.option_gains)
    assert np.array_equal(first.thresholds, second.thresholds)


def test_choice_is_independent_of_label_budget(rows, result):
    assert choose_signal(rows, label_budget=10).signal == result.router.signal


def test_expected_saving_is_near_certified_saving(rows, result):
    assert choose_signal(rows).expected_saving == pytest.approx(result.saving, abs=0.08)


def test_exported_router_stores_options_and_gains(result, tmp_path):
    result.export(tmp_path / "router.json")
    router = Router.load(tmp_path / "router.json")
    assert router.signal == result.router.signal
    assert tuple(router.metadata.option_gains) == result.option_gains
    assert load_result(tmp_path / "router.json").saving == pytest.approx(result.saving)


def test_router_with_options_is_rejected_by_ucci(result, tmp_path):
    result.export(tmp_path / "router.json")
    with pytest.raises(ValueError, match="format"):
        ucci.UCCIRouter.load(tmp_path / "router.json")


def test_router_with_options_contains_no_prompt_word(result):
    assert "zebra" not in result.router.to_json().decode()
