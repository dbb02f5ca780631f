"""The entry point of collection: request every model's answer to every prompt."""

from itertools import batched
from pathlib import Path

import httpx

from cascade.collection.cost_estimate import CollectionPlan, estimate_calls
from cascade.collection.log_lock import acquire_log_lock
from cascade.collection.prompts import Prompt, compute_prompts_digest, read_prompts
from cascade.collection.result import CollectionResult
from cascade.collection.resumption import LogCoverage
from cascade.collection.runner import CollectionRunner
from cascade.config.loader import ProjectConfig, load_config
from cascade.errors import InputError
from cascade.io.files import PathLike, require_distinct_output
from cascade.io.jsonl import append_rows
from cascade.utils.event_loop_thread import EventLoopThread
from cascade.utils.progress import DelayedProgressBar

_COPIED_ROWS_PER_WRITE = 100


def collect(
    prompts_path: PathLike | None = None,
    config_path: PathLike | ProjectConfig | None = None,
    *,
    out: PathLike | None = None,
    probe: bool = True,
    transport: httpx.AsyncBaseTransport | None = None,
) -> CollectionResult:
    """Send every prompt to every tier and candidate, and append the answers to the log.

    Answers that are already in the log are not requested again, so calling this function again
    resumes an interrupted run. The number of calls and their estimated cost are printed first.

    Parameters
    ----------
    prompts_path : str or path-like, optional
        The prompts, as JSONL, a table, or plain text with one prompt per line. The default is
        `prompts` under `[paths]`, or else `prompts.jsonl` in the directory of the config file.
    config_path : str, path-like or ProjectConfig, optional
        The config file that defines the tiers. The default is the nearest `inference.toml` in the
        working directory or its parents.
    out : str or path-like, optional
        The observation log. The default is `ucci_observations` in the config, or else
        `observations.jsonl` in the directory of the config file.
    probe : bool, default=True
        Whether to check the logprobs of each gated tier's first answers before sending the rest.
    transport : httpx.AsyncBaseTransport, optional
        The transport to use in place of network connections.

    Returns
    -------
    CollectionResult
        The path of the log, the counts of answers, and the requests that failed.

    Raises
    ------
    InputError
        If an input is invalid, the probe finds that u would be wrong, the log was collected with
        other settings or is the demo's, or another process is collecting into it.
    ServerError
        If a server is unreachable or keeps failing, or if every request to a model failed. The
        answers that were received remain in the log.
    """
    config = load_config(config_path)
    prompts, log_path = _load_inputs(config, prompts_path, out)
    with acquire_log_lock(log_path, config), EventLoopThread() as event_loop:
        coverage = LogCoverage(config, prompts, log_path)
        plan = _build_plan(config, coverage)
        if plan.calls:
            print(plan, flush=True)
        for rows in batched(coverage.iter_copied_rows(), _COPIED_ROWS_PER_WRITE, strict=False):
            append_rows(log_path, rows)
        with DelayedProgressBar("Collecting", plan.call_count, "answer") as progress:
            digest = compute_prompts_digest(prompts)
            runner = CollectionRunner(
                config, coverage.list_pending_calls(), digest, log_path, progress, transport
            )
            event_loop.run_coroutine(runner.collect_answers(probe=probe))
    return CollectionResult(
        log_path=log_path,
        prompt_count=len(prompts),
        existing_count=coverage.existing_count,
        written_count=runner.written_count,
        diagnostics=runner.diagnostics,
        failures=tuple(runner.failures),
        logprob_support=tuple(runner.logprob_support),
    )


def plan_collection(
    prompts_path: PathLike | None = None,
    config_path: PathLike | ProjectConfig | None = None,
    *,
    out: PathLike | None = None,
) -> CollectionPlan:
    """Return the calls that `collect` would make with these arguments, and their estimated cost.

    Nothing is sent or written.
    """
    config = load_config(config_path)
    prompts, log_path = _load_inputs(config, prompts_path, out)
    return _build_plan(config, LogCoverage(config, prompts, log_path))


def _load_inputs(
    config: ProjectConfig, prompts_path: PathLike | None, out: PathLike | None
) -> tuple[list[Prompt], Path]:
    """Return the prompts and the path of the log."""
    if not (prompts_path or config.paths.is_prompts_set or config.paths.prompts.exists()):
        raise InputError(
            f"{config.paths.prompts} does not exist. Write your prompts there, or set [paths] "
            f"prompts in {config.path} to the file that has them."
        )
    prompts_path = prompts_path or config.paths.prompts
    prompts = read_prompts(prompts_path, config.columns, config.sheet)
    log_path = Path(out or config.paths.observations)
    require_distinct_output(log_path, prompts_path, config.path)
    return prompts, log_path


def _build_plan(config: ProjectConfig, coverage: LogCoverage) -> CollectionPlan:
    return CollectionPlan(
        tuple(
            estimate_calls(config, calls.tier, calls.prompts, coverage.token_estimator)
            for calls in coverage.list_pending_calls()
        )
    )
