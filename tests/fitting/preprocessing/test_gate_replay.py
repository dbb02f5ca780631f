import numpy as np
import pytest
from helpers.synthetic_data import fit_rows, make_rows

from cascade.fitting.preprocessing.diagnostics import (
    DefectiveSmallAnswers,
    LongAnswers,
    OutOfScopePrompts,
)
from cascade.router.scope import RequestContext
from cascade.workbench import load_result

SETUP = {"system_prompt": "Answer briefly.", "request_settings": {}, "large_request_settings": {}}
OTHER_SETUPS = [
    {"system_prompt": "Answer in French."},
    {"request_settings": {"stop": "ab"}},
    {"large_request_settings": {"reasoning_effort": "ab"}},
]


def change_rows(fields):
    """Return rows of which every fifth outside the calibration set has `fields`, and their ids."""
    rows = make_rows(**SETUP)
    changed_ids = {row["id"] for row in rows[::5] if row["split"] != "cal"}
    return [row | fields if row["id"] in changed_ids else row for row in rows], changed_ids


def get_kept_ids(result):
    kept_prompts = np.flatnonzero(result.serving_tiers == 0)
    return {pair.id for _, pair in result.dataset.iter_pairs(0, kept_prompts)}


@pytest.mark.parametrize(
    ("fields", "diagnostic_type"),
    [
        ({"finish_reason": "length"}, DefectiveSmallAnswers),
        ({"finish_reason": "content_filter"}, DefectiveSmallAnswers),
        ({"answer": " "}, DefectiveSmallAnswers),
        *[(fields, OutOfScopePrompts) for fields in OTHER_SETUPS],
    ],
)
def test_fit_escalates_what_gate_escalates(fields, diagnostic_type):
    rows, changed_ids = change_rows(fields)
    result = fit_rows(rows)
    assert get_kept_ids(result).isdisjoint(changed_ids)
    assert diagnostic_type(len(changed_ids)) in result.diagnostics


def test_learned_signal_escalates_out_of_scope_rows():
    rows, changed_ids = change_rows(OTHER_SETUPS[0])
    assert get_kept_ids(fit_rows(rows, signal="learned")).isdisjoint(changed_ids)


def test_load_result_replays_stored_scope(tmp_path):
    result = fit_rows(change_rows(OTHER_SETUPS[0])[0])
    result.export(tmp_path / "router.json")
    loaded = load_result(tmp_path / "router.json")
    assert (loaded.validation, loaded.test) == (result.validation, result.test)


def test_router_scope_comes_from_calibration_rows():
    scope = fit_rows(change_rows(OTHER_SETUPS[0])[0]).router.metadata.scope
    assert scope.find_mismatch(RequestContext("Answer briefly.", {}, {})) is None
    assert scope.find_mismatch(RequestContext("Answer in French.", {}, {})) is not None


def make_rows_with_limits(*, short_limit, long_limit):
    """Return rows of which every third answer has 20 tokens, and the first half `short_limit`."""
    rows = make_rows()
    for index, row in enumerate(rows):
        limit = short_limit if index < 1000 else long_limit
        token_count = 20 if index % 3 == 0 else 2
        is_truncated = limit is not None and token_count > limit
        row |= {
            "max_tokens": limit,
            "finish_reason": "length" if is_truncated else "stop",
            "top2_logprobs": [[-0.1, -3]] * (limit if is_truncated else token_count),
        }
    return rows


@pytest.mark.parametrize("long_limit", [64, None])
def test_fit_on_mixed_limits_keeps_no_answer_beyond_truncating_limit(long_limit):
    rows = make_rows_with_limits(short_limit=8, long_limit=long_limit)
    result = fit_rows(rows)
    assert result.router.metadata.server.max_tokens == 8
    assert get_kept_ids(result).isdisjoint(row["id"] for row in rows[::3])
    assert LongAnswers(333, 8) in result.diagnostics


def test_fit_on_mixed_limits_records_highest_if_none_truncates():
    result = fit_rows(make_rows_with_limits(short_limit=32, long_limit=64))
    assert result.router.metadata.server.max_tokens == 64
    assert result.validation == fit_rows(make_rows()).validation
