import json
import math

import numpy as np
import pytest
from helpers.synthetic_data import fit_rows, make_rows, make_topical_rows

from cascade import InputError

OPTIONS = {"signal": "auto", "extract": "json:intent", "c_large": 100}
LOGPROB_KEYS = ("u", "top2_logprobs", "tokens", "token_logprobs")


def make_json_rows(evidence, *, dropped_keys=(), seed=0):
    """Return JSON replies, of which a quarter are doubtful. Only `evidence` shows which."""
    random = np.random.default_rng(seed)
    rows = make_rows(1200, seed, large_correct=1, large_answer='{"intent": "refund"}')
    for row in rows:
        is_doubtful = random.random() < 0.25
        is_correct = random.random() > (0.6 if is_doubtful else 0.002)
        intent = str(random.choice(["refund", "cancel"]))
        confidence = 0.6 if is_doubtful and evidence == "confidence" else 0.9
        tokens = [
            '{"note": "',
            *"abcdefgh",
            '", "intent": "',
            intent,
            f'", "confidence": {confidence}}}',
        ]
        uncertainties = {
            name: random.uniform(0.01, 0.9, len(tokens)) for name in ("logprob", "margin")
        }
        if evidence in uncertainties:
            uncertainties[evidence][-2] = (
                random.uniform(0.3, 0.6) if is_doubtful else random.uniform(0.01, 0.2)
            )
        row |= {
            "answer": "".join(tokens),
            "large_answer": json.dumps({"intent": intent if is_correct else "other"}),
            "small_correct": int(is_correct),
            "u": float(uncertainties["margin"].mean()),
            "tokens": tokens,
            "token_logprobs": np.log(1 - uncertainties["logprob"]).tolist(),
            "top2_logprobs": [
                [math.log(1 - x / 2), math.log(x / 2)] for x in uncertainties["margin"]
            ],
        }
        row |= dict.fromkeys(dropped_keys)
    return rows


@pytest.mark.parametrize(
    ("evidence", "dropped_keys"),
    [
        ("margin", ()),
        ("logprob", ()),
        ("logprob", ("u", "top2_logprobs")),
        ("confidence", LOGPROB_KEYS),
    ],
)
def test_auto_finds_evidence_in_available_inputs(evidence, dropped_keys):
    rows = make_json_rows(evidence, dropped_keys=dropped_keys)
    result = fit_rows(rows, **OPTIONS)
    assert result.kept_share > 0.65
    assert set(result.router.signal.required_inputs) == (
        {*LOGPROB_KEYS, "stated_confidence"} - set(dropped_keys)
    )
    is_kept = [not result.router.escalates_row(row) for row in rows if row["split"] == "val"]
    assert np.mean(is_kept) == result.kept_share


def test_auto_selects_u_if_only_u_is_informative():
    rows = [
        row | {"large_answer": "x" if row["small_correct"] else "y"}
        for row in make_rows(answer="x", large_correct=1)
    ]
    router = fit_rows(rows, signal="auto").router
    assert router.is_ucci_format
    assert router.theta == fit_rows(rows).router.theta


def test_auto_is_independent_of_val_and_test_rows():
    rows = make_json_rows("logprob")
    other_rows = make_json_rows("logprob", seed=1)
    mixed_rows = [
        row if row["split"] == "cal" else other for row, other in zip(rows, other_rows, strict=True)
    ]
    assert fit_rows(mixed_rows, **OPTIONS).router.signal == fit_rows(rows, **OPTIONS).router.signal


def test_learned_signal_omits_input_that_few_replies_have():
    rows = [
        row if index % 3 == 0 else row | dict.fromkeys(LOGPROB_KEYS)
        for index, row in enumerate(make_json_rows("confidence"))
    ]
    assert fit_rows(rows, **OPTIONS).router.signal.required_inputs == ("stated_confidence",)


def test_learned_signal_requires_informative_input_that_most_replies_have():
    rows = [
        row if index % 9 else row | dict.fromkeys(LOGPROB_KEYS)
        for index, row in enumerate(make_json_rows("logprob"))
    ]
    router = fit_rows(rows, **OPTIONS).router
    assert "token_logprobs" in router.signal.required_inputs
    assert all(map(router.escalates_row, rows[::9]))


def test_signal_u_without_u_suggests_auto():
    rows = [row | {"u": None} for row in make_topical_rows(400, logprobs=False)]
    with pytest.raises(InputError, match="Set signal to 'auto'"):
        fit_rows(rows)
