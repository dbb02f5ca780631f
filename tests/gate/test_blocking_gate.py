import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from helpers.gate import ENABLE_SHADOWS
from helpers.model_server import make_completion, run_scripted_server


def test_blocking_gate_matches_answers_to_threads(gate_harness):
    gate_harness.responses["fast"] = lambda body: make_completion(body["messages"][0]["content"])
    prompts = [str(index) for index in range(40)]
    with gate_harness.open_gate() as gate, ThreadPoolExecutor(8) as pool:
        assert [result.text for result in pool.map(gate.complete, prompts)] == prompts


def test_blocking_gate_flushes_at_interpreter_exit(gate_harness):
    gate_harness.write_config(ENABLE_SHADOWS)
    code = "from cascade.serving import BlockingGate; BlockingGate().complete('Hello')"
    with run_scripted_server(lambda body: make_completion()) as base_url:
        gate_harness.replace_base_urls(base_url)
        subprocess.run([sys.executable, "-c", code], cwd=gate_harness.directory, check=True)
    assert [row["stage"] for row in gate_harness.read_log()] == ["local_fast", "local_strong"]
