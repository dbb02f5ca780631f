import json
import subprocess
import sys
from collections import Counter

import pytest
from helpers.gate import ENABLE_LOG
from helpers.model_server import make_completion, run_scripted_server

# The first gate loads the modules that a request imports lazily.
CODE = """
import json, resource, time
from cascade.errors import ServerError
from cascade.serving import BlockingGate

with BlockingGate() as gate:
    gate.complete("Hello")
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
errors = []
with BlockingGate() as gate:
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    for _ in range(5):
        try:
            gate.complete("Hello")
        except ServerError as error:
            errors.append([error.status, "open files" in str(error)])
    time.sleep(0.05)  # lets the log writer fail once
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    print(json.dumps([errors, gate.complete("Hello").route.reason]))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="requires RLIMIT_NOFILE")
def test_gate_reports_file_limit_and_recovers_without_lost_rows(gate_harness):
    gate_harness.write_config(ENABLE_LOG)
    with run_scripted_server(lambda body: make_completion()) as base_url:
        gate_harness.replace_base_urls(base_url)
        output = subprocess.check_output([sys.executable, "-c", CODE], cwd=gate_harness.directory)
    assert json.loads(output) == [[[503, True]] * 5, "confident"]
    stages = Counter(row["stage"] for row in gate_harness.read_log())
    assert stages == {"local_fast": 7, "usage:strong": 5}
