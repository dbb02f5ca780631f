import json

import pytest
from helpers.files import REPOSITORY_ROOT
from helpers.model_server import make_completion, make_token_logprobs

from cascade.config.loader import load_config
from cascade.llm.client import TimedResponse
from cascade.llm.completion import parse_completion
from cascade.llm.logprobs_check import check_stop_token


@pytest.mark.parametrize(
    ("drop_stop_token", "last_token", "finish_reason", "stop", "is_mismatch"),
    [
        (False, "", "stop", None, True),
        (False, "<|im_end|>", "stop", ".", True),
        (False, "yes", "stop", None, False),
        (True, "", "stop", None, False),
        (True, "yes", "stop", None, True),
        (True, "yes", "stop", ".", False),
        (True, "yes", "length", None, False),
    ],
)
def test_check_stop_token_reports_only_conclusive_mismatch(
    drop_stop_token, last_token, finish_reason, stop, is_mismatch
):
    config = load_config(REPOSITORY_ROOT / "inference.toml")
    config.router.ucci_drop_stop_token = drop_stop_token
    entries = [make_token_logprobs(0.9, 0.1, last_token)]
    body = json.dumps(make_completion(entries=entries, finish_reason=finish_reason)).encode()
    response = TimedResponse(parse_completion(body), body, latency_ms=1)
    mismatch = check_stop_token(config, config.tiers[0], [response], {"stop": stop})
    assert (mismatch is not None) == is_mismatch
