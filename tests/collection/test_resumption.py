from collections import Counter

import httpx
import pytest
from helpers.collection import CollectionHarness, get_prompt, make_response
from helpers.files import read_rows
from helpers.model_server import make_completion

from cascade import InputError
from cascade.collection.collector import collect
from cascade.config.loader import load_config
from cascade.workbench import pair


@pytest.fixture
def harness(tmp_path):
    return CollectionHarness(tmp_path)


def run_collect(harness, fast_model, *, prompt_count=10, handle_body=make_response, **candidates):
    """Return the number of calls to each model."""
    tables = [f'[candidates.{name}]\nmodel = "{model}"' for name, model in candidates.items()]
    harness.run_collect(
        handle_body,
        models=(fast_model, "large"),
        prompt_count=prompt_count,
        extra_toml="\n".join(tables),
    )
    return Counter(body["model"] for body in harness.requests)


def count_small_models(harness):
    config = load_config(harness.directory / "inference.toml")
    out = harness.directory / "pairs.jsonl"
    result = pair(harness.log_path, stage="local_fast", out=out, config=config)
    return Counter(row["small_model"] for row in read_rows(result.path))


def test_collect_calls_candidates_as_gated_tiers(harness):
    assert run_collect(harness, "a", one="b", two="c") == {"a": 10, "b": 10, "c": 10, "large": 10}
    rows = [row for row in read_rows(harness.log_path) if row["stage"] == "candidate:one"]
    assert [(row["model_id"], row["u"] > 0) for row in rows] == [("b", True)] * 10


def test_collect_calls_only_added_candidate(harness):
    run_collect(harness, "a")
    assert run_collect(harness, "a", one="b") == {"b": 10}


@pytest.mark.parametrize("candidates", [{}, {"one": "b"}, {"one": "a"}, {"old": "a"}])
def test_collect_makes_no_call_after_candidate_becomes_fast_tier(harness, candidates):
    run_collect(harness, "a", one="b")
    assert run_collect(harness, "b", **candidates) == {}
    assert count_small_models(harness) == {"b": 10}


def test_collect_completes_promoted_candidate(harness):
    def fail_one_prompt(body):
        is_failure = (body["model"], get_prompt(body)) == ("b", "Say 5.")
        return (400, {}) if is_failure else make_response(body)

    run_collect(harness, "a", one="b", handle_body=fail_one_prompt)
    assert run_collect(harness, "b", prompt_count=12) == {"b": 3, "large": 2}
    assert run_collect(harness, "b", prompt_count=12) == {}
    assert count_small_models(harness) == {"b": 12}


def test_collect_copies_answers_of_renamed_candidate(harness):
    run_collect(harness, "a", one="b")
    assert run_collect(harness, "a", two="b") == {}
    assert run_collect(harness, "a", two="b") == {}
    rows = [row for row in read_rows(harness.log_path) if row["stage"] == "candidate:two"]
    assert [(row["model_id"], row["team"]) for row in rows] == [("b", "x")] * 10


def test_collect_calls_same_model_on_other_server(harness):
    harness.run_collect(models=("a", "large"))
    table = '[candidates.one]\nmodel = "a"\nbase_url = "http://other.test/v1"'
    assert harness.run_collect(models=("a", "large"), extra_toml=table).written_count == 10


@pytest.mark.parametrize(("fast_model", "candidate_model"), [("a", "c"), ("b", "c"), ("c", "b")])
def test_collect_rejects_new_model_under_old_name(harness, fast_model, candidate_model):
    run_collect(harness, "a", one="b")
    with pytest.raises(InputError, match="another model"):
        run_collect(harness, fast_model, one=candidate_model)


def test_collect_ignores_rows_of_other_application(harness):
    rows = [{"id": "1", "prompt": "First"}]
    harness.run_collect(rows=rows, extra_toml="[applications.other]")
    config = load_config(harness.directory / "inference.toml", application="other")
    prompts_path = harness.directory / "other.jsonl"
    prompts_path.write_text('{"id": "1", "prompt": "Second"}')
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=make_completion()))
    assert collect(prompts_path, config, transport=transport).written_count == 2
    assert Counter(row.get("application") for row in read_rows(harness.log_path))["other"] == 2
