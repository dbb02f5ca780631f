"""Load two workers that serve three applications, while 5% of upstream calls fail.

During the run the fast tier hangs for a while, a router is rolled back, and a worker is killed.
`python benchmarks/stress.py [REQUEST_COUNT]` exits with 1 unless every check passes.
"""

import asyncio
import json
import math
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from statistics import median
from time import monotonic
from typing import NamedTuple

import aiohttp
import httpx
import msgspec
import psutil
from prometheus_client.parser import text_string_to_metric_families
from server_processes import (
    PORT_PLACEHOLDER,
    ROUTER_DOCUMENT,
    ServerProcess,
    build_upstream_command,
    run_server,
)

from cascade.data.observations import read_observations
from cascade.errors import ServerError
from cascade.llm.completion import CompletionError
from cascade.llm.streaming import parse_stream
from cascade.router.scope import RequestContext, learn_scope
from cascade.router.versions import RouterHistory

DEFAULT_REQUEST_COUNT = 50_000
FAULT_RATE = 0.05
CONNECTION_COUNT = 32
HANG_SECONDS = 5
KILL_DELAY_SECONDS = 0.2
MAX_MEMORY_GROWTH = 1.10
MAX_LOSS_SECONDS = 1  # a kill loses the rows that its worker has not yet written
APPLICATIONS = ("by_header", "by_model", "by_scope")  # each name says how it is selected
ROLLED_BACK_APPLICATION = "by_scope"
# The first router escalates the hard prompts, and the second keeps them.
THETA_BY_ROUTER_ID = {"first": 0.5, "second": 0.95}
CASCADE_COMMAND = (sys.executable, "-m", "cascade")
CONFIG = """
[tiers.fast]
base_url = "{fast_url}"
model = "small"
timeout_seconds = 2
[tiers.strong]
base_url = "{strong_url}"
model = "large"
timeout_seconds = 2
[router]
ucci_fast_router = "absent.json"
ucci_observations = "live.jsonl"
ucci_shadow_strong = true
ucci_shadow_max_inflight = 16
[serving]
sample_rate = 0.1
"""


class Outcome(StrEnum):
    ANSWERED = "answered"
    CLEAR_ERROR = "clear error"  # its message names the model that failed
    UNCLEAR_ERROR = "unclear error"
    WRONG_ANSWER = "another request's answer"
    CONNECTION_ERROR = "connection error"


class RequestResult(NamedTuple):
    application: str
    is_hard: bool
    start_time: float
    end_time: float
    outcome: Outcome
    headers: dict[str, str]  # those that begin with x-cascade-, without that prefix


class Check(NamedTuple):
    description: str
    has_passed: bool


