import math

import msgspec
import pytest
from helpers.files import REPOSITORY_ROOT
from helpers.model_server import make_completion, make_token_logprobs

from cascade import InputError, Router
from cascade.config.loader import load_config
from cascade.llm.client import TimedResponse
from cascade.llm.completion import parse_completion
from cascade.llm.messages import PromptTexts
from cascade.schemas.observation import Observation
from cascade.schemas.pair import Pair
from cascade.signals.base import UncertaintySignal
from cascade.signals.inputs import OPTIONAL_INPUTS, SignalInput, build_signal_input

INVALID_PAIR = Pair(id="a", u=0.2, top2_logprobs=msgspec.Raw(b"[[3, 2]]"))


def test_stored_row_gives_same_input_as_live_completion():
    config = load_config(REPOSITORY_ROOT / "inference.toml")
    tokens = [make_token_logprobs(0.7, 0.2), make_token_logprobs(0.9, 0.01)]
    completion = parse_completion(make_completion(entries=tokens))
    row = Observation.from_response(
        config, config.tiers[0], "r1", PromptTexts("", "Why?"), TimedResponse(completion, b"", 1)
    )
    assert build_signal_input(row) == SignalInput.from_completion(
        completion, "Why?", OPTIONAL_INPUTS, system_prompt=""
    )


def test_build_signal_input_reads_null_as_minus_infinity():
    row = Pair(u=0.1, top2_logprobs=msgspec.Raw(b"[[-0.1, null]]"))
    assert build_signal_input(row).top2_logprobs == [(-0.1, -math.inf)]


def test_build_signal_input_rejects_positive_logprobs():
    with pytest.raises(InputError, match="'a': top2_logprobs"):
        build_signal_input(INVALID_PAIR)


def test_uncertainty_signal_does_not_decode_logprobs():
    assert UncertaintySignal().compute_row_score(INVALID_PAIR) == 0.2


@pytest.mark.parametrize("file_name", ["router-v1.json", "learned-router-v1.json"])
def test_score_is_none_without_u(file_name):
    signal = Router.load(REPOSITORY_ROOT / "tests" / "fixtures" / file_name).signal
    assert signal.compute_score(SignalInput(u=None, answer="yes")) is None
    assert signal.compute_row_score(Pair(answer="yes")) is None
