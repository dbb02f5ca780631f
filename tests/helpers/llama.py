"""Run a real llama-server."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from helpers.files import REPOSITORY_ROOT
from helpers.processes import find_free_port, require_tool, wait_for_server

TOOL_TEMPLATE_OPTIONS = ("--chat-template-file", Path(__file__).with_name("tool_calls.jinja"))


@contextmanager
def run_llama_server(*extra_options):
    """Yield the base URL of a server that serves SmolLM2-135M-Instruct as smollm2-135m."""
    model_path = REPOSITORY_ROOT / ".llama" / "smollm2-135m.gguf"
    executable = shutil.which("llama-server", path=REPOSITORY_ROOT / ".llama" / "bin")
    require_tool(executable and model_path.exists(), "`make llama`")
    port = find_free_port()
    options = f"-a smollm2-135m --host 127.0.0.1 --port {port} -t 1 -np 2 -c 1024 -ub 16"
    command = [executable, "-m", model_path, *options.split(), *extra_options]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for_server(server, f"http://127.0.0.1:{port}/health")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.terminate()
