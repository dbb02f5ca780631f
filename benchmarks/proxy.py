"""Compare `cascade serve` with LiteLLM's proxy and Firstpass, in front of an instant upstream.

Requires wrk, and the peers in .venv-peers, which `make .venv-peers/.installed` creates.

Each proxy has one worker, and makes one chat completion call per request, whichever API the request
uses. Cascade also requests logprobs, scores them with a learned router and logs them. Firstpass
applies its `non-empty` gate and stores a receipt. LiteLLM checks nothing and logs nothing.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import httpx
from server_processes import (
    PORT_PLACEHOLDER,
    ROUTER_DOCUMENT,
    build_upstream_command,
    prepare_gate,
    run_server,
)

from cascade.signals.feature_groups import FEATURES_VERSION, STATISTIC_GROUPS, WORDS
from cascade.signals.word_features import BUCKET_COUNT

PEERS_DIRECTORY = Path(__file__).resolve().parent.parent / ".venv-peers" / "bin"
LITELLM_ENVIRONMENT = {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    # LiteLLM retries an import on each request, which is slow without cached bytecode.
    "PYTHONDONTWRITEBYTECODE": "",
}
FIRSTPASS_CONFIG = """
[[provider]]
id = "local"
dialect = "openai"
base_url = "{url}"

[[price]]
model = "local/small"
input_per_mtok = 1
output_per_mtok = 1

[[price]]
model = "local/large"
input_per_mtok = 10
output_per_mtok = 10

