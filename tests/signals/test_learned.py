import math
import random

import msgspec
import pytest

from cascade.signals.feature_groups import BUCKET_GROUPS, FEATURES_VERSION, STATISTIC_GROUPS
from cascade.signals.inputs import OPTIONAL_INPUTS, SignalInput
from cascade.signals.learned import LearnedSignal, ModelWeights
from cascade.signals.word_features import BUCKET_COUNT

TOKENS = [
    '{"intent": "',
    "refund",
    '", "note": "',
    "late",
    '", "confidence": 0.9, "id": ',
    "7",
    "}",
]
REPLY = SignalInput(
    u=0.2,
    prompt="user: I want a refund for order 7",
    answer="".join(TOKENS),
    tokens=TOKENS,
    token_logprobs=[-0.1, -0.5, -0.1, -2.0, -0.1, -0.3, 0.0],
    top2_logprobs=[(-0.1 * index, -3.0) for index in range(len(TOKENS))],
    stated_confidence=0.9,
    prompt_tokens=30,
    completion_tokens=7,
    verifier_answer='{"intent": "refund", "id": 7, "confidence": 0.8}',
)


def build_signal(group_names=STATISTIC_GROUPS, extract="json:intent,id"):
    weights = ModelWeights(
        FEATURES_VERSION,
        0.0,
        {
            name: [math.sin(index + 1) / 20 for index in range(STATISTIC_GROUPS[name].size)]
            for name in group_names
        },
        {name: [math.cos(index) / 20 for index in range(BUCKET_COUNT)] for name in BUCKET_GROUPS},
    )
    return LearnedSignal(weights, extract)


def test_score_of_features_version_is_stable():
    """Stored routers depend on this value. A change to it requires a new `FEATURES_VERSION`."""
    score = build_signal(STATISTIC_GROUPS.keys() - {"usage", "verifier"}).compute_score(REPLY)
    assert (FEATURES_VERSION, score) == (2, pytest.approx(0.6377270264743726, abs=1e-12))


@pytest.mark.parametrize("input_name", OPTIONAL_INPUTS)
def test_score_is_none_without_required_input(input_name):
    reply = msgspec.structs.replace(REPLY, **{input_name: None})
    assert build_signal().compute_score(reply) is None


def test_text_signal_ignores_optional_inputs():
    signal = build_signal(["text"])
    bare_reply = msgspec.structs.replace(REPLY, **dict.fromkeys(OPTIONAL_INPUTS))
    assert signal.compute_score(bare_reply) == signal.compute_score(REPLY) is not None


def test_score_is_none_if_extraction_fails():
    assert build_signal(extract="json:other").compute_score(REPLY) is None


@pytest.mark.parametrize(("token_index", "is_changed"), [(1, True), (3, False), (5, True)])
def test_value_features_ignore_free_text_tokens(token_index, is_changed):
    signal = build_signal(["value_logprobs"])
    logprobs = list(REPLY.token_logprobs)
    logprobs[token_index] = -5.0
    score = signal.compute_score(msgspec.structs.replace(REPLY, token_logprobs=logprobs))
    assert (score != signal.compute_score(REPLY)) == is_changed


def test_score_is_probability_for_inconsistent_token_lists():
    rng = random.Random(0)
    signal = build_signal()
    logprobs = [0.0, -1e-9, -2.0, -9999.0]
    for _ in range(300):
        reply = msgspec.structs.replace(
            REPLY,
            tokens=rng.choice([TOKENS, rng.choices([*TOKENS, "", "é"], k=rng.randint(1, 9))]),
            token_logprobs=rng.choices(logprobs, k=rng.randint(1, 9)),
            top2_logprobs=[
                (first, -math.inf) for first in rng.choices(logprobs, k=rng.randint(1, 9))
            ],
        )
        assert 0 <= signal.compute_score(reply) <= 1
