"""Each walkthrough of docs/structured-answers.md runs as written, against scripted models."""

import json
import re
import shlex
import subprocess
import sys
import tomllib
import zlib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from helpers.files import REPOSITORY_ROOT, read_json, write_rows
from helpers.model_server import make_completion, make_token_logprobs, run_scripted_server
from helpers.processes import find_free_port, wait_for_server
from helpers.structured_requests import make_tool_call, make_tool_completion
from helpers.workspaces import LARGE_MODEL, SMALL_MODEL, edit_config

from cascade.cli import main
from cascade.config.fit_table import save_fit_options
from cascade.workbench.project_template import create_workspace

PAGE_PATH = REPOSITORY_ROOT / "docs/structured-answers.md"
EXAMPLE_NUMBER = 17  # in each prompt on the page
PROMPT_NUMBERS = range(100, 700)
HARD_NUMBER = 1000  # in no collected prompt
INTENTS = ("returns", "billing")  # by the parity of a prompt's number


def is_hard(number):
    return number == HARD_NUMBER or zlib.crc32(str(number).encode()) % 10 == 0


def answer_request(request):
    """Answer in the request's format. The small model is wrong, and unsure, on a hard prompt."""
    number = int(re.search(r"\d+", request["messages"][-1]["content"])[0])
    model = request["model"]
    is_wrong = model == SMALL_MODEL and is_hard(number)
    if "tools" in request:
        value = str(number + is_wrong)
        tokens = ['{"order": ', value, "}"]
    elif "response_format" in request:
        value = INTENTS[(number + is_wrong) % 2]
        tokens = ['{"intent": "', value, f'", "summary": "{model} on order {number}"}}']
    else:
        value = str(3 * number + is_wrong)
        tokens = [f"{model} multiplies {number} by 3. The answer is ", value, "."]
    value_probability = 0.5 if is_wrong else 0.9 + number % 90 / 1000
    entries = [
        make_token_logprobs(value_probability if token == value else 0.9, 0.01, token)
        for token in (*tokens, "")
    ]
    if "tools" in request:
        call = make_tool_call("track_order", "".join(tokens), call_id=f"{model}-{number}")
        return make_tool_completion(call, model=model, entries=entries)
    return make_completion("".join(tokens), model=model, entries=entries)


def replace_number(text, number):
    """Return `text` with `number` in place of the example's, also in the product of it and 3."""
    replacements = {EXAMPLE_NUMBER: number, 3 * EXAMPLE_NUMBER: 3 * number}
    return re.sub(r"\d+", lambda match: str(replacements.get(int(match[0]), match[0])), text)


def make_prompt_row(example, number):
    row = json.loads(replace_number(example, number))
    return row | {"reference": INTENTS[number % 2]} if "response_format" in row else row


def read_blocks(heading):
    section = PAGE_PATH.read_text("utf-8").split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"```(\w+)\n(.*?)```", section, re.S)


@contextmanager
def run_proxy(port):
    command = [sys.executable, "-m", "cascade", "serve", "--port", str(port)]
    with subprocess.Popen(command) as server:
        try:
            wait_for_server(server, f"http://127.0.0.1:{port}/health")
            yield
        finally:
            server.terminate()


def run_section(heading):
    """Run the section's blocks. Return the model that served its request, and a hard one."""
    port, config_path, served_models = find_free_port(), Path("inference.toml"), []
    with run_scripted_server(answer_request) as base_url, ExitStack() as proxy:
        config_path.write_text(edit_config(config_path.read_text(), base_url, "prompts.jsonl"))
        for language, code in read_blocks(heading):
            if language == "toml":
                save_fit_options(config_path, tomllib.loads(code)["fit"])
            elif language == "json":
                rows = [make_prompt_row(code, number) for number in PROMPT_NUMBERS]
                write_rows(Path("prompts.jsonl"), rows)
            elif language == "python" and (file_name := re.match(r"# (\w+\.py)", code)):
                Path(file_name[1]).write_text(code)
            elif language == "python":
                for number in (EXAMPLE_NUMBER, HARD_NUMBER):
                    exec(replace_number(code, number).replace(":8090", f":{port}"), names := {})
                    served_models.append(names["reply"].model)
            else:
                for program, *arguments in map(shlex.split, code.splitlines()):
                    if arguments == ["serve"]:
                        proxy.enter_context(run_proxy(port))
                    else:
                        assert (program, main(arguments)) == ("cascade", 0), arguments
    return served_models


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    create_workspace(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CASCADE_API_KEY", raising=False)


@pytest.mark.parametrize(
    ("heading", "extract", "expected_outputs"),
    [
        ("JSON", "json:intent", ['set extract = "json:intent"', f"{SMALL_MODEL} on order 17"]),
        ("Tool calls", None, ['{"order": 17}', '{"order": 1000}']),
        ("Reasoning", "last_number", ["The answer is 51.", "The answer is 3000."]),
    ],
)
def test_section_serves_easy_request_from_small_model(heading, extract, expected_outputs, capsys):
    assert run_section(heading) == [SMALL_MODEL, LARGE_MODEL]

    metadata = read_json(Path("reports/fast-router.json"))["fit"]
    assert (metadata["certified"], metadata["options"].get("extract")) == (True, extract)
    output = capsys.readouterr().out
    assert [text for text in expected_outputs if text not in output] == []


def test_checker_section_certifies_without_other_labels():
    run_section("Label with a checker")

    metadata = read_json(Path("reports/fast-router.json"))["fit"]
    assert (metadata["certified"], list(metadata["label_sources"])) == (True, ["checker"])
    assert metadata["validation"]["kept_share"] > 0.8


def test_demo_section_writes_report():
    ((_, command),) = read_blocks("See it on recorded answers")

    assert main(shlex.split(command)[1:]) == 0
    assert Path("reports/demo-booking-report.html").stat().st_size
