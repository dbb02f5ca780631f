import json
import math
import random

import pytest
from helpers.model_server import make_completion, make_token_logprobs
from ucci.integrations.openai import u_from_chat_completion

from cascade import uncertainty
from cascade.llm.completion import parse_completion

TOKENS_WITH_STOP_TOKEN = [make_token_logprobs(0.9, 0.1), make_token_logprobs(0.5, 0.5, "")]


def make_single_token_completion(*logprobs):
    top_logprobs = [{"logprob": logprob} for logprob in logprobs]
    return make_completion(entries=[{"top_logprobs": top_logprobs}])


def generate_random_completions():
    rng = random.Random(0)
    for _ in range(100):
        probabilities = [rng.uniform(0.5, 0.999) for _ in range(rng.randint(2, 30))]
        tokens = [make_token_logprobs(p, (1 - p) * rng.uniform(0.01, 1)) for p in probabilities]
        yield make_completion(entries=tokens, finish_reason=rng.choice(["stop", "length"]))


@pytest.mark.parametrize("drop_stop_token", [False, True])
def test_uncertainty_matches_ucci(drop_stop_token):
    for completion in generate_random_completions():
        expected = u_from_chat_completion(completion, drop_stop_token=drop_stop_token)
        u = uncertainty(completion, drop_stop_token=drop_stop_token)
        assert u == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("drop_stop_token", [False, True])
def test_uncertainty_is_equal_for_bytes_and_mapping(drop_stop_token):
    for completion in generate_random_completions():
        body = json.dumps(completion).encode()
        assert uncertainty(body, drop_stop_token) == uncertainty(completion, drop_stop_token)


@pytest.mark.parametrize("logprob", [-9999, -100, -3.4e38, -math.inf])
def test_uncertainty_accepts_zero_probability_candidate(logprob):
    completion = parse_completion(json.dumps(make_single_token_completion(math.log(0.9), logprob)))
    assert completion.u == pytest.approx(0.1)
    assert all(map(math.isfinite, completion.top2_logprobs[0]))


def test_uncertainty_sorts_candidates_without_renormalizing():
    completion = make_single_token_completion(*map(math.log, (0.1, 0.5, 0.2)))
    assert uncertainty(completion) == pytest.approx(0.7)


def test_uncertainty_clamps_rounding_error_above_zero():
    assert uncertainty(make_single_token_completion(1e-10, -9999)) == 0


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (make_completion(u=None), "no logprobs"),
        (make_completion(entries=[]), "no logprobs"),
        (make_single_token_completion(-0.1), "fewer than two"),
        (make_single_token_completion(-0.1, None), "fewer than two"),
        (make_single_token_completion(-0.1, math.nan), "fewer than two"),
        (make_single_token_completion(12.5, 3.0), "not a logprob"),
        (make_completion(finish_reason="content_filter"), "filtered"),
        (make_completion(answer=None), "no text"),
        ({"choices": [{"logprobs": {"tokens": ["a"], "token_logprobs": [-1]}}]}, "old"),
        ({"choices": [{"message": {"content": None, "tool_calls": [{"id": "1"}]}}]}, "tool"),
    ],
)
def test_undefined_uncertainty_has_reason(body, reason):
    completion = parse_completion(json.dumps(body))
    assert completion.u is None
    assert reason in completion.u_reason


@pytest.mark.parametrize(
    ("finish_reason", "expected_u"),
    [("stop", 0.2), ("length", 0.6), (None, 0.6), ("stop_sequence", 0.6)],
)
def test_uncertainty_drops_last_token_only_after_stop(finish_reason, expected_u):
    completion = make_completion(entries=TOKENS_WITH_STOP_TOKEN, finish_reason=finish_reason)
    assert uncertainty(completion, drop_stop_token=True) == pytest.approx(expected_u)


@pytest.mark.parametrize(("answer", "token"), [("", ""), ("yes", ""), ("yes", "<|im_end|>")])
def test_uncertainty_is_none_if_only_token_is_stop_token(answer, token):
    completion = make_completion(answer, entries=[make_token_logprobs(0.9, 0.1, token)])
    assert uncertainty(completion, drop_stop_token=True) is None


def test_uncertainty_keeps_only_token_if_it_is_the_answer():
    body = make_completion("Paris", entries=[make_token_logprobs(0.9, 0.1, " Paris")])
    completion = parse_completion(json.dumps(body), drop_stop_token=True)
    assert (completion.u, completion.is_stop_token_missing) == (pytest.approx(0.2), True)
