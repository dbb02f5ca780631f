import pytest
from helpers.files import REPOSITORY_ROOT
from helpers.model_server import make_completion

from cascade.config.loader import load_config
from cascade.data.observations import read_observations
from cascade.io.jsonl import append_rows
from cascade.io.line_reader import MAX_LINE_BYTES
from cascade.llm.client import TimedResponse
from cascade.llm.completion import parse_completion
from cascade.llm.messages import PromptTexts
from cascade.schemas.observation import Observation

TEXTS = PromptTexts("Be brief.", "Why?")
TOKEN_KEYS = ["tokens", "token_logprobs"]
REQUIRED_KEYS = [
    *("id", "request_id", "stage", "model_id", "system_prompt", "prompt", "answer", "u"),
    *("mean_logprob", "p_hat", "escalated", "generation_time_ms"),
    *("small_correct", "large_correct", "label_source"),
    *("time", "requested_model", "server", "drop_stop_token", "max_tokens", "finish_reason"),
    *("prompt_tokens", "completion_tokens", "top2_logprobs"),
]


@pytest.fixture
def config():
    return load_config(REPOSITORY_ROOT / "inference.toml")


def make_observation(config, tier_index, u):
    response = TimedResponse(parse_completion(make_completion(u=u)), b"", latency_ms=7)
    return Observation.from_response(config, config.tiers[tier_index], "r1", TEXTS, response)


def test_to_log_row_writes_required_keys_in_order(config):
    assert list(make_observation(config, 0, u=0.2).to_log_row()) == [*REQUIRED_KEYS, *TOKEN_KEYS]


def test_to_log_row_writes_optional_false_value(config):
    observation = make_observation(config, 0, u=0.2)
    observation.sampled = False
    assert list(observation.to_log_row()) == [*REQUIRED_KEYS, "sampled", *TOKEN_KEYS]


def test_observation_round_trips_through_log(config, tmp_path):
    observation = make_observation(config, 0, u=0.2)
    append_rows(tmp_path / "log.jsonl", [observation.to_log_row()])
    assert list(read_observations(tmp_path / "log.jsonl")) == [(1, observation)]


@pytest.mark.parametrize(
    ("tier_index", "expected"),
    [(0, "the server sent no logprobs"), (1, "this tier was not asked for logprobs")],
)
def test_from_response_explains_missing_u(config, tier_index, expected):
    assert make_observation(config, tier_index, u=None).u_reason == expected


@pytest.mark.parametrize("field", ["answer", "prompt", "model_id"])
def test_oversized_row_is_logged_as_failure(config, tmp_path, field):
    observation = make_observation(config, 0, u=0.2)
    setattr(observation, field, "\x00" * (MAX_LINE_BYTES // 6 + 1))  # 6 bytes each in JSON
    append_rows(tmp_path / "log.jsonl", [observation.to_log_row()])
    ((_, row),) = read_observations(tmp_path / "log.jsonl")
    assert (row.request_id, row.answer, row.u, row.system_prompt) == ("r1", None, None, "Be brief.")


def test_from_failure_records_cause(config):
    observation = Observation.from_failure(config, config.tiers[0], "r1", TEXTS, "timed out")
    assert (observation.id, observation.model_id) == ("r1-local-fast", config.tiers[0].model)
    assert (observation.answer, observation.u, observation.u_reason) == (None, None, "timed out")