[[route]]
match = {{}}
mode = "enforce"
ladder = ["local/small", "local/large"]
gates = ["non-empty"]
"""
MIN_RATIO_BY_PEER = {"LiteLLM": 25, "Firstpass": 1 / 3}
CONNECTION_COUNT = 32
# LiteLLM finishes all connections' requests together, so a short run would undercount them.
SECONDS_BY_PROXY = {"LiteLLM": 12}
API_KEY = "sk-benchmark-on-loopback-0123456789"
KEPT_PROMPT = "What is the capital of Ghana?"
ESCALATED_PROMPT = "A hard one: what is the capital of Palau?"
# The upstream answers a request with this system prompt with 200 tokens, and any other with 20.
LONG_SYSTEM_PROMPT = " ".join(f"Rule {index}: answer from the handbook." for index in range(120))
WRK_SCRIPT = """
wrk.method, wrk.body = "POST", [==[%s]==]
wrk.headers["Content-Type"], wrk.headers["Authorization"] = "application/json", "Bearer %s"
function done(summary, latency)
  local errors = summary.errors
  print(latency:percentile(50) / 1e3, summary.requests / summary.duration * 1e6,
        errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
"""


class Workload(NamedTuple):
    path: str
    prompt: str = KEPT_PROMPT
    system_prompt: str | None = None

    def build_body(self) -> dict[str, Any]:
        if self.path == "responses":
            return {"model": "small", "input": self.prompt}
        messages = [{"role": "user", "content": self.prompt}]
        if self.system_prompt:
            messages.insert(0, {"role": "system", "content": self.system_prompt})
        return {"model": "small", "messages": messages, "max_tokens": 512}


class LoadResult(NamedTuple):
    median_latency_ms: float
    requests_per_second: float


WORKLOADS = {
    "chat": Workload("chat/completions"),
    "responses": Workload("responses"),
    "messages": Workload("messages"),
    "chat, 4 KB and 200 tokens": Workload("chat/completions", system_prompt=LONG_SYSTEM_PROMPT),
    "chat, escalated": Workload("chat/completions", ESCALATED_PROMPT),
}


def run_wrk(
    base_url: str, workload: Workload, directory: Path, *, connections: int, seconds: int
) -> LoadResult:
    url, body = f"{base_url}/{workload.path}", workload.build_body()
    headers = {"Authorization": f"Bearer {API_KEY}"}
    response = httpx.post(url, json=body, headers=headers, timeout=60)
    assert response.is_success and workload.prompt in response.text, response.text
    expected_reason = "confident" if workload.prompt == KEPT_PROMPT else "uncertain"
    assert response.headers.get("x-cascade-reason", expected_reason) == expected_reason
    script_path = directory / "post.lua"
    script_path.write_text(WRK_SCRIPT % (json.dumps(body), API_KEY))
    flags = ["-t1", f"-c{connections}", f"-d{seconds}", "--timeout", "30", "-s", script_path]
    output = subprocess.check_output(["wrk", *flags, url], text=True)
    # This request queues behind those that were in flight when wrk exited, so it drains them.
    httpx.post(url, json=body, headers=headers, timeout=60)
    latency_ms, requests_per_second, error_count = map(float, output.splitlines()[-1].split())
    assert not error_count, output
    return LoadResult(latency_ms, requests_per_second)


def prepare_learned_gate(directory: Path, upstream_url: str) -> list[object]:
    """Return the command of a gate whose router scores words and logprobs, and follows u."""
    command = prepare_gate(directory, upstream_url, 'ucci_observations = "live.jsonl"')
    weights = {
        name: [1e-4] * STATISTIC_GROUPS[name].size for name in ("text", "u", "margins", "logprobs")
    }
    weights["u"][0] = 20
    model = {
        "features_version": FEATURES_VERSION,
        "intercept": -8,
        "statistic_weights": weights,
        "bucket_weights": {WORDS: [1e-4] * BUCKET_COUNT},
    }
    document = ROUTER_DOCUMENT | {
        "format": "cascade-router",
        "score_calibrator": ROUTER_DOCUMENT["calibrator"],
        "answer": {"extract": None, "compare": "exact"},
        "model": model,
    }
    (directory / "router.json").write_text(json.dumps(document))
    return command


def prepare_litellm(directory: Path, upstream_url: str) -> list[object]:
    """Write LiteLLM's config, and return the command that serves it."""
    # With this provider, LiteLLM translates the other two APIs to chat completions.
    model = {"model": "custom_openai/small", "api_base": upstream_url, "api_key": "unused"}
    config = {
        "model_list": [{"model_name": "small", "litellm_params": model}],
        "general_settings": {"master_key": API_KEY},
    }
    (directory / "litellm.yaml").write_text(json.dumps(config))
    flags = "--config litellm.yaml --host 127.0.0.1 --num_workers 1 --telemetry False"
    return [PEERS_DIRECTORY / "litellm", *flags.split(), "--port", PORT_PLACEHOLDER]


def prepare_firstpass(directory: Path, upstream_url: str) -> list[object]:
    """Write Firstpass's config, and return its command. All its upstreams are `upstream_url`."""
    url = upstream_url.removesuffix("/v1")
    (directory / "firstpass.toml").write_text(FIRSTPASS_CONFIG.format(url=url))
    settings = [f"FIRSTPASS_UPSTREAM_{name}={url}" for name in ("OPENAI", "ANTHROPIC", "GEMINI")]
    settings += ["FIRSTPASS_MODE=enforce", "FIRSTPASS_CONFIG=firstpass.toml", "RUST_LOG=error"]
    script = 'FIRSTPASS_BIND=127.0.0.1:$1 exec "$0" up'
    return ["env", *settings, "sh", "-c", script, PEERS_DIRECTORY / "firstpass", PORT_PLACEHOLDER]


def measure_workload(
    workload: Workload, url_by_proxy: dict[str, str], directory: Path, round_count: int
) -> dict[str, LoadResult]:
    """Return each proxy's median latency on one connection, and its median throughput."""
    latencies, throughputs = defaultdict(list), defaultdict(list)
    for _ in range(round_count):
        for name, url in url_by_proxy.items():
            serial = run_wrk(url, workload, directory, connections=1, seconds=1)
            latencies[name].append(serial.median_latency_ms)
            seconds = SECONDS_BY_PROXY.get(name, 2)
            concurrent = run_wrk(
                url, workload, directory, connections=CONNECTION_COUNT, seconds=seconds
            )
            throughputs[name].append(concurrent.requests_per_second)
    return {
        name: LoadResult(median(latencies[name]), median(throughputs[name])) for name in latencies
    }


def print_results(workload_name: str, results: dict[str, LoadResult]) -> None:
    print(workload_name)
    for name, result in results.items():
        line = f"  {name:10}{result.median_latency_ms:8.2f} ms{result.requests_per_second:8,.0f}/s"
        if name in MIN_RATIO_BY_PEER:
            ratio = results["Cascade"].requests_per_second / result.requests_per_second
            line += f"   Cascade serves {ratio:.2f}x (target: {MIN_RATIO_BY_PEER[name]:.2f}x)"
        print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    round_count = parser.parse_args().rounds
    if not ((PEERS_DIRECTORY / "firstpass").exists() and shutil.which("wrk")):
        sys.exit(__doc__)
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        upstream_url = stack.enter_context(run_server(build_upstream_command(), directory)).base_url
        url_by_proxy = {}
        for name, prepare_proxy, environment in (
            ("Cascade", prepare_learned_gate, {"CASCADE_API_KEY": API_KEY}),
            ("LiteLLM", prepare_litellm, LITELLM_ENVIRONMENT),
            ("Firstpass", prepare_firstpass, {}),
        ):
            server = run_server(prepare_proxy(directory, upstream_url), directory, **environment)
            url = url_by_proxy[name] = stack.enter_context(server).base_url
            run_wrk(url, WORKLOADS["chat"], directory, connections=CONNECTION_COUNT, seconds=2)
        print(f"Median latency on 1 connection, and requests a second on {CONNECTION_COUNT}")
        results = measure_workload(WORKLOADS["chat"], {"upstream": upstream_url}, directory, 1)
        print_results("no proxy", results)
        for name, workload in WORKLOADS.items():
            # The peers' gates would keep this answer, so they would make one call and not two.
            is_escalated = workload.prompt == ESCALATED_PROMPT
            proxies = {"Cascade": url_by_proxy["Cascade"]} if is_escalated else url_by_proxy
            print_results(name, measure_workload(workload, proxies, directory, round_count))


if __name__ == "__main__":
    main()
