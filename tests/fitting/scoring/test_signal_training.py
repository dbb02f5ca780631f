import math

import numpy as np
import pytest
from helpers.files import read_json, write_rows
from helpers.synthetic_data import fit_rows, make_rows, make_topical_rows, remove_labels, run_fit
from ucci import UCCIRouter

from cascade import InputError, Router
from cascade.data.splits import CAL
from cascade.workbench import load_result


@pytest.fixture(scope="module")
def rows():
    return make_topical_rows()


@pytest.fixture(scope="module")
def learned_result(rows):
    return fit_rows(rows, signal="learned", c_large=100)


@pytest.fixture(scope="module")
def router_path(learned_result, tmp_path_factory):
    (path,) = learned_result.export(tmp_path_factory.mktemp("learned") / "r.json")
    return path


def test_learned_signal_keeps_more_than_uninformative_u(rows, learned_result):
    assert learned_result.kept_share > 2 * fit_rows(rows, c_large=100).kept_share
    assert not learned_result.test.is_target_violated(learned_result.options.target)


def test_learned_signal_needs_no_logprobs_and_few_labels():
    rows = [
        row if row["split"] == "cal" and index < 240 else remove_labels(row)
        for index, row in enumerate(make_topical_rows(logprobs=False))
    ]
    router = fit_rows(rows, signal="learned", max_loss=0.06).router
    kept_rows = [row for row in rows if not router.escalates_row(row)]
    assert len(kept_rows) > 0.3 * len(rows)
    assert sum("zebra" in row["prompt"] for row in kept_rows) < 0.02 * len(kept_rows)


def test_learned_signal_is_independent_of_val_and_test_rows(rows, learned_result):
    mixed_rows = [
        row if row["split"] == "cal" else other_row
        for row, other_row in zip(rows, make_topical_rows(seed=1), strict=True)
    ]
    signal = fit_rows(mixed_rows, signal="learned", c_large=100).router.signal
    assert signal == learned_result.router.signal


def test_learned_cal_scores_are_out_of_fold(learned_result):
    dataset, signal = learned_result.dataset, learned_result.router.signal
    cal_indices = dataset.get_split_indices(CAL)
    in_sample_scores = [
        signal.compute_row_score(dataset.get_pair(0, prompt)) for prompt in cal_indices
    ]
    assert (learned_result.scores[0, cal_indices] != in_sample_scores).all()


def test_learned_signal_matches_u_if_only_u_is_informative():
    rows = [
        row | {"large_answer": "x" if row["small_correct"] else "y"}
        for row in make_rows(answer="x", large_correct=1)
    ]
    expected = fit_rows(rows).kept_share
    assert fit_rows(rows, signal="learned").kept_share == pytest.approx(expected, abs=0.01)


def test_learned_router_keeps_certified_share(rows, learned_result, router_path):
    router = Router.load(router_path)
    is_kept = [not router.escalates_row(row) for row in rows if row["split"] == "val"]
    assert np.mean(is_kept) == learned_result.kept_share


def test_learned_router_escalates_row_without_u(rows, router_path):
    assert Router.load(router_path).escalates_row(rows[1] | {"u": None})


def test_learned_router_loads_with_same_metrics(learned_result, router_path):
    assert load_result(router_path).test == learned_result.test


def test_learned_router_contains_no_prompt_word(router_path):
    assert "zebra" not in router_path.read_text()


def test_learned_router_is_rejected_by_ucci(router_path):
    assert "calibrator" not in read_json(router_path)
    with pytest.raises(ValueError, match="format"):
        UCCIRouter.load(router_path)


def test_learned_router_rejects_u_alone(router_path):
    with pytest.raises(InputError, match="escalates_row"):
        Router.load(router_path).escalates(0.1)


def test_learned_fit_rejects_malformed_logprobs(tmp_path, rows):
    malformed_rows = [row | {"top2_logprobs": [[3]]} for row in rows[:400]]
    pairs_path = write_rows(tmp_path / "pairs.jsonl", malformed_rows)
    assert run_fit(pairs_path, tmp_path / "r.json", "--signal", "learned") == 3


def test_learned_fit_reads_negative_infinite_logprob_as_probability_zero(rows):
    def fit_signal(last_logprob):
        extended_rows = [
            row | {"top2_logprobs": [*row["top2_logprobs"], [0.0, last_logprob]]} for row in rows
        ]
        return fit_rows(extended_rows, signal="learned", c_large=100).router.signal

    assert fit_signal(-math.inf) == fit_signal(-9999)
