"""The commands and files of docs/operations.md work as written, against scripted models."""

import asyncio
import configparser
import getpass
import grp
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import httpx
from helpers.files import REPOSITORY_ROOT, read_rows
from helpers.model_server import run_scripted_server
from helpers.processes import require_tool, wait_until
from helpers.workspaces import LARGE_MODEL, SMALL_MODEL, answer_sum, write_prompts_csv

from cascade.cli import main
from cascade.router.model import Router

PROMPT_COUNT = 300
CONFIG = f"""
[paths]
prompts = "prompts.csv"
[fit]
max_loss = 0.05
c_small = 1
c_large = 10
signal = "u"
checker = "sum_checker:check_sum"
accept_labels = "checker"
[serving]
port = 0
[router]
fast_model = "{SMALL_MODEL}"
strong_model = "{LARGE_MODEL}"
ucci_fast_router = "router.json"
ucci_observations = "data/live.jsonl"
ucci_drop_stop_token = true
ucci_shadow_strong = true
[openai_compat]
"""
CHECKER_CODE = """
def check_sum(prompt, answer, row):
    return int(answer) == int(prompt.split()[2]) + 7
"""
LOG_PATH = Path("data/live.jsonl")


def read_blocks(directory):
    """Return the page's code blocks by language, with the paths and the user of this test."""
    text = (REPOSITORY_ROOT / "docs/operations.md").read_text("utf-8")
    text = text.replace("/srv/workspace", str(directory))
    group = grp.getgrgid(os.getgid()).gr_name
    text = text.replace("su cascade cascade", f"su {getpass.getuser()} {group}")
    blocks = {}
    for language, code in re.findall(r"```(\w+)\n(.*?)```", text, re.S):
        blocks.setdefault(language, []).append(code)
    return blocks


@contextmanager
def run_proxy(command):
    """Yield a function that sends each of its numbers as a prompt, and returns the last headers."""

    async def send_requests(numbers):
        async with httpx.AsyncClient(base_url=base_url, timeout=60) as client:
            for number in numbers:
                messages = [{"role": "user", "content": f"What is {number} + 7?"}]
                response = await client.post("/chat/completions", json={"messages": messages})
        return response.raise_for_status().headers

    with subprocess.Popen(shlex.split(command), stdout=subprocess.PIPE, text=True) as process:
        try:
            base_url = process.stdout.readline().split()[-1]
            yield lambda numbers: asyncio.run(send_requests(numbers))
        finally:
            process.terminate()


def run_commands(block):
    for line in block.splitlines():
        program, *arguments = shlex.split(line)
        assert (program, main(arguments)) == ("cascade", 0), line


def test_operations_page_runs_as_written(tmp_path, monkeypatch):
    for tool in ("logrotate", "systemd-analyze"):
        require_tool(shutil.which(tool), tool)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CASCADE_API_KEY", raising=False)
    monkeypatch.setenv("PATH", f"{tmp_path}/.venv/bin{os.pathsep}{os.environ['PATH']}")
    Path(".venv").symlink_to(sys.prefix)
    blocks = read_blocks(tmp_path)
    serve, dry_run, refit, rollback = blocks["sh"]

    Path("cascade.service").write_text(blocks["ini"][0])
    verification = subprocess.run(
        ["systemd-analyze", "verify", "./cascade.service"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert "cascade.service" not in verification.stderr  # an unknown key is only a warning
    unit = configparser.ConfigParser()
    unit.read("cascade.service")
    start_command = unit["Service"]["ExecStart"]
    assert start_command.endswith(f"/{serve.strip()}")

    with run_scripted_server(answer_sum) as base_url:
        Path("inference.toml").write_text(f'{CONFIG}base_url = "{base_url}"\n')
        Path("sum_checker.py").write_text(CHECKER_CODE)
        write_prompts_csv(Path("prompts.csv"), PROMPT_COUNT)
        run_commands("cascade collect\ncascade pair\ncascade fit")
        first_id = Router.load("router.json").fit_id

        since = datetime.now(UTC).isoformat(timespec="milliseconds")
        with run_proxy(dry_run) as send_requests:
            send_requests(range(PROMPT_COUNT, 2 * PROMPT_COUNT))
        run_commands(re.sub(r"--since \S+", f"--since {since}", refit))

        with run_proxy(start_command) as send_requests:
            assert send_requests([1000])["x-cascade-router"] != first_id
            run_commands(rollback)
            Path("logrotate.conf").write_text(blocks["logrotate"][0])
            for number in (1001, 1002):  # the second rotation compresses the first file
                assert send_requests([number])["x-cascade-router"] == first_id
                wait_until(lambda: LOG_PATH.exists() and f"{number} + 7" in LOG_PATH.read_text())  # noqa: B023
                subprocess.run(["logrotate", "-f", "-s", "state", "logrotate.conf"], check=True)
            send_requests([1003])
    assert Path("data/live.jsonl.2.gz").exists()
    assert "What is 1003 + 7?" in {row["prompt"] for row in read_rows(LOG_PATH)}

    cron_command = blocks["crontab"][0].split(maxsplit=5)[-1]
    assert subprocess.check_output(cron_command, shell=True, text=True) == ""
    assert json.loads(Path("monitor.json").read_text())["requests"] == PROMPT_COUNT + 4
