"""Collecting into a log again, after the prompts file was edited or the log was rotated."""

import httpx
import pytest
from helpers.files import write_rows
from helpers.model_server import make_completion
from helpers.simulated_traffic import CONFIG

from cascade.fitting.traffic.periods import MixedPeriodsError
from cascade.workbench import collect, fit, pair, read_pairs


def test_fit_refuses_to_pool_retired_system_prompt(tmp_path):
    config_path, log_path = tmp_path / "inference.toml", tmp_path / "log.jsonl"
    config_path.write_text(CONFIG)
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=make_completion()))
    for system_prompt in ("Answer briefly.", "Answer in French."):
        rows = [
            {"system_prompt": system_prompt, "prompt": f"Question {number}", "reference": "yes"}
            for number in range(250)
        ]
        prompts_path = write_rows(tmp_path / "prompts.jsonl", rows)
        collect(prompts_path, config_path, out=log_path, transport=transport)
    pair(log_path, stage="local_fast", out=tmp_path / "pairs.jsonl")
    pairs = read_pairs(tmp_path / "pairs.jsonl")
    with pytest.raises(MixedPeriodsError):
        fit(
            pairs, stage="local_fast", max_loss=0.1, c_small=1, c_large=9, accept_labels="reference"
        )


def test_collect_resumes_from_rotated_log(tmp_path):
    config_path, log_path = tmp_path / "inference.toml", tmp_path / "log.jsonl"
    config_path.write_text(CONFIG)
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=make_completion()))
    prompts_path = write_rows(tmp_path / "prompts.jsonl", [{"prompt": "Hello"}])
    collect(prompts_path, config_path, out=log_path, transport=transport)
    log_path.rename(tmp_path / "log.jsonl.1")
    result = collect(prompts_path, config_path, out=log_path, transport=transport)
    assert (result.written_count, result.existing_count) == (0, 2)
