"""The manual's commands and Python run as written, against a scripted pair of models.

The pages on labelling and on dollar routing are run by the tests of those parts.
"""

import re
import shlex
import subprocess
import sys
import zlib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx
import pytest
from helpers.files import REPOSITORY_ROOT, write_rows
from helpers.model_server import make_completion, make_token_logprobs, run_scripted_server
from helpers.processes import find_free_port, wait_for_server

from cascade.cli import main
from cascade.workbench import load_workspace, read_pairs
from cascade.workbench.labelling import Bench

PROMPTS = [f"Question {number}?" for number in range(500)]
PAGES = [REPOSITORY_ROOT / "README.md", *sorted(REPOSITORY_ROOT.glob("docs/*.md"))]


def answer_request(request):
    u = (zlib.crc32(request["messages"][-1]["content"].encode()) % 999 + 1) / 1000
    answer = "wrong" if u > 0.9 and request["model"] == "smollm2-135m" else "right"
    entries = [make_token_logprobs(1 - u / 2, u / 2, answer), make_token_logprobs(0.9, 0.1, "")]
    return make_completion(answer, model=request["model"], entries=entries)


def label_by_script():
    workspace = load_workspace()
    keywords = workspace.get_labelling_keywords()
    bench = Bench(read_pairs(workspace.pairs_path), reviewer="script", **keywords)
    while prompts := bench.list_queue(50):
        for prompt in prompts:
            answers = enumerate(bench.get_task(prompt).texts)
            bench.record_event(
                prompt,
                "verdict",
                {answer_index: answer == "right" for answer_index, answer in answers},
            )


@contextmanager
def run_proxy(arguments, port):
    command = [sys.executable, "-m", "cascade", *arguments, "--port", str(port)]
    with subprocess.Popen(command) as server, httpx.Client(timeout=60) as client:
        try:
            wait_for_server(server, f"http://127.0.0.1:{port}/health")
            for prompt in PROMPTS if "--dry-run" in arguments else PROMPTS[:1]:
                body = {"model": "any", "messages": [{"role": "user", "content": prompt}]}
                url = f"http://127.0.0.1:{port}/v1/chat/completions"
                client.post(url, json=body).raise_for_status()
            yield
        finally:
            server.terminate()


@pytest.mark.parametrize("page", ["README.md", "docs/your-traffic.md", "docs/going-live.md"])
def test_manual_page_runs_as_written(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    port, config = find_free_port(), Path("inference.toml")
    blocks = re.findall(
        r"```(\w+)\n(.*?)```", (REPOSITORY_ROOT / page).read_text(encoding="utf-8"), re.S
    )
    with run_scripted_server(answer_request) as url, ExitStack() as proxy:

        def write_config(text):
            config.write_text(re.sub(r"http://127.0.0.1:808\d/v1", url, text))

        def run_command(program, *arguments):
            proxy.close()
            if program == "cd":
                monkeypatch.chdir(arguments[0])
                write_config(config.read_text())
                write_rows(
                    Path("prompts.jsonl"), [{"prompt": text, "category": "a"} for text in PROMPTS]
                )
            elif arguments[0] == "serve":
                proxy.enter_context(run_proxy(arguments, port))
            elif program != "make":  # .ci/run runs those
                if arguments == ("fit",):
                    label_by_script()
                if arguments[0] == "monitor":  # without sampled requests, it exits with 5
                    with run_proxy(["serve"], port):
                        pass
                assert (program, main(arguments)) == ("cascade", 0), arguments

        if "going-live" in page:
            run_command("cascade", "init", ".")
        for language, code in blocks:
            if language == "toml":
                tiers = config.read_text().partition("[tiers.fast]")[1:]
                write_config(code if "[tiers." in code else code + "".join(tiers))
            elif language == "python":
                exec(code.replace(":8090", f":{port}"), {})
            elif language != "text":
                for line in code.replace("\\\n", "").splitlines():
                    run_command(*shlex.split(line, comments=True))
    assert Path("reports/fast-router.json").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
            assert anchor in [
                re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings
            ]
