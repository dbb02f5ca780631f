"""Run collection against a mock transport."""

import json

import httpx
from helpers.files import write_rows
from helpers.model_server import make_completion, make_token_logprobs, split_status

from cascade.workbench import collect


def write_inputs(
    directory,
    base_url="http://models.test/v1",
    *,
    prompt_count=10,
    rows=None,
    drop_stop_token=False,
    max_tokens=8,
    models=("org/small", "large"),
    generation_toml="",
    extra_toml="",
):
    """Write a prompts file and a config, and return their paths."""
    config_path = directory / "inference.toml"
    if max_tokens:
        generation_toml += f"\nmax_tokens = {max_tokens}"
    config_path.write_text(
        f'[openai_compat]\nbase_url = "{base_url}"\n[generation]\n{generation_toml}\n'
        f'[router]\nfast_model = "{models[0]}"\nstrong_model = "{models[1]}"\n'
        f'ucci_observations = "log.jsonl"\nucci_drop_stop_token = {json.dumps(drop_stop_token)}\n'
        f"{extra_toml}"
    )
    rows = rows or [
        {"prompt": f"Say {index}.", "reference": "yes", "team": "x"}
        for index in range(prompt_count)
    ]
    return write_rows(directory / "prompts.jsonl", rows), config_path


def make_response(body):
    return make_completion(model=body["model"])


def make_completion_ending_in(token):
    tokens = [make_token_logprobs(0.8, 0.1), make_token_logprobs(0.9, 0.1, token)]
    return make_completion(entries=tokens)


def get_prompt(body):
    return body["messages"][0]["content"]


class CollectionHarness:
    """Run `collect` against a mock transport, and record the last run's request bodies."""

    def __init__(self, directory):
        self.directory = directory
        self.log_path = directory / "log.jsonl"
        self.requests = []

    def run_collect(self, handle_body=make_response, *, probe=True, **input_options):
        def handle_request(request):
            body = json.loads(request.content)
            self.requests.append(body)
            status, response_body = split_status(handle_body(body))
            return httpx.Response(status, json=response_body)

        self.requests = []
        paths = write_inputs(self.directory, **input_options)
        return collect(*paths, probe=probe, transport=httpx.MockTransport(handle_request))

    def count_requests(self, model, prompt):
        return sum((body["model"], get_prompt(body)) == (model, prompt) for body in self.requests)
