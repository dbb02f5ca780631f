"""From a dry run of mixed traffic to one router per application, with the commands alone."""

import shlex
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from re import findall

import httpx
from helpers.model_server import make_completion, run_scripted_server
from helpers.processes import find_free_port, wait_for_server
from helpers.workspaces import LARGE_MODEL, SMALL_MODEL, answer_sum, edit_config

from cascade.cli import main
from cascade.workbench import get_status, load_workspace
from cascade.workbench.project_template import create_workspace
from cascade.workbench.status import Step

REQUEST_COUNT = 300
SYSTEM_PROMPTS = {
    "invoice-calculator": "You are an invoice calculator. The customer number is C{number}.",
    "maths-tutor": "You are a maths tutor. Today is 2027-01-08. Give only the result.",
    "tax-adviser": "You are a tax adviser.",  # The small model is always wrong here.
}


@contextmanager
def run_gate(*flags):
    port = find_free_port()
    command = [sys.executable, "-m", "cascade", "serve", "--port", str(port), *flags]
    with subprocess.Popen(command) as process:
        try:
            wait_for_server(process, f"http://127.0.0.1:{port}/v1/models")
            with httpx.Client(base_url=f"http://127.0.0.1:{port}/v1", timeout=60) as client:
                yield client
        finally:
            process.terminate()


def send_requests(client, system_prompt, numbers):
    """Return the number of responses by application and model."""

    def send_request(number):
        messages = [
            {"role": "system", "content": system_prompt.format(number=number)},
            {"role": "user", "content": f"{number} + 7"},
        ]
        response = client.post("/chat/completions", json={"model": "any", "messages": messages})
        return response.headers.get("x-cascade-application"), response.json()["model"]

    with ThreadPoolExecutor(4) as executor:
        return Counter(executor.map(send_request, numbers))


def run_command(capsys, command):
    capsys.readouterr()
    assert main(shlex.split(command)) == 0, command
    return capsys.readouterr().out


def test_proposed_applications_are_fitted_and_served(tmp_path, monkeypatch, capsys):
    create_workspace(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("CASCADE_API_KEY", raising=False)
    Path("sums.py").write_text(
        "def check(prompt, answer, row):\n    return answer == str(int(prompt.split()[0]) + 7)\n"
    )
    requests = []

    def answer_request(request):
        requests.append(request)
        if request["model"] == SMALL_MODEL and "tax" in request["messages"][0]["content"]:
            return make_completion("0", model=SMALL_MODEL)
        return answer_sum(request)

    with run_scripted_server(answer_request) as base_url:
        config_path = Path("inference.toml")
        fit_lines = ('checker = "sums:check"', 'accept_labels = "checker"')
        config = edit_config(config_path.read_text(), base_url, "none.jsonl", *fit_lines)
        config_path.write_text(config.replace("max_loss = 0.02", "max_loss = 0.1"))
        with run_gate("--dry-run") as client:
            for name, system_prompt in SYSTEM_PROMPTS.items():
                count = 30 if name == "tax-adviser" else REQUEST_COUNT
                send_requests(client, system_prompt, range(count))
        call_count = len(requests)

        output = run_command(capsys, "status")
        with config_path.open("a") as file:
            file.write(output[output.index("\n# ") :])
        status = get_status(load_workspace())
        assert status.applications.keys() == SYSTEM_PROMPTS.keys()
        assert (status.next_step, status.proposed_applications) == (Step.CONTINUE_APPLICATIONS, [])

        config_path.write_text(
            config_path.read_text().replace("tax-adviser]", "tax-adviser]\nenabled = false")
        )
        for step in ("pair", "fit", "report"):
            commands = findall(f"`cascade ({step} .*?)`", run_command(capsys, "status"))
            assert len(commands) == 2
            outputs = [run_command(capsys, command) for command in commands]
            assert step != "pair" or all(f"{REQUEST_COUNT} pairs" in text for text in outputs)
        assert len(requests) == call_count

        with run_gate() as client:
            counts = {
                name: send_requests(client, text.replace("01-08", "03-21"), range(1000, 1040))
                for name, text in (SYSTEM_PROMPTS | {"other": "You are a poet."}).items()
            }

    for name in ("invoice-calculator", "maths-tutor"):
        assert counts[name].keys() <= {(name, SMALL_MODEL), (name, LARGE_MODEL)}
        assert counts[name][name, SMALL_MODEL] >= 25
    assert counts["tax-adviser"] == {("tax-adviser", LARGE_MODEL): 40}
    assert {model for _, model in counts["other"]} == {LARGE_MODEL}
    assert get_status(load_workspace(application="maths-tutor")).next_step is Step.MONITOR