class StressRun:
    """Sends the requests, and causes each incident once its share of them has been sent."""

    def __init__(self, gate: ServerProcess, fast_tier: ServerProcess, directory: Path) -> None:
        self._gate = gate
        self._fast_tier = psutil.Process(fast_tier.process.pid)
        self._directory = directory
        self._killed_worker, self._surviving_worker = psutil.Process(gate.process.pid).children()
        self.results: list[RequestResult] = []
        self.memory_samples_mb: list[float] = []  # of the surviving worker
        self.hang_end_time = self.kill_time = math.inf
        self.rollback_start_time = self.rollback_end_time = math.inf

    async def send_requests(self, request_count: int) -> None:
        incidents = {
            request_count // 4: self._hang_fast_tier,
            request_count // 2: self._roll_back_router,
            request_count * 3 // 4: self._kill_worker,
        }
        async with asyncio.TaskGroup() as tasks:

            def iter_indices() -> Iterator[int]:
                for index in range(request_count):
                    if index in incidents:
                        tasks.create_task(incidents[index]())
                    if index % max(1, request_count // 100) == 0:
                        self.memory_samples_mb.append(
                            self._surviving_worker.memory_info().rss / 1e6
                        )
                    yield index

            indices = iter_indices()
            for _ in range(CONNECTION_COUNT):
                tasks.create_task(self._run_connection(indices))

    async def _run_connection(self, indices: Iterator[int]) -> None:
        async with aiohttp.ClientSession(f"{self._gate.base_url}/") as client:
            for index in indices:
                self.results.append(await send_request(client, index))

    async def _hang_fast_tier(self) -> None:
        self._fast_tier.suspend()
        try:
            await asyncio.sleep(HANG_SECONDS)
        finally:
            self._fast_tier.resume()
        self.hang_end_time = monotonic()

    async def _roll_back_router(self) -> None:
        self.rollback_start_time = monotonic()
        arguments = ["router", "rollback", "--application", ROLLED_BACK_APPLICATION]
        process = await asyncio.create_subprocess_exec(
            *CASCADE_COMMAND, *arguments, cwd=self._directory, stdout=asyncio.subprocess.DEVNULL
        )
        assert await process.wait() == 0
        self.rollback_end_time = monotonic()

    async def _kill_worker(self) -> None:
        self.kill_time = monotonic()
        self._killed_worker.suspend()  # so that its connections have requests in flight
        await asyncio.sleep(KILL_DELAY_SECONDS)
        self._killed_worker.kill()


def prepare_workspace(directory: Path, fast_url: str, strong_url: str) -> None:
    """Write the config, and two versions of each application's router."""
    tables = "".join(f"[applications.{name}]\n" for name in APPLICATIONS)
    config = CONFIG.format(fast_url=fast_url, strong_url=strong_url) + tables
    (directory / "inference.toml").write_text(config)
    for name in APPLICATIONS:
        path = directory / "reports" / name / "fast-router.json"
        path.parent.mkdir(parents=True)
        scope = msgspec.to_builtins(learn_scope([(RequestContext(name, {}, {}), 100)]))
        for router_id, theta in THETA_BY_ROUTER_ID.items():
            fit = {"fit_id": router_id, "scope": scope}
            path.write_text(json.dumps(ROUTER_DOCUMENT | {"theta": theta, "fit": fit}))
            history = RouterHistory(path)
            with history.acquire_lock():
                history.store_live_version(as_latest=True)
            if name != ROLLED_BACK_APPLICATION:
                break


async def send_request(client: aiohttp.ClientSession, index: int) -> RequestResult:
    application, is_hard = APPLICATIONS[index % 3], index % 7 < 2
    # Some log rows are far longer than one write() call, and contain non-ASCII text and U+2028.
    padding = "long 北京\u2028\n" * 3000 if index % 211 == 0 else ""
    prompt = f"{index} {'hard' if is_hard else 'easy'} {padding}"
    body = {
        "model": application if application == "by_model" else "any",
        "messages": [
            {"role": "system", "content": application},
            {"role": "user", "content": prompt},
        ],
        "stream": index % 5 == 0,
    }
    headers = {"x-cascade-application": application} if application == "by_header" else {}
    start_time = monotonic()
    try:
        async with client.post("chat/completions", json=body, headers=headers) as response:
            content = await response.read()
    except aiohttp.ClientError:
        outcome, trace = Outcome.CONNECTION_ERROR, {}
    else:
        outcome = classify_response(content, response.content_type, prompt)
        trace = {
            name.removeprefix("x-cascade-"): value
            for name, value in response.headers.items()
            if name.startswith("x-cascade-")
        }
    return RequestResult(application, is_hard, start_time, monotonic(), outcome, trace)


def classify_response(content: bytes, content_type: str, prompt: str) -> Outcome:
    try:
        completion = (parse_stream if content_type == "text/event-stream" else json.loads)(content)
    except CompletionError as error:
        completion = {"error": error.error_object}
    except ServerError:
        return Outcome.UNCLEAR_ERROR
    if "error" in completion:
        is_clear = completion["error"].get("message", "").startswith("large at ")
        return Outcome.CLEAR_ERROR if is_clear else Outcome.UNCLEAR_ERROR
    is_right = completion["choices"][0]["message"]["content"] == prompt
    return Outcome.ANSWERED if is_right else Outcome.WRONG_ANSWER


def check_outcomes(run: StressRun) -> Iterator[Check]:
    counts = Counter(str(result.outcome) for result in run.results)
    yield Check(
        f"outcomes: {dict(counts)}",
        not counts.keys() & {Outcome.UNCLEAR_ERROR, Outcome.WRONG_ANSWER},
    )
    broken = [result for result in run.results if result.outcome is Outcome.CONNECTION_ERROR]
    yield Check(
        f"{len(broken)} connections broke, all at the kill",
        0 < len(broken) < CONNECTION_COUNT
        and all(each.end_time > run.kill_time for each in broken),
    )
    early_mb, late_mb = median(run.memory_samples_mb[10:20]), median(run.memory_samples_mb[-10:])
    yield Check(
        f"the surviving worker's memory: {early_mb:.1f} MB early, {late_mb:.1f} MB late",
        late_mb <= early_mb * MAX_MEMORY_GROWTH,
    )


def check_decisions(run: StressRun, answers: list[RequestResult]) -> Iterator[Check]:
    misrouted_count = sum(each.headers["application"] != each.application for each in answers)
    yield Check(f"{misrouted_count} answers are from another application", misrouted_count == 0)
    decided = [each for each in answers if each.headers["reason"] in ("confident", "uncertain")]
    wrong_count = sum(
        (each.headers["reason"] == "uncertain")
        != (each.is_hard and each.headers["router"] == "first")
        for each in decided
    )
    yield Check(f"{wrong_count} of {len(decided):,} decisions are wrong", wrong_count == 0)
    own = [each for each in answers if each.application == ROLLED_BACK_APPLICATION]
    before = {each.headers["router"] for each in own if each.end_time < run.rollback_start_time}
    after = {each.headers["router"] for each in own if each.start_time > run.rollback_end_time}
    yield Check(
        f"routers: {before} before the rollback, {after} after it",
        (before, after) == ({"second"}, {"first"}),
    )
    skipped_count = sum(each.headers["reason"] == "circuit_open" for each in answers)
    recovered = {each.application for each in decided if each.start_time > run.hang_end_time}
    yield Check(
        f"{skipped_count:,} requests skipped the hanging tier, and {len(recovered)} applications "
        "used it again",
        skipped_count > 0 and len(recovered) == len(APPLICATIONS),
    )


def check_endpoints(gate: ServerProcess, run: StressRun, answer_count: int) -> Iterator[Check]:
    base_url = gate.base_url.removesuffix("/v1")
    families = text_string_to_metric_families(httpx.get(f"{base_url}/metrics").text)
    (family,) = [family for family in families if family.name == "cascade_requests"]
    counted = round(sum(sample.value for sample in family.samples))
    # The killed worker may have counted an answer that it had not yet sent.
    broken_count = sum(result.outcome is Outcome.CONNECTION_ERROR for result in run.results)
    yield Check(
        f"/metrics counts {counted:,} answers, and clients received {answer_count:,}",
        answer_count <= counted <= answer_count + broken_count,
    )
    worker_count = httpx.get(f"{base_url}/health").json()["workers"]
    yield Check(f"{worker_count} workers are running at the end", worker_count == 2)


def check_log(path: Path, run: StressRun, answers: list[RequestResult]) -> Iterator[Check]:
    id_counts, intact_count = Counter[str](), 0
    for _, row in read_observations(path):
        id_counts[row.id] += 1
        is_own = row.system_prompt in (None, row.application)
        intact_count += is_own and row.answer in (None, row.prompt)
    row_count = id_counts.total()
    yield Check(f"{intact_count:,} of {row_count:,} rows are intact", intact_count == row_count)
    yield Check(f"{row_count - len(id_counts)} rows are doubled", row_count == len(id_counts))
    unlogged = [
        each
        for each in answers
        if f"{each.headers['request-id']}-local-{each.headers['tier']}" not in id_counts
    ]
    yield Check(
        f"{len(unlogged)} answers have no row, all within {MAX_LOSS_SECONDS} s of the kill",
        all(abs(each.end_time - run.kill_time) < MAX_LOSS_SECONDS for each in unlogged),
    )


def main(request_count: int = DEFAULT_REQUEST_COUNT) -> int:
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        with ExitStack() as stack:
            fast_tier, strong_tier = [
                stack.enter_context(run_server(build_upstream_command(FAULT_RATE), directory))
                for _ in range(2)
            ]
            prepare_workspace(directory, fast_tier.base_url, strong_tier.base_url)
            command = [*CASCADE_COMMAND, "serve", "--workers", 2, "--port", PORT_PLACEHOLDER]
            gate = stack.enter_context(run_server(command, directory))
            run = StressRun(gate, fast_tier, directory)
            asyncio.run(run.send_requests(request_count))
            answers = [result for result in run.results if result.outcome is Outcome.ANSWERED]
            checks = [*check_outcomes(run), *check_decisions(run, answers)]
            checks += check_endpoints(gate, run, len(answers))
        checks += check_log(directory / "live.jsonl", run, answers)
        outputs = [path.read_text() for path in directory.glob("*.out")]
    traceback_count = sum(output.count("Traceback") for output in outputs)
    checks.append(Check(f"{traceback_count} tracebacks", traceback_count == 0))
    print(f"{request_count:,} requests")
    for check in checks:
        print("ok  " if check.has_passed else "FAIL", check.description)
    return 0 if all(check.has_passed for check in checks) else 1


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
